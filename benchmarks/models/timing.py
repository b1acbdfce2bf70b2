"""Time one call in several settings: they take turns, round after round, and the minimum counts."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase

Setting = Callable[[], AbstractContextManager]


def compare(
    call: Callable[[], object], settings: Sequence[Setting], rounds: int, turn_seconds: float
) -> list[float]:
    """Seconds for each setting."""
    best = [math.inf] * len(settings)
    for round_ in range(rounds):
        for number, setting in list(enumerate(settings))[:: -1 if round_ % 2 else 1]:
            with setting():
                call()  # It may compile or plan.
                best[number] = min(best[number], quickest(call, turn_seconds))
    return best


def quickest(call: Callable[[], object], seconds: float) -> float:
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def is_chosen(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def print_heading(*columns: str) -> None:
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
