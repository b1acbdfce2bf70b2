"""Time calls on 64 elements beside PyTorch's, with one thread allowed and with all."""

import argparse
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from . import machine
from .cases import ActivationCase, ArgmaxCase, PoolCase, RoutingCase
from .groups import both_ways, window
from .libraries import OURS
from .measure import measure
from .process import LibraryProcess
from .results import Result

PLANE = (1, 1, 8, 8)
LIBRARIES = (OURS, "torch")
_HALVING = window("max", PLANE, 2, 2)
CASES = (
    _HALVING,
    window("avg", PLANE, 3, 1, 1),
    PoolCase("avg", (1, 4, 4, 4), "global"),
    ArgmaxCase(_HALVING),
    RoutingCase("max_unpool", _HALVING),
    *(ActivationCase(name, count=64) for name in ("relu", "tanh", "mish")),
    *both_ways(2, (4, 8), 0),
)


def results(threads: int, rounds: int, log: Path) -> list[Result]:
    with ExitStack() as stack:
        processes = {
            library: stack.enter_context(closing(LibraryProcess(library, threads, log)))
            for library in LIBRARIES
        }
        return [Result("", c.name, threads, measure(c, processes, rounds)) for c in CASES]


def cells(result: Result) -> list[str]:
    entries = map(result.of, LIBRARIES)
    times = [f"{entry.seconds * 1e6:.2f}" if entry else "FAILED" for entry in entries]
    return [*times, f"{result.ratio:.2f}" if result.ratio else "-"]


def main() -> str | None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    rounds, counts = parser.parse_args().rounds, sorted({1, machine.cpu_count()})
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        columns = [results(threads, rounds, Path(folder, "libraries.log")) for threads in counts]

    print("Times are minima, in microseconds. Ratio is PyTorch's over ours: above 1 is a win.\n")
    headings = " | ".join(f"Ours, threads={n} | PyTorch | Ratio" for n in counts)
    print(f"| Case | {headings} |\n|---|{'--:|' * 3 * len(counts)}")
    for row in zip(*columns, strict=True):
        print(f"| {row[0].case} | {' | '.join(cell for each in row for cell in cells(each))} |")
    failed = [result.case for column in columns for result in column if not result.ratio]
    return f"No comparison for: {'; '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
