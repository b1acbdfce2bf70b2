"""Time over the memory floor's, and scratch memory, at each case's size and at ten times it."""

import argparse
import os
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context

import numpy as np

from . import machine
from .cases import Arrays, Case, CopyCase, PoolCase
from .groups import GROUPS
from .libraries import floor, lanewise
from .memory import aligned_copy
from .process import environment
from .runner import fastest

FACTOR = 10
SCALED_GROUPS = ("pool", "index", "image", "copy")
COLUMNS = ("Over the floor", "With `out=`", "Scratch, KiB")


def enlarged(case: Case) -> tuple[Case, int]:
    """The larger case, and the axis of its inputs that grew: the batch, or an image's height."""
    if isinstance(case, CopyCase):
        first, *others = case.piece_shape
        return replace(case, piece_shape=(FACTOR * first, *others)), 0
    if isinstance(case, PoolCase):
        dims = list(case.dims)
        dims[2 if case.image else 0] *= FACTOR
        return replace(case, dims=tuple(dims)), case.axes[0] if case.image else 0
    pool, axis = enlarged(case.pool)
    return replace(case, pool=pool), axis


def peak_bytes(run: Callable[[], object]) -> int:
    """Scratch comes from Python's raw allocator, so tracemalloc sees it."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def figures(case: Case, inputs: Arrays, rounds: int) -> tuple[str, str, str]:
    def least(run: Callable[[], object]) -> float:
        return min(fastest(run) for _ in range(rounds))

    ((_, build),) = lanewise.candidates(case, *inputs)
    allocating = build().run
    # A fresh result of over 32 MB is mostly page faults, which the floor does not pay.
    reusing = partial(allocating, out=allocating())
    reusing()
    ours, scratch = (least(allocating), least(reusing)), peak_bytes(reusing)
    bound = min(least(build().run) for _, build in floor.candidates(case, *inputs))
    return f"{ours[0] / bound:.2f}", f"{ours[1] / bound:.2f}", f"{scratch / 1024:.0f}"


def row(case: Case, threads: int, rounds: int) -> str:
    for library in (lanewise, floor):
        library.setup(threads)
    inputs, (large, axis) = case.inputs(), enlarged(case)
    repeated = [np.concatenate([array] * FACTOR, axis) for array in inputs]
    sizes = [
        figures(each, list(map(aligned_copy, arrays)), rounds)
        for each, arrays in ((case, inputs), (large, repeated))
    ]
    cells = (cell for pair in zip(*sizes, strict=True) for cell in pair)
    return f"| {case.name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    add = parser.add_argument
    add("--groups", nargs="+", choices=SCALED_GROUPS, default=SCALED_GROUPS, help="default: all")
    add("--threads", nargs="+", type=int, default=[1], help="default: %(default)s")
    add("--match", default="", metavar="SUBSTRING", help="only cases with this in their name")
    add("--rounds", type=int, default=3, help="turns that each call gets; default: %(default)s")
    options = parser.parse_args()
    if options.rounds < 1 or not all(1 <= n <= machine.cpu_count() for n in options.threads):
        parser.error(f"--rounds must be at least 1, and --threads from 1 to {machine.cpu_count()}")
    cases = [c for g in options.groups for c in GROUPS[g].cases(0) if options.match in c.name]
    if not cases:
        parser.error(f"no case has {options.match!r} in its name")

    for threads in options.threads:
        headings = " | ".join(f"{column} | at {FACTOR}x" for column in COLUMNS)
        print(f"\nThreads: {threads}\n\n| Case | {headings} |\n|---|{'--:|' * 2 * len(COLUMNS)}")
        os.environ.update(environment(threads))  # Only a new process reads these.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            for line in process.map(partial(row, threads=threads, rounds=options.rounds), cases):
                print(line, flush=True)


if __name__ == "__main__":
    main()
