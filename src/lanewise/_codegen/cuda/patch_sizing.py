"""Sizes the kernels with small windows baked in, whose threads each work from a patch of cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cuda.buffers import BUSY_THREADS
from lanewise._core.counting import ceil_div
from lanewise._core.geometry import Windows
from lanewise._runtime.grid import WIDEST, Divisor, Fixed
from lanewise._runtime.parameters import Parameter

_WINDOW_WORDS = 64  # The most input that a thread holds to share along a line.
_THREAD_BYTES = 64  # The least that a thread should move, to repay computing its position.
_HALO_SHARE = 4  # A thread's run should be this many times its overlap with the next.
_LONGEST_RUN, _MOST_LOADS, _MOST_RESULTS = 16, 80, 64
_HELD_BYTES = 576  # As `PatchPlanner._held` counts them. With more, kernels pass 128 registers.
_BAND = 16  # Threads per pixel, few enough that a block spans pixels that share cells.


class TapPattern(NamedTuple):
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
        return ceil_div(self.total, self.stride)

    @property
    def is_pooled(self) -> bool:
        return self.taps != ((0,),) or self.pace != self.lanes

    def repeated(self, periods: int) -> list[list[int]]:
        return [[n * self.pace + tap for tap in taps] for n in range(periods) for taps in self.taps]

    def cells(self, periods: int) -> list[int]:
        return sorted({tap for taps in self.repeated(periods) for tap in taps}) or [0]


def plain_pattern(length: int, lanes: int = 1) -> TapPattern:
    return TapPattern(((0,),), lanes, 0, length, length, lanes)


def pooling_pattern(windows: Windows) -> TapPattern:
    taps = tuple(range(0, windows.extent, windows.dilation))
    return TapPattern((taps,), windows.step, windows.offset, windows.length, windows.total)


def gradient_pattern(windows: Windows) -> TapPattern:
    """The transpose of `pooling_pattern`: its results are cells, and its cells are windows."""
    step, distances = windows.step, range(0, windows.extent, windows.dilation)[::-1]
    starts = [[cell - windows.offset - each for each in distances] for cell in range(step)]
    origin = min(start // step for row in starts for start in row if start % step == 0)
    taps = tuple(tuple(s // step - origin for s in row if s % step == 0) for row in starts)
    return TapPattern(taps, 1, origin, windows.total, windows.length)


class SafeRange(NamedTuple):
    """The cells or results of a patch that are in bounds in every thread, and need no check."""

    start: Parameter
    stop: Parameter

    def holds(self, number: int) -> bool:
        return bool(self.start <= number < self.stop)


class Side(NamedTuple):
    """A patch along one axis."""

    threads: Parameter
    periods: Parameter  # In a thread.
    last: Parameter  # The last thread's first period, if it overlaps its neighbour to be full.
    taps: tuple[tuple[Parameter, ...], ...]  # Of each of a thread's results.
    pace: Parameter
    stride: Parameter
    origin: Parameter
    length: Parameter
    total: Parameter
    cells: SafeRange  # Those that exist.
    results: SafeRange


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
    widest: int  # Elements in the widest access, or 0 if they are not dense.


class Registers(NamedTuple):
    """The bytes of registers that one lane takes."""

    cell: int
    partial: int


class PatchPlanner:
    """Chooses each thread's patch. No choice here changes the order of additions."""

    def __init__(
        self, patterns: Sequence[TapPattern], source: Access, result: Access, registers: Registers
    ) -> None:
        self.patterns, self._source, self._result = list(patterns), source, result
        self._registers = registers
        self.periods, inner = [1] * len(patterns), patterns[-1]
        self.width = 1
        if inner.is_pooled:
            self._share_along_line()
        run = self.periods[-1] * len(inner.taps)
        self.stored = math.gcd(WIDEST, run, inner.total) if result.widest else 1
        pooled = [number for number, pattern in enumerate(patterns[:-1]) if pattern.is_pooled]
        self._lead = pooled[0] if pooled else len(patterns) - 2
        if self._lead >= 0:
            while self.lanes > 1 and self._held() > _HELD_BYTES:
                self.patterns[-1] = plain_pattern(inner.length, self.lanes // 2)
            self._lengthen_run()

    @property
    def lanes(self) -> int:
        """Channels per thread: fewer than were offered, if registers could not hold them."""
        return self.patterns[-1].lanes

    @property
    def items(self) -> int:
        return math.prod(map(self._threads, range(len(self.patterns))))

    def parameters(self) -> Patches:
        inner, threads = self.patterns[-1], self._threads(len(self.patterns) - 1)
        band = math.gcd(_BAND, threads)
        has_bands = not inner.is_pooled and threads > band >= _BAND // 2 and self._shares_pixels
        return Patches(
            tuple(map(self._side, range(len(self.patterns)))),
            self.items,
            Fixed(self.width),
            Fixed(inner.origin % self.width),
            Fixed(ceil_div(self.width * inner.lanes * self._source.itemsize, 4)),
            Fixed(self.stored),
            Fixed(band) if has_bands else None,
            Divisor(threads // band) if has_bands else None,
        )

    def cells_within(self, axis: int, start: int, stop: int) -> SafeRange:
        pattern = self.patterns[axis]
        last = pattern.origin + self._last(axis) * pattern.pace
        return _safe_range(pattern.cells(self.periods[axis]), start - pattern.origin, stop - last)

    def results_within(self, axis: int, start: int, stop: int) -> SafeRange:
        pattern = self.patterns[axis]
        results = range(self.periods[axis] * len(pattern.taps))
        return _safe_range(results, start, stop - self._last(axis) * pattern.stride)

    def _share_along_line(self) -> None:
        """Size the patch's innermost axis, to a whole vector of the input or of the result."""
        pattern = self.patterns[-1]
        loadable = max(self._source.widest, 1) if pattern.pace <= 8 else 1
        if pattern.stride <= pattern.pace:
            periods = loadable // math.gcd(loadable, pattern.pace)
        else:
            periods = max(self._result.widest, 1)
            periods //= math.gcd(periods, pattern.stride)
        while True:
            self.periods[-1], self.width = periods, math.gcd(loadable, periods * pattern.pace)
            words = self._cells() * ceil_div(self._source.itemsize, 4)
            if periods == 1 or (periods * pattern.stride <= 8 and words <= _WINDOW_WORDS):
                return
            periods //= 2

    def _lengthen_run(self) -> None:
        """Lengthen the patch along the outermost pooled axis, where few lines are live."""
        pattern, lanes = self.patterns[self._lead], self.lanes
        pairs = list(zip(self.patterns, self.periods, strict=True))
        results = math.prod(each.stride * periods for each, periods in pairs)
        cells = math.prod(min(each.pace * n, len(each.cells(n)) * each.lanes) for each, n in pairs)
        moved = cells * self._source.itemsize + results * self._result.itemsize
        short, long = (len(pattern.cells(n)) for n in (_LONGEST_RUN, 2 * _LONGEST_RUN))
        shared = max(2 * short - long, 0)
        wish = max(ceil_div(_THREAD_BYTES, moved), _HALO_SHARE * shared // pattern.pace)
        most = min(_LONGEST_RUN, _MOST_RESULTS * lanes // results, 2 * self.items // BUSY_THREADS)
        room = max(self._held(), _HELD_BYTES)
        for periods in range(max(min(wish, most), 1), 0, -1):
            self.periods[self._lead] = ceil_div(pattern.periods, ceil_div(pattern.periods, periods))
            if self._loads() <= _MOST_LOADS and self._held() <= room:
                return

    def _held(self) -> int:
        """Estimate a thread's register bytes: every line from a result's first tap to its last."""
        (lead, run), *inner = list(zip(self.patterns, self.periods, strict=True))[self._lead :]
        read, results = lead.cells(run), filter(None, lead.repeated(run))
        lines = max(sum(taps[0] <= line <= taps[-1] for line in read) for taps in results)
        cells = math.prod(len(pattern.cells(n)) * pattern.lanes for pattern, n in inner)
        partials = math.prod(pattern.stride * n for pattern, n in inner)
        # Cells can be reduced as they arrive, but partial results stay, and so count for more.
        return lines * max(cells * self._registers.cell, 3 * partials * self._registers.partial)

    @property
    def _shares_pixels(self) -> bool:
        pattern = self.patterns[-2] if self._lead < len(self.patterns) - 2 else None
        return bool(pattern and len(pattern.cells(1)) >= 2 * pattern.pace)

    def _cells(self) -> int:
        return math.prod(len(c.cells(n)) for c, n in zip(self.patterns, self.periods, strict=True))

    def _loads(self) -> int:
        inner, line = self.patterns[-1], self.patterns[-1].cells(self.periods[-1])
        vectors = {(inner.origin + cell) // self.width for cell in line}
        return self._cells() // len(line) * len(vectors)

    def _threads(self, axis: int) -> int:
        return ceil_div(self.patterns[axis].periods, self.periods[axis])

    def _last(self, axis: int) -> int:
        """The last thread's first period. It overlaps, except where that would spoil alignment."""
        if axis == len(self.patterns) - 1:
            return (self._threads(axis) - 1) * self.periods[axis]
        return self.patterns[axis].periods - self.periods[axis]

    def _side(self, axis: int) -> Side:
        pattern, periods = self.patterns[axis], self.periods[axis]
        return Side(
            Divisor(self._threads(axis)),
            Fixed(periods),
            self._last(axis) if periods > 1 and axis == self._lead else None,
            tuple(tuple(map(Fixed, taps)) for taps in pattern.repeated(periods)),
            Fixed(pattern.pace),
            Fixed(pattern.stride),
            pattern.origin if pattern != plain_pattern(pattern.length, pattern.lanes) else Fixed(0),
            pattern.length,
            pattern.total,
            self.cells_within(axis, 0, pattern.length),
            self.results_within(axis, 0, pattern.total),
        )


def _safe_range(numbers: Sequence[int], start: int, stop: int) -> SafeRange:
    """Round both edges up to one of `numbers`, so that few kernels serve all lengths."""
    edges = (next((n for n in numbers if n >= edge), numbers[-1] + 1) for edge in (start, stop))
    return SafeRange(*map(Fixed, edges))
