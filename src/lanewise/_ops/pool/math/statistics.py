"""What every kernel of a median or a mode shares: missing cells, NaN, and small windows."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from lanewise._codegen.trees import pairwise, sum_in_order
from lanewise._core.dtypes import integer
from lanewise._ir import Value, convert, select, unordered
from lanewise._ops.pool.math.labels import commonest, key_of
from lanewise._ops.pool.math.medians import partial_medians, whole_medians
from lanewise._ops.pool.statistic import Gaps, Statistic

Slabs = Sequence[Sequence[Value]]


class Rules:
    """A `Statistic` at run time, for any lane count. Windows are ranges of slabs of cells."""

    def __init__(self, statistic: Statistic, gaps: Gaps) -> None:
        self.is_median, self.dtype, self.omits_nan, self.has_nodata = statistic
        self.keeps_nan = self.dtype.is_float and not self.omits_nan
        self._bits, self._least = integer(self.dtype.bits, signed=True), gaps.least
        self._nodata = convert(gaps.nodata, self._bits).view(self.dtype)
        self.fill = convert(gaps.fill, self._bits).view(self.dtype)

    def is_nan(self, cells: Value) -> Value:
        if not self.dtype.is_float:
            return _nowhere(cells)
        if self.dtype.bits > 16:
            return unordered(cells, cells)
        return cells.view(self._bits) & self._bits.highest > self.dtype.bits_of(self.dtype.highest)

    def is_missing(self, cells: Value) -> Value:
        mask = self.is_nan(cells) if self.omits_nan else _nowhere(cells)
        if not self.has_nodata:
            return mask
        if self.dtype.bits > 16:
            return mask | cells.equals(self._nodata)
        return mask | key_of(cells).equals(key_of(self._nodata))

    def is_special(self, cells: Value) -> Value:
        """The lanes that `whole` cannot take."""
        return self.is_nan(cells) | self.is_missing(cells)

    def finish(self, value: Value, count: Value, has_nan: Value | None = None) -> Value:
        """A window's result. Its `count` includes any NaN that is not left out."""
        if has_nan is not None and self.keeps_nan:
            nan = value.builder.constant(self._bits.highest, self._bits).view(self.dtype)
            value = select(has_nan, nan, value)
        return select(count < convert(self._least, count.dtype), self.fill, value)

    def whole(self, slabs: Slabs, windows: Sequence[range]) -> list[Value]:
        """The results of windows that have no special cell, and enough cells."""
        if self.is_median:
            return whole_medians(slabs, windows)
        return [commonest(_cells(slabs, window)) for window in windows]

    def partial(self, slabs: Slabs, outside: Slabs, windows: Sequence[range]) -> list[Value]:
        """The results of any windows. A cell is padding where `outside` is all ones."""
        missing, nans = [], []
        for slab, padding in zip(slabs, outside, strict=True):
            cells = list(zip(slab, padding, strict=True))
            missing.append([select(self.is_missing(cell), -1, mask) for cell, mask in cells])
            nans.append(pairwise([self.is_nan(c) & (mask >= 0) for c, mask in cells], operator.or_))
        absences = list(map(sum_in_order, missing))
        counts = [sum_in_order(absences[n] for n in w) + len(w) * len(slabs[0]) for w in windows]
        if self.is_median:
            values = partial_medians(slabs, missing, windows)
        else:
            values = [commonest(_cells(slabs, w), _cells(missing, w)) for w in windows]
        return [
            self.finish(value, count, pairwise([nans[n] for n in window], operator.or_))
            for value, count, window in zip(values, counts, windows, strict=True)
        ]


def _cells(slabs: Slabs, window: range) -> list[Value]:
    return [cell for number in window for cell in slabs[number]]


def _nowhere(cells: Value) -> Value:
    return cells.builder.constant(0, lanes=cells.lanes).differs(0)
