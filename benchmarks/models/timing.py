"""Time one call in several settings: they take turns, round after round, and the minimum counts."""

import math
import operator
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from statistics import median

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


def paired(call: Callable[[], object], setting: Setting, rounds: int) -> tuple[float, float]:
    """The usual seconds without the setting, and the median speed-up of neighbouring turns.

    A model's gain is smaller than a shared machine's drift, which short turns cancel.
    """
    times: dict[Setting, list[float]] = {nullcontext: [], setting: []}
    for round_ in range(rounds):
        for each in list(times)[:: -1 if round_ % 2 else 1]:
            with each():
                quickest(call, 0.05, 1)  # Switching leaves the caches cold and the threads asleep.
                times[each].append(quickest(call, 0.02, 2))
    stock, ours = times.values()
    return median(stock), median(map(operator.truediv, stock, ours))


def quickest(call: Callable[[], object], seconds: float, least: int = 3) -> float:
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < deadline:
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
