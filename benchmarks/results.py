"""What a run measured, and the ratios that follow from it."""

import math
from dataclasses import dataclass, field

from .libraries import FLOOR, OURS


@dataclass
class Entry:
    """One library's one way to compute a case."""

    library: str
    call: str
    times: list[float] = field(default_factory=list)  # seconds: the first call, then each round
    wrong: str | None = None  # how its result disagreed
    error: str | None = None  # why it did not run

    @property
    def seconds(self) -> float:
        return math.inf if self.wrong or self.error else min(self.times, default=math.inf)


def best(entries: list[Entry]) -> Entry | None:
    timed = [entry for entry in entries if entry.seconds < math.inf]
    return min(timed, key=lambda entry: entry.seconds, default=None)


@dataclass
class Result:
    """Every entry for one case on one thread count."""

    group: str
    case: str
    threads: int
    entries: list[Entry]

    def of(self, library: str) -> Entry | None:
        return best([entry for entry in self.entries if entry.library == library])

    @property
    def peer(self) -> Entry | None:
        return best([entry for entry in self.entries if entry.library not in (OURS, FLOOR)])

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours: above 1 is a win."""
        return _over(self.peer, self.of(OURS))

    @property
    def over_floor(self) -> float | None:
        return _over(self.of(OURS), self.of(FLOOR))

    @property
    def room(self) -> float | None:
        """The fastest peer's time over the floor: the most that can be won."""
        return _over(self.peer, self.of(FLOOR))

    @property
    def failed(self) -> bool:
        return any(entry.library == OURS for entry in self.entries) and self.of(OURS) is None


@dataclass
class Run:
    seed: int
    rounds: int
    machine: dict[str, str | int]
    versions: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # library: why it did not load
    results: list[Result] = field(default_factory=list)

    def tables(self) -> dict[tuple[str, int], list[Result]]:
        """The results by group and thread count."""
        tables: dict[tuple[str, int], list[Result]] = {}
        for result in self.results:
            tables.setdefault((result.group, result.threads), []).append(result)
        return tables


def _over(a: Entry | None, b: Entry | None) -> float | None:
    return a.seconds / b.seconds if a and b else None
