"""An axis whose padding holds copies of its own cells, as `numpy.pad` makes them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


class Extension(NamedTuple):
    """Maps the cells of the padded axis, over which the windows lie, to those of the input."""

    mode: str  # "reflect", "symmetric", "edge" or "wrap".
    length: int  # Of the whole axis, with no padding.
    origin: int  # The padded axis's first cell, counted from the whole axis's first.
    skipped: int = 0  # Cells of the whole axis before the input's first, which a region left out.

    @property
    def period(self) -> int:
        """After so many cells the pattern repeats. "edge" has none, and is clamped first."""
        mirrored = {"reflect": max(self.length - 2, 0), "symmetric": self.length}
        return self.length + mirrored.get(self.mode, 0)

    @property
    def mirror(self) -> int:
        """A cell in the mirrored part of a period, and the one it copies, add up to this."""
        return self.period - (self.mode == "symmetric")

    def is_inside(self, cells: slice) -> bool:
        """Whether these cells of the padded axis hold no padding."""
        return bool(cells.start + self.origin >= 0 and cells.stop + self.origin <= self.length)

    def runs(self, cells: slice) -> Iterator[tuple[int, int, int]]:
        """The input cells that these copy, as runs: a first cell, a count, and a step."""
        at, stop, length = cells.start + self.origin, cells.stop + self.origin, self.length
        while at < stop:
            phase = at % self.period
            if length == 1 or (self.mode == "edge" and at >= length):
                first, count, step = length - 1, stop - at, 0
            elif self.mode == "edge" and at < 0:
                first, count, step = 0, -at, 0
            elif phase < length:
                first, count, step = phase, length - phase, 1
            else:
                first, count, step = self.mirror - phase, self.period - phase, -1
            yield first - self.skipped, min(count, stop - at), step
            at += count

    def reads(self, cells: slice) -> slice:
        """The least range of the input that holds all that these copy."""
        if self.mode != "edge":
            cells = slice(cells.start, min(cells.stop, cells.start + self.period))
        ends = [first + n * step for first, count, step in self.runs(cells) for n in (0, count - 1)]
        return slice(min(ends, default=0), max(ends, default=-1) + 1)

    def restrict(self, cells: slice) -> Extension | None:
        """For only these cells, over just what they read. None if they hold no padding."""
        if cells.stop == cells.start or self.is_inside(cells):
            return None
        skipped = self.skipped + self.reads(cells).start
        return self._replace(origin=self.origin + cells.start, skipped=skipped)
