"""Known kinds of awkward call, each beside its easy neighbour."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw


class Pair(NamedTuple):
    name: str
    awkward: Callable[[], Any]
    neighbour: Callable[[], Any]
    agree: bool = True  # Whether both compute the same.


def pairs() -> Iterator[Pair]:
    rng = np.random.default_rng(0)
    rgba = rng.integers(0, 256, (1080, 1920, 4), np.uint8)
    rgb = rgba[..., :3].copy()
    halve = partial(lw.max_pool, size=2, layout="HWC")
    for name, view in (("rgb[..., ::-1]", rgb[..., ::-1]), ("rgba[..., :3]", rgba[..., :3])):
        yield Pair(f"2x2 maximum of {name}", partial(halve, view), partial(halve, view.copy()))
    yield Pair(
        "global_avg_pool(rgb, axes=2)", partial(lw.global_avg_pool, rgb, axes=2), rgb.copy, False
    )

    x = rng.random((2048, 4096), np.float32)
    blur = partial(lw.avg_pool, size=3, stride=1, padding=1)
    yield Pair("3x3 mean of x[::-1]", partial(blur, x[::-1]), partial(blur, x[::-1].copy()))
    yield Pair("3x3 mean, byte-swapped", partial(blur, x.astype(">f4")), partial(blur, x))
    into = [partial(blur, x, out=np.empty_like(x, order=order)) for order in ("F", "C")]
    yield Pair("3x3 mean into a Fortran out", into[0], into[1])
    square = x[:, :2048].copy()
    grad = partial(lw.tanh_grad, square)
    yield Pair("tanh_grad(x, x.T)", partial(grad, square.T), partial(grad, square.T.copy()))

    line, window = x.ravel()[:1_000_000], {"size": 10_001, "stride": 1}
    forward: Callable[[], Any] = partial(lw.avg_pool, line, **window)  # type: ignore[arg-type]
    backward = partial(lw.avg_pool_grad, forward(), line.shape, 10_001, 1)
    yield Pair("avg_pool_grad, window 10,001", backward, forward, False)

    image = x[:1024, :1024].copy()
    yield Pair(
        "lp_pool(p=2.5), 5x5",
        lambda: lw.lp_pool(image, 5, 1, p=2.5),
        lambda: lw.sum_pool(image**2.5, 5, 1) ** (1 / 2.5),
    )
    codes = rng.integers(0, 256, (1, 112, 112, 64), np.uint8)
    mean = partial(lw.avg_pool, codes, 3, 1, padding=1, layout="NHWC")
    for scale in (0.05, 0.0625):
        yield Pair(
            f"Quantized 3x3 mean, scale {scale}", partial(mean, quant=(scale, 128)), mean, False
        )

    tiny = line * np.float32(1e-20)
    yield Pair("tanh near 1e-20", partial(lw.tanh, tiny), partial(np.tanh, tiny))
    large = np.tile(x, 2)
    with_out = partial(lw.relu, large, out=np.empty_like(large))
    yield Pair("relu into a new 64 MB result", partial(lw.relu, large), with_out)

    lists = [[line[:n].copy() for n in rng.integers(1, 30, 1000)] for _ in range(300)]
    ours, theirs = itertools.cycle(lists), itertools.cycle(lists)
    yield Pair(
        "concat of 1,000 changing pieces",
        lambda: lw.concat(next(ours)),
        lambda: np.concatenate(next(theirs)),
    )
