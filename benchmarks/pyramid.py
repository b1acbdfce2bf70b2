"""Times a whole pyramid beside `dask.array.coarsen`.

    python -m benchmarks.pyramid [--shape 513,771,1025] [--chunk 256] [--levels 5] [--threads N]

Both start from the same chunks in memory, on Dask's threads. A time covers building the graph and
computing every level, and is the least of several rounds. `coarsen` is given NumPy's reduction and
a faster one, and the better counts. It drops partial edge windows; its other cells must equal ours.
"""

import argparse
import functools
import math
import time
from collections.abc import Callable

import dask
import dask.array as da
import numpy as np

from lanewise.dask import pyramid

from . import machine

Levels = list[da.Array]
CASES = [("uint8", "avg"), ("uint16", "avg"), ("uint16", "max")]


def rounded_mean(x: np.ndarray, axis: tuple[int, ...] = ()) -> np.ndarray:
    return np.rint(x.mean(axis, np.float32)).astype(x.dtype)


def by_halves(combine: Callable, x: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
    """NumPy is much faster on the two halves of each window than along axes of length 2."""
    for dropped, number in enumerate(axis):
        x = combine(*np.moveaxis(x, number - dropped, 0))
    return x


def mean_by_halves(x: np.ndarray, axis: tuple[int, ...] = ()) -> np.ndarray:
    total = by_halves(functools.partial(np.add, dtype=f"u{2 * x.itemsize}"), x, axis)
    return ((total + 3 + (total >> 3 & 1)) >> 3).astype(x.dtype)


def max_by_halves(x: np.ndarray, axis: tuple[int, ...] = ()) -> np.ndarray:
    return by_halves(np.maximum, x, axis)


REDUCTIONS = {"avg": (rounded_mean, mean_by_halves), "max": (np.max, max_by_halves)}


def coarsened(reduction: Callable, x: da.Array, count: int) -> Levels:
    levels = [x]
    while len(levels) < count:
        levels.append(da.coarsen(reduction, levels[-1], {0: 2, 1: 2, 2: 2}, trim_excess=True))
    return levels


def noise(shape: tuple[int, ...], chunk: int, dtype: str) -> da.Array:
    cells = da.random.default_rng(0).integers(0, 1 << 16, shape, np.uint16, chunks=chunk)
    return cells.astype(dtype).persist()


def require_equal(ours: Levels, theirs: Levels) -> None:
    for number, (level, trimmed) in enumerate(zip(ours, theirs, strict=True)):
        if not (level[tuple(map(slice, trimmed.shape))] == trimmed).all():
            raise SystemExit(f"level {number} differs from that of coarsen")


def least_seconds(builders: list[Callable[[], Levels]], rounds: int) -> list[float]:
    """The builders take turns. A first run, not timed, compiles and checks."""
    ours = dask.persist(*builders[0]())
    for build in builders[1:]:
        require_equal(ours, dask.persist(*build()))
    times = [math.inf] * len(builders)
    for _ in range(rounds):
        for number, build in enumerate(builders):
            start = time.perf_counter()
            dask.persist(*build())
            times[number] = min(times[number], time.perf_counter() - start)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", default="513,771,1025", help="three lengths")
    parser.add_argument("--chunk", type=int, default=256, help="the side of a chunk")
    parser.add_argument("--levels", type=int, default=5, help="the source is the first")
    parser.add_argument("--threads", type=int, default=machine.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    shape = tuple(map(int, options.shape.split(",")))
    if len(shape) != 3 or min(shape) < 2 ** (options.levels - 1):
        parser.error("--shape needs three lengths, long enough for coarsen to leave every level")

    dask.config.set(scheduler="threads", num_workers=options.threads)
    print(
        f"{shape} in chunks of {options.chunk}, {options.levels} levels, {options.threads} threads,"
        f" {machine.describe()['cpu']}, Dask {dask.__version__}, NumPy {np.__version__}\n"
    )
    print("| Pyramid | lanewise | `coarsen`, plain | `coarsen`, by halves | Speed-up |")
    print("|---|--:|--:|--:|--:|")
    for dtype, method in CASES:
        x = noise(shape, options.chunk, dtype)
        builders = [
            functools.partial(pyramid, x, 2, options.levels, method),
            *(functools.partial(coarsened, how, x, options.levels) for how in REDUCTIONS[method]),
        ]
        times = least_seconds(builders, options.rounds)
        cells = " | ".join(f"{1000 * seconds:,.0f} ms" for seconds in times)
        print(f"| {dtype} {method} | {cells} | {min(times[1:]) / times[0]:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
