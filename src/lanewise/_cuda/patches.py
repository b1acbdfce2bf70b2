"""Sizes the kernels with small windows baked in, whose threads each work from a patch of cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.geometry import Windows
from lanewise._cuda.buffers import BUSY_THREADS
from lanewise._runtime.grid import WIDEST, Divisor, Fixed, Parameter

_WINDOW_WORDS = 64  # What a thread may hold of its input, to share it along a line.
_THREAD_BYTES = 64  # Moving fewer does not repay the instructions that find a thread's place.
_HALO_SHARE = 4  # A run is so many times as long as what it shares with the next.
_LONGEST_RUN, _MOST_LOADS, _MOST_RESULTS = 16, 80, 64
_HELD_BYTES = 576  # As `Patching._held` counts them. With more, kernels pass 128 registers.
_BAND = 16  # Threads on one pixel's channels, so that a block has pixels that share cells.


class Comb(NamedTuple):
    """Which cells the results along an axis read. The pattern repeats every period."""

    taps: tuple[tuple[int, ...], ...]  # Of each result in a period.
    pace: int  # Cells in a period.
    origin: int  # The cell that the first period's taps count from.
    length: int  # Cells.
    total: int  # Results.
    lanes: int = 1  # Channels that go together, as one result and one cell.

    @property
    def stride(self) -> int:
        """Results in a period."""
        return len(self.taps) * self.lanes

    @property
    def periods(self) -> int:
        return pieces(self.total, self.stride)

    @property
    def is_pooled(self) -> bool:
        return self.taps != ((0,),) or self.pace != self.lanes

    def repeated(self, periods: int) -> list[list[int]]:
        return [[n * self.pace + tap for tap in taps] for n in range(periods) for taps in self.taps]

    def cells(self, periods: int) -> list[int]:
        return sorted({tap for taps in self.repeated(periods) for tap in taps}) or [0]


def plain_comb(length: int, lanes: int = 1) -> Comb:
    return Comb(((0,),), lanes, 0, length, length, lanes)


def pooling_comb(windows: Windows) -> Comb:
    taps = tuple(range(0, windows.extent, windows.dilation))
    return Comb((taps,), windows.step, windows.offset, windows.length, windows.total)


def spreading_comb(windows: Windows) -> Comb:
    """The transpose: its results are the windows' cells, and its cells are the windows."""
    step, distances = windows.step, range(0, windows.extent, windows.dilation)[::-1]
    starts = [[cell - windows.offset - each for each in distances] for cell in range(step)]
    origin = min(start // step for row in starts for start in row if start % step == 0)
    taps = tuple(tuple(s // step - origin for s in row if s % step == 0) for row in starts)
    return Comb(taps, 1, origin, windows.total, windows.length)


class Rim(NamedTuple):
    """Of a thread's cells or results, those that are inside some range in every thread."""

    start: Parameter
    stop: Parameter

    def holds(self, number: int) -> bool:
        return bool(self.start <= number < self.stop)


class Side(NamedTuple):
    """A patch along one axis."""

    threads: Parameter
    periods: Parameter  # In a thread.
    last: Parameter  # If the last thread steps back to have as many as the others, its first.
    taps: tuple[tuple[Parameter, ...], ...]  # Of each of a thread's results.
    pace: Parameter
    stride: Parameter
    origin: Parameter
    length: Parameter
    total: Parameter
    cells: Rim  # Those that exist.
    results: Rim


class Patches(NamedTuple):
    sides: tuple[Side, ...]
    items: Parameter
    width: Parameter  # Neighbouring cells of the innermost axis in a load.
    phase: Parameter  # Where in a load a patch starts.
    words: Parameter  # In a load.
    stored: Parameter  # Neighbouring results in a store.
    band: Parameter  # Threads on the innermost axis before the next one moves on, or None.
    bands: Parameter


class Access(NamedTuple):
    """How the innermost axis of one side of a kernel lies in memory."""

    itemsize: int  # Of all its arrays together.
    widest: int  # Elements that one access may take. 0 if they are not dense.


class Registers(NamedTuple):
    """The bytes of them that one lane takes."""

    cell: int
    partial: int


class Patching:
    """Nothing that is chosen here changes the order of additions."""

    def __init__(
        self, combs: Sequence[Comb], source: Access, result: Access, registers: Registers
    ) -> None:
        self.combs, self._source, self._result = list(combs), source, result
        self._registers = registers
        self.periods, inner = [1] * len(combs), combs[-1]
        self.width = 1
        if inner.is_pooled:
            self._share_along_line()
        run = self.periods[-1] * len(inner.taps)
        self.stored = math.gcd(WIDEST, run, inner.total) if result.widest else 1
        pooled = [number for number, comb in enumerate(combs[:-1]) if comb.is_pooled]
        self._lead = pooled[0] if pooled else len(combs) - 2
        if self._lead >= 0:
            while self.lanes > 1 and self._held() > _HELD_BYTES:
                self.combs[-1] = plain_comb(inner.length, self.lanes // 2)
            self._lengthen_run()

    @property
    def lanes(self) -> int:
        """Fewer than were offered, if the registers could not hold so many."""
        return self.combs[-1].lanes

    @property
    def items(self) -> int:
        return math.prod(map(self._threads, range(len(self.combs))))

    def parameters(self) -> Patches:
        inner, threads = self.combs[-1], self._threads(len(self.combs) - 1)
        band = math.gcd(_BAND, threads)
        has_bands = not inner.is_pooled and threads > band >= _BAND // 2 and self._shares_pixels
        return Patches(
            tuple(map(self._side, range(len(self.combs)))),
            self.items,
            Fixed(self.width),
            Fixed(inner.origin % self.width),
            Fixed(pieces(self.width * inner.lanes * self._source.itemsize, 4)),
            Fixed(self.stored),
            Fixed(band) if has_bands else None,
            Divisor(threads // band) if has_bands else None,
        )

    def cells_within(self, axis: int, start: int, stop: int) -> Rim:
        comb = self.combs[axis]
        last = comb.origin + self._last(axis) * comb.pace
        return _rim(comb.cells(self.periods[axis]), start - comb.origin, stop - last)

    def results_within(self, axis: int, start: int, stop: int) -> Rim:
        comb = self.combs[axis]
        results = range(self.periods[axis] * len(comb.taps))
        return _rim(results, start, stop - self._last(axis) * comb.stride)

    def _share_along_line(self) -> None:
        """A thread takes a whole vector on the side that has more elements."""
        comb = self.combs[-1]
        loadable = max(self._source.widest, 1) if comb.pace <= 8 else 1
        if comb.stride <= comb.pace:
            periods = loadable // math.gcd(loadable, comb.pace)
        else:
            periods = max(self._result.widest, 1)
            periods //= math.gcd(periods, comb.stride)
        while True:
            self.periods[-1], self.width = periods, math.gcd(loadable, periods * comb.pace)
            words = self._cells() * pieces(self._source.itemsize, 4)
            if periods == 1 or (periods * comb.stride <= 8 and words <= _WINDOW_WORDS):
                return
            periods //= 2

    def _lengthen_run(self) -> None:
        """Along the outermost pooled axis, so that a thread needs only a few lines at a time."""
        comb, lanes = self.combs[self._lead], self.lanes
        pairs = list(zip(self.combs, self.periods, strict=True))
        results = math.prod(each.stride * periods for each, periods in pairs)
        cells = math.prod(min(each.pace * n, len(each.cells(n)) * each.lanes) for each, n in pairs)
        moved = cells * self._source.itemsize + results * self._result.itemsize
        short, long = (len(comb.cells(n)) for n in (_LONGEST_RUN, 2 * _LONGEST_RUN))
        shared = max(2 * short - long, 0)
        wish = max(pieces(_THREAD_BYTES, moved), _HALO_SHARE * shared // comb.pace)
        most = min(_LONGEST_RUN, _MOST_RESULTS * lanes // results, 2 * self.items // BUSY_THREADS)
        room = max(self._held(), _HELD_BYTES)
        for periods in range(max(min(wish, most), 1), 0, -1):
            self.periods[self._lead] = pieces(comb.periods, pieces(comb.periods, periods))
            if self._loads() <= _MOST_LOADS and self._held() <= room:
                return

    def _held(self) -> int:
        """A thread holds every line from a result's first tap to its last, its own or not."""
        (lead, run), *inner = list(zip(self.combs, self.periods, strict=True))[self._lead :]
        read, results = lead.cells(run), filter(None, lead.repeated(run))
        lines = max(sum(taps[0] <= line <= taps[-1] for line in read) for taps in results)
        cells = math.prod(len(comb.cells(n)) * comb.lanes for comb, n in inner)
        partials = math.prod(comb.stride * n for comb, n in inner)
        # Cells can be reduced as they arrive, but partial results stay, and so count for more.
        return lines * max(cells * self._registers.cell, 3 * partials * self._registers.partial)

    @property
    def _shares_pixels(self) -> bool:
        comb = self.combs[-2] if self._lead < len(self.combs) - 2 else None
        return bool(comb and len(comb.cells(1)) >= 2 * comb.pace)

    def _cells(self) -> int:
        return math.prod(len(c.cells(n)) for c, n in zip(self.combs, self.periods, strict=True))

    def _loads(self) -> int:
        inner, line = self.combs[-1], self.combs[-1].cells(self.periods[-1])
        vectors = {(inner.origin + cell) // self.width for cell in line}
        return self._cells() // len(line) * len(vectors)

    def _threads(self, axis: int) -> int:
        return pieces(self.combs[axis].periods, self.periods[axis])

    def _last(self, axis: int) -> int:
        """Along the innermost axis, stepping back would spoil the alignment."""
        if axis == len(self.combs) - 1:
            return (self._threads(axis) - 1) * self.periods[axis]
        return self.combs[axis].periods - self.periods[axis]

    def _side(self, axis: int) -> Side:
        comb, periods = self.combs[axis], self.periods[axis]
        return Side(
            Divisor(self._threads(axis)),
            Fixed(periods),
            self._last(axis) if periods > 1 and axis == self._lead else None,
            tuple(tuple(map(Fixed, taps)) for taps in comb.repeated(periods)),
            Fixed(comb.pace),
            Fixed(comb.stride),
            comb.origin if comb != plain_comb(comb.length, comb.lanes) else Fixed(0),
            comb.length,
            comb.total,
            self.cells_within(axis, 0, comb.length),
            self.results_within(axis, 0, comb.total),
        )


def _rim(numbers: Sequence[int], start: int, stop: int) -> Rim:
    """Both edges move up to one of the numbers, so that few kernels serve all lengths."""
    edges = (next((n for n in numbers if n >= edge), numbers[-1] + 1) for edge in (start, stop))
    return Rim(*map(Fixed, edges))
