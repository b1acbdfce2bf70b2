"""Generates the median or mode of bytes over two axes, at one cost for windows of any size.

Each column keeps a histogram of the window's rows, and the window adds one column and drops another
(Perreault and Hébert). There is a coarse one of the high four bits, and a fine one for each of its
bins.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from lanewise._codegen.cpu.tasks import Kernel
from lanewise._core.dtypes import I64, U8, U16
from lanewise._ir import (
    Operand,
    Pointer,
    Value,
    Variable,
    clear_bytes,
    convert,
    maximum,
    minimum,
    select,
    split,
)
from lanewise._ir.bits import count_ones, lowest_one
from lanewise._ops.pool.cpu.order.tile_sizing import BINS, TileParameters, TileSpec
from lanewise._ops.pool.cpu.order.tiles import Side, each_tile
from lanewise._ops.pool.math.labels import key_of
from lanewise._ops.pool.math.medians import midpoint
from lanewise._ops.pool.math.statistics import Rules

_COARSE = BINS  # Its number, after the fine histograms'.
_STALE = -(1 << 32)  # A column too far back to catch up from.


@Kernel.generator
def generate(k: Kernel, spec: TileSpec) -> None:
    p: TileParameters = k.read(k.slots)
    rules = Rules(spec.statistic, p.gaps)
    with each_tile(k, spec, p, spec.pooled[1]) as (source, result, (down, along)):
        window = (_Median if rules.is_median else _Mode)(k, spec, along, p.capacity)

        def update(row: Value, change: int) -> None:
            with k.loop(0, along.cells) as column:
                place = source + row * down.source_step + column * along.source_step
                cell = place.load(rules.dtype)
                byte = convert(key_of(cell).view(U8) ^ window.bias, I64)
                window.update(column + along.skipped, byte, change, rules.is_missing(cell))

        with down.slide(update) as row:
            window.restart()
            with k.loop(0, along.windows) as output:
                count = split(window.coarse.value, 1)[-1]
                found = Variable(k.constant(0, rules.dtype))
                with k.when(count > 0):
                    found.value = window.result(count)
                place = result + row * down.result_step + output * along.result_step
                place.store(rules.finish(found.value, count))
                window.advance()


class _Window(ABC):
    """The columns' histograms, and the window's coarse one, which is cumulative."""

    def __init__(self, k: Kernel, spec: TileSpec, side: Side, columns: Value) -> None:
        self.k, self.side, self.counts, self.dtype = k, side, spec.counts, spec.statistic.dtype
        self.width, self.zeros = BINS * spec.counts.itemsize, k.constant(0, spec.counts, BINS)
        self.pitch, self.bias = columns * self.width, 0x80 * self.dtype.is_signed
        self.coarse, self.start = Variable(self.zeros), Variable(k.constant(0))
        self.saved = k.stack((BINS + 1) * self.width, 64)  # The window's fine histograms.
        self.coarse_steps = self.fine_steps = self._steps(lambda lane, bin_: lane >= bin_)
        clear_bytes(k.scratch, (BINS + 1) * self.pitch)

    @abstractmethod
    def result(self, count: Value) -> Value:
        """The statistic of a window that has so many cells, and at least one."""

    def update(self, column: Value, byte: Value, change: int, is_missing: Value) -> None:
        levels = (self.coarse_steps, _COARSE, byte >> 4), (self.fine_steps, byte >> 4, byte & 15)
        for steps, histogram, bin_ in levels:
            step = self._load(steps + self.width * select(is_missing, BINS, bin_))
            held = self._load(place := self._column(histogram, column))
            place.store(held + step if change > 0 else held - step)

    def restart(self) -> None:
        self.start.value = self.k.constant(0)
        self.coarse.value = self._total(_COARSE)

    def advance(self) -> None:
        start = self.start.value
        self.start.value += self.side.advance
        if self.side.advances_by_one:
            self._drop(start)
        else:
            with self.k.loop(start, self.start.value) as column:
                self._drop(column)

    def _drop(self, column: Value) -> None:
        """Moves the window on by one column."""
        self.coarse.value += self._change(_COARSE, column)

    def _steps(self, step: Callable[[int, int], int]) -> Pointer:
        """What a cell adds to each lane, by its bin. A last row of zeros is for missing cells."""
        rows = [step(lane, bin_) for bin_ in range(BINS + 1) for lane in range(BINS)]
        return self.k.table(rows, self.counts)

    def _column(self, histogram: Operand, column: Value) -> Pointer:
        return self.k.scratch + histogram * self.pitch + column * self.width

    def _load(self, place: Pointer) -> Value:
        return place.load(self.counts, BINS)

    def _change(self, histogram: Operand, leaving: Value) -> Value:
        old, new = (self._column(histogram, at) for at in (leaving, leaving + self.side.size))
        return self._load(new) - self._load(old)

    def _total(self, histogram: Operand) -> Value:
        total = Variable(self.zeros)
        with self.k.loop(self.start.value, self.start.value + self.side.size) as column:
            total.value += self._load(self._column(histogram, column))
        return total.value

    def _cell(self, high: Value, low: Value) -> Value:
        return (convert(high * BINS + low, U8) ^ self.bias).view(self.dtype)


class _Median(_Window):
    """Fine histograms are cumulative too, so each level's search is one comparison of a vector.

    Only the one that last held the median is kept up to date.
    """

    def __init__(self, k: Kernel, spec: TileSpec, side: Side, columns: Value) -> None:
        super().__init__(k, spec, side, columns)
        self.fine, self.current = Variable(self.zeros), Variable(k.constant(0))
        self.saved_at = k.stack(8 * (BINS + 1))  # The column at which each was left.
        self.spill = k.stack(2 * self.width, 64) + self.width  # With zeros before it.
        (self.spill + -self.width).store(self.zeros)

    def result(self, count: Value) -> Value:
        found = Variable(self._find(count - 1 >> 1))
        with self.k.when((count & 1).equals(0)):
            found.value = midpoint(found.value, self._find(count >> 1))
        return found.value

    def restart(self) -> None:
        super().restart()
        self.current.value = self.k.constant(_COARSE)
        self.saved_at.store(self.k.constant(_STALE, I64, BINS))

    def _drop(self, column: Value) -> None:
        super()._drop(column)
        self.fine.value += self._change(self.current.value, column)

    def _find(self, rank: Value) -> Value:
        high = count_ones(_lane_bits(self.coarse.value < rank + 1))
        with self.k.when(high.differs(self.current.value), rarely=True):
            self._switch_to(high)
        self.spill.store(self.coarse.value)
        before = (self.spill + (high - 1) * self.counts.itemsize).load(self.counts)
        return self._cell(high, count_ones(_lane_bits(self.fine.value < rank + 1 - before)))

    def _switch_to(self, number: Value) -> None:
        k, start = self.k, self.start.value
        (self.saved + self.current.value * self.width).store(self.fine.value)
        (self.saved_at + 8 * self.current.value).store(start)
        self.current.value, left_at = number, (self.saved_at + 8 * number).load(I64)
        near, far = k.branch(2 * (start - left_at) < self.side.size)
        with near:
            self.fine.value = self._load(self.saved + number * self.width)
            with k.loop(left_at, start) as column:
                self.fine.value += self._change(number, column)
        with far:
            self.fine.value = self._total(number)


class _Mode(_Window):
    """Fine histograms count in sixteens, above their own number reversed.

    Their maximum then has the highest count, and of those the lowest label. Only the range of them
    that the tile has used is visited.
    """

    def __init__(self, k: Kernel, spec: TileSpec, side: Side, columns: Value) -> None:
        super().__init__(k, spec, side, columns)
        self.fine_steps = self._steps(lambda lane, bin_: BINS * (lane == bin_))
        self.first, self.last = Variable(k.constant(BINS)), Variable(k.constant(0))
        self.best = Variable(self.zeros)

    def result(self, count: Value) -> Value:
        most = self.best.value
        while most.lanes > 1:
            most = maximum(*split(most, most.lanes // 2))
        low = lowest_one(_lane_bits(self.best.value.equals(most)))
        return self._cell(convert(~most & BINS - 1, I64), low)

    def update(self, column: Value, byte: Value, change: int, is_missing: Value) -> None:
        super().update(column, byte, change, is_missing)
        if change > 0:
            self.first.value = minimum(self.first.value, select(is_missing, BINS, byte >> 4))
            self.last.value = maximum(self.last.value, select(is_missing, 0, byte >> 4))

    def restart(self) -> None:
        super().restart()
        self._renew(lambda number, _: self._total(number) + convert(BINS - 1 - number, self.counts))

    def _drop(self, column: Value) -> None:
        super()._drop(column)
        self._renew(lambda number, place: self._load(place) + self._change(number, column))

    def _renew(self, renewed: Callable[[Value, Pointer], Value]) -> None:
        self.best.value = self.zeros
        with self.k.loop(self.first.value, self.last.value + 1) as number:
            place = self.saved + number * self.width
            place.store(scores := renewed(number, place))
            self.best.value = maximum(self.best.value, scores)


def _lane_bits(mask: Value) -> Value:
    return convert(mask.view(U16), I64)
