"""Time awkward calls beside their easy neighbours, or search for the calls furthest from a copy."""

import argparse
import itertools
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw

from .pairs import pairs
from .search import variants


def seconds(rounds: int, *calls: Callable[[], Any]) -> list[float]:
    """The calls take turns, and each one's minimum counts. A first round warms them up."""
    times = [[timeit.timeit(call, number=1) for call in calls] for _ in range(1 + rounds)]
    return [min(column[1:]) for column in zip(*times, strict=True)]


def compare(rounds: int) -> None:
    print("| Call | ms | Neighbour, ms | Times slower |\n|---|--:|--:|--:|")
    ratios = []
    for pair in pairs():
        if pair.agree:
            np.testing.assert_allclose(
                pair.awkward(), pair.neighbour(), rtol=1e-5, err_msg=pair.name
            )
        awkward, easy = seconds(rounds, pair.awkward, pair.neighbour)
        ratios.append(awkward / easy)
        print(f"| {pair.name} | {awkward * 1e3:.3f} | {easy * 1e3:.3f} | {ratios[-1]:.2f} |")
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")


def search(rounds: int, seed: int, count: int, shown: int) -> None:
    rows = []
    for variant in itertools.islice(variants(seed), count):
        copy = partial(np.copyto, *np.ones((2, variant.nbytes // 2), np.uint8))
        awkward, plain, floor = seconds(rounds, variant.awkward, variant.plain, copy)
        rows.append((awkward / floor, awkward / plain, variant.name))
    for column, title in enumerate(("a copy of as many bytes", "the plain call")):
        print(f"\nFurthest from {title}:\n\n| Call | Copies | Plain calls |\n|---|--:|--:|")
        for copies, plains, name in sorted(rows, key=lambda row: row[column])[: -shown - 1 : -1]:
            print(f"| {name} | {copies:.1f} | {plains:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("--search", type=int, metavar="CALLS", help="draw so many calls instead")
    for option, default in (("seed", 0), ("shown", 20), ("rounds", 7), ("threads", 1)):
        parser.add_argument(f"--{option}", type=int, default=default, help="default: %(default)s")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    lw.set_num_threads(options.threads)
    with np.errstate(all="ignore"):
        if options.search:
            search(options.rounds, options.seed, options.search, options.shown)
        else:
            compare(options.rounds)


if __name__ == "__main__":
    main()
