"""Generates one thread's pass over its patch of cells, loading and reducing each line once."""

from __future__ import annotations

import bisect
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Generic, NamedTuple, TypeVar

from lanewise._codegen.cuda.kernel import Kernel, both
from lanewise._codegen.cuda.patch_sizing import Patches
from lanewise._ir import Operand, Value, minimum
from lanewise._runtime.grid import THREADS

Point = tuple[int, ...]  # Relative to the thread's first cell, or to its first result.
Cell = TypeVar("Cell")
Partial = TypeVar("Partial")

# Words of loads in flight. No load moves above a store, so this also bounds the registers.
_WORDS_AHEAD = 32


class _Load(NamedTuple):
    first: Point
    cells: int
    wanted: int  # A cell of it that is used. If that one exists, they all do.


class Patch(ABC, Generic[Cell, Partial]):
    def __init__(self, k: Kernel, patches: Patches, number: Value) -> None:
        self.k, self.patches, self.sides = k, patches, patches.sides
        self.starts: list[Value] = []
        self.firsts: list[Value] = []
        for place, side in zip(self._places(number), self.sides, strict=True):
            period = place * side.periods
            period = period if side.last is None else minimum(period, side.last)
            self.starts.append(period * side.pace + side.origin)
            self.firsts.append(period * side.stride)
        self._cells: dict[Point, Cell] = {}
        self._partial = functools.cache(self._reduce)

    @abstractmethod
    def load(self, first: Point, count: int, inside: Value | None) -> Sequence[Cell]:
        """Load `count` neighbours along the innermost axis, or neutral cells unless `inside`."""

    @abstractmethod
    def fold(self, taps: Sequence[int], cells: Sequence[Cell]) -> Partial:
        """Reduce cells along the innermost axis."""

    @abstractmethod
    def merge(self, axis: int, taps: Sequence[int], partials: Sequence[Partial]) -> Partial: ...

    @abstractmethod
    def write(self, point: Point, partials: Sequence[Partial]) -> None:
        """Finish and store neighbouring results along the innermost axis."""

    def walk(self) -> None:
        loads, stored = list(self._loads()), self.patches.stored
        *outer, inner = (range(len(side.taps)) for side in self.sides)
        issued = used = 0
        for point in itertools.product(*outer, inner[::stored]):
            points = [(*point[:-1], point[-1] + n) for n in range(stored)]
            needed = bisect.bisect(loads, max(map(self._last_cell, points)), key=lambda x: x.first)
            wanted = max(needed, issued, used + _WORDS_AHEAD // self.patches.words)
            for load in loads[issued:wanted]:
                self._issue(load)
            issued, used = wanted, max(used, needed)
            partials = [self._partial((), each) for each in points]
            places = zip(self.firsts, point, self.sides, strict=True)
            exists = both(
                *(at + n < s.total for at, n, s in places if n and not s.results.holds(n))
            )
            with nullcontext() if exists is None else self.k.when(exists):
                self.write(point, partials)

    def inside(self, axis: int, cell: int) -> Value | None:
        side, at = self.sides[axis], self.starts[axis] + cell
        return both(
            at >= 0 if cell < side.cells.start else None,
            at < side.length if cell >= side.cells.stop else None,
        )

    def moves(self, origin: Sequence[Value], point: Point, strides: Iterable[Any]) -> list[Operand]:
        """The terms of a point's offset. All but the first are the same in every thread."""
        *outer, inner = strides
        line = self.k.dot(point[:-1], outer)
        return [self.k.dot(origin, [*outer, inner]), line, point[-1] * inner]

    def _places(self, number: Value) -> list[Value]:
        counts, band = [side.threads for side in self.sides], self.patches.band
        if band is None:
            return self.k.coordinates(number, counts)
        banded = [*counts[:-2], self.patches.bands, counts[-2], band]
        *outer, group, pixel, channel = self.k.coordinates(number, banded)
        return [*outer, pixel, group * band + channel]

    def _loads(self) -> Iterator[_Load]:
        """The patch's loads, in memory order. A lone cell is loaded without its vector."""
        width, phase = self.patches.width, self.patches.phase
        *outer, inner = (sorted(set().union(*side.taps)) for side in self.sides)
        for line in itertools.product(*outer):
            for vector, group in itertools.groupby(inner, lambda cell: (cell + phase) // width):
                cell, *others = group
                first, count = (vector * width - phase, width) if others else (cell, 1)
                yield _Load((*line, first), count, cell)

    def _issue(self, load: _Load) -> None:
        *line, first = load.first
        inside = both(*itertools.starmap(self.inside, enumerate([*line, load.wanted])))
        for n, cell in enumerate(self.load(load.first, load.cells, inside)):
            self._cells[*line, first + n] = cell

    def _last_cell(self, point: Point) -> Point:
        return tuple(max(s.taps[n], default=0) for s, n in zip(self.sides, point, strict=True))

    def _reduce(self, cells: Point, results: Point) -> Partial:
        """Reduce the inner axes for the given `results`, at the given `cells` of the outer axes."""
        taps = self.sides[len(cells)].taps[results[0]]
        if len(results) == 1:
            return self.fold(taps, [self._cells[*cells, tap] for tap in taps])
        lines = [self._partial((*cells, tap), results[1:]) for tap in taps]
        return self.merge(len(cells), taps, lines)


def each_patch(k: Kernel, patches: Patches, make: Callable[[Value], Patch[Any, Any]]) -> None:
    with k.phase() as thread, k.when((number := k.block * THREADS + thread) < patches.items):
        make(number).walk()
