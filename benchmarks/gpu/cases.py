"""The GPU's cases: the CPU's shapes with larger batches, and every library's calls for them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import lanewise as lw

from ..cases import CopyCase, PoolCase
from ..cases.activations import LIBM, input_range, our_call
from ..groups import ADAPTIVE, POOL, both_orders, both_ways
from ..libraries.torch import ACTIVATIONS

Run = Callable[[], Any]
CUPY_NAMES = {name: name.replace("a", "arc", name.startswith("a")) for name in LIBM}


class Device(NamedTuple):
    name: str  # As PyTorch spells it.
    cupy: Any  # None if it is missing.

    def uniform(self, shape: Any, dtype: str, low: float = -1, high: float = 1) -> torch.Tensor:
        x = torch.empty(shape, device=self.name).uniform_(low, high)
        return x.to(getattr(torch, dtype))


@dataclass
class Calls:
    """Each gives the same result, in a new array. A library's fastest call is the one counted."""

    inputs: list[torch.Tensor]
    ours: Run
    torch: list[Run]
    cupy: list[Run] = field(default_factory=list)


class Case(NamedTuple):
    group: str
    name: str
    build: Callable[[Device], Calls]
    is_memory_bound: bool = True


def _input(pool: PoolCase, device: Device) -> torch.Tensor:
    """With its axes as N, C and the rest, in the case's memory order."""
    return device.uniform(pool.shape, pool.dtype_name).permute(pool.to_first)


def _window(pool: PoolCase) -> tuple[Any, ...]:
    return pool.size, pool.stride, pool.padding


def _ours(name: str, pool: PoolCase, *arguments: Any, **keywords: Any) -> Run:
    axes = tuple(range(2, pool.rank + 2))
    return partial(getattr(lw, name), *arguments, axes=axes, **keywords)


def _pooling(pool: PoolCase, device: Device) -> Calls:
    x, name = _input(pool, device), f"{pool.reducer}_pool"
    if pool.kind == "window":
        ours = _ours(name, pool, x, pool.size, pool.stride, padding=pool.padding)
        options = {"count_include_pad": False} if pool.reducer == "avg" else {}
        theirs = partial(getattr(functional, f"{name}{pool.rank}d"), x, *_window(pool), **options)
    else:
        ours = _ours(f"adaptive_{name}", pool, x, pool.out_spatial)
        theirs = partial(getattr(functional, f"adaptive_{name}{pool.rank}d"), x, pool.out_spatial)
    calls = Calls([x], ours, [theirs])
    if reduction := pool.as_reduction():
        tiles, axes = x.permute(pool.from_first).view(reduction[0]), reduction[1]
        method = "amax" if pool.reducer == "max" else "mean"
        calls.torch.append(
            lambda: getattr(torch, method)(tiles, axes).view(pool.out_shape).permute(pool.to_first)
        )
        if device.cupy:  # Which has no pooling of its own.
            reduce = partial(getattr(device.cupy, method), device.cupy.from_dlpack(tiles), axes)
            calls.cupy.append(lambda: reduce().reshape(pool.out_shape).transpose(pool.to_first))
    return calls


def _indexed(op: str, pool: PoolCase, device: Device) -> Calls:
    x, aten = _input(pool, device), torch.ops.aten
    find = partial(functional.max_pool2d, x, *_window(pool), return_indices=True)
    if op == "max_pool":
        keywords = {"padding": pool.padding, "return_indices": True}
        return Calls([x], _ours(op, pool, x, pool.size, pool.stride, **keywords), [find])
    y, indices = find()
    if op == "max_unpool_grad":
        rows, places = x.flatten(2), indices.flatten(2)
        ours = _ours(op, pool, x, indices, invalid="skip")
        return Calls([x, indices], ours, [lambda: rows.gather(2, places).view(y.shape)])
    if op == "max_unpool":
        theirs = partial(aten.max_unpool2d.default, y, indices, pool.spatial)
    else:
        backward = aten.max_pool2d_with_indices_backward.default
        theirs = partial(backward, y, x, *_window(pool), (1, 1), False, indices)
    return Calls([y, indices], _ours(op, pool, y, indices, pool.dims, invalid="skip"), [theirs])


def _average_gradient(pool: PoolCase, device: Device) -> Calls:
    x, aten = _input(pool, device), torch.ops.aten
    dy = device.uniform(pool.out_shape, pool.dtype_name).permute(pool.to_first)
    if pool.kind != "window":
        theirs = partial(aten._adaptive_avg_pool2d_backward.default, dy, x)
        return Calls([dy], _ours("adaptive_avg_pool_grad", pool, dy, pool.dims), [theirs])
    ours = _ours("avg_pool_grad", pool, dy, pool.dims, pool.size, pool.stride, padding=pool.padding)
    theirs = partial(aten.avg_pool2d_backward.default, dy, x, *_window(pool), False, False, None)
    return Calls([dy], ours, [theirs])


def _copy(case: CopyCase, device: Device) -> Calls:
    axis, cupy = case.axis, device.cupy
    if case.op == "concat":
        xs = [device.uniform(case.piece_shape, case.dtype_name, 0, 250) for _ in range(case.count)]
        calls = Calls(xs, partial(lw.concat, xs, axis), [partial(torch.cat, xs, axis)])
        if cupy:
            calls.cupy.append(partial(cupy.concatenate, list(map(cupy.from_dlpack, xs)), axis))
        return calls
    x = device.uniform(case.whole_shape, case.dtype_name, 0, 250)
    theirs = partial(torch.split_with_sizes_copy, x, [case.piece_shape[axis]] * case.count, axis)
    calls = Calls([x], partial(lw.split, x, parts=case.count, axis=axis), [theirs])
    if cupy:
        whole = cupy.from_dlpack(x)
        calls.cupy.append(lambda: [piece.copy() for piece in cupy.split(whole, case.count, axis)])
    return calls


def _activation(name: str, count: int, dtype: str, device: Device) -> Calls:
    x = device.uniform(count, dtype, *input_range(name))
    ours, keywords = our_call(name)
    theirs = ACTIVATIONS.get(name) or getattr(torch, name)
    calls = Calls([x], partial(getattr(lw, ours), x, **keywords), [partial(theirs, x)])
    if device.cupy and name in CUPY_NAMES:
        function = getattr(device.cupy, CUPY_NAMES[name])
        calls.cupy.append(partial(function, device.cupy.from_dlpack(x)))
    return calls


def cases(size: int) -> Iterator[Case]:
    """Most have an input of about `size` bytes."""

    def batches(pools: Any, dtypes: tuple[str, ...] = ("float32", "float16")) -> Iterator[PoolCase]:
        for pool in both_orders(replace(p, dtype_name=name) for name in dtypes for p in pools):
            batch = max(size // (math.prod(pool.dims[1:]) * pool.dtype.itemsize), 1)
            yield replace(pool, dims=(batch, *pool.dims[1:]))

    for pool in batches([*POOL, ADAPTIVE[0]]):
        reads_often = pool.kind == "window" and pool.size[0] > 3 * pool.stride[0]
        yield Case("pooling", pool.name, partial(_pooling, pool), not reads_often)
    for op in ("max_pool", "max_unpool", "max_unpool_grad", "max_pool_grad"):
        for pool in batches(POOL[1:2] if "unpool" in op else POOL[:2], ("float32",)):
            name = f"{pool.name} with indices" if op == "max_pool" else f"{op} of {pool.name}"
            yield Case("indices", name, partial(_indexed, op, pool))
    for pool in batches([POOL[4], POOL[5], *ADAPTIVE], ("float32",)):
        yield Case("gradients", f"gradient of {pool.name}", partial(_average_gradient, pool))
    for copy in (
        *both_ways(4, (max(size // (16 * 64 * 56 * 56), 1), 64, 56, 56), 1),
        *both_ways(3, (size // 3, 1), 1, "uint8"),
        *both_ways(1000, (max(size // 256_000, 1), 64), 0),
    ):
        yield Case("copies", copy.name, partial(_copy, copy))
    for name in dict.fromkeys([*LIBM, "relu", "logit", *ACTIVATIONS]):
        build = partial(_activation, name, size // 4, "float32")
        yield Case("activations", f"{name} {size // 4} float32", build)
    # These are all launch, so they time the Python on the way to it.
    small = replace(POOL[0], dims=(1, 8, 32, 32))
    yield Case("small", small.name, partial(_pooling, small))
    yield Case("small", "relu 1024 float32", partial(_activation, "relu", 1024, "float32"))
