"""Partial results of windows that span chunks: how they are made, joined and finished.

Kernels reduce the cells. What is left is one value for each window and chunk, which NumPy joins.
"""

from __future__ import annotations

import bisect
import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from lanewise._chunked import tasks
from lanewise._core.arrays import Array, layout_of
from lanewise._core.dtypes import F64, I64, DType
from lanewise._core.geometry import Windows
from lanewise._core.indexed import Indexed
from lanewise._core.layout import Region
from lanewise._core.pooling import Pooling
from lanewise._core.reduction import Statistic

State: TypeAlias = tuple[Array, ...]


def for_statistic(statistic: Statistic) -> Reducer | None:
    """None if it needs all of a window's cells at once."""
    if statistic.quantization or not isinstance(statistic.divisor, str):
        return None
    if statistic.kind in ("max", "min"):
        return _Extreme(statistic)
    if statistic.kind in ("sum", "avg"):
        return (_FloatSum if statistic.source.is_float else _IntegerSum)(statistic)
    return None


@dataclass(frozen=True)
class Reducer(ABC):
    statistic: Statistic

    @abstractmethod
    def reduce(self, pooling: Pooling, region: Region, cells: Array) -> State: ...

    @abstractmethod
    def _combine(self, first: State, second: State) -> State: ...

    @abstractmethod
    def _finish(self, pooling: Pooling, region: Region, state: State) -> Any: ...

    def merge(self, *states: State) -> State:
        with np.errstate(all="ignore"):
            return functools.reduce(self._combine, states)

    def result(self, pooling: Pooling, region: Region, *states: State) -> Any:
        with np.errstate(all="ignore"):
            return self._finish(pooling, region, self.merge(*states))


class _Extreme(Reducer):
    """The state is the values, and their indices in the plane if those are wanted."""

    def reduce(self, pooling: Pooling, region: Region, cells: Array) -> State:
        return tuple(tasks.run(replace(pooling, index_space="plane"), region, [cells]))

    def _combine(self, first: State, second: State) -> State:
        ours, theirs = first[0], second[0]
        wins = theirs > ours if self.statistic.kind == "max" else theirs < ours
        our_nan, their_nan = ours != ours, theirs != theirs
        wins |= our_nan & ~their_nan if self.statistic.omit_nan else their_nan & ~our_nan
        if self.statistic.index_type:
            # Chunks interleave in row-major order, so ties go by index: first value, last NaN.
            wins |= (theirs == ours) & (second[1] < first[1])
            wins |= their_nan & our_nan & (second[1] > first[1])
        return tuple(np.where(wins, b, a) for a, b in zip(first, second, strict=True))

    def _finish(self, pooling: Pooling, region: Region, state: State) -> Any:
        if not pooling.planes:
            return state[0]
        values, indices = state
        conversion = Indexed(
            "convert_indices",
            pooling.outputs[1:],
            pooling.planes,
            "plane",
            target_space=pooling.index_space,
        )
        return values, *tasks.run(conversion, region, [indices])


class _FloatSum(Reducer):
    """The state is the sum in float64, its rounding error, and any count of cells not NaN."""

    def reduce(self, pooling: Pooling, region: Region, cells: Array) -> State:
        total, error = _sum(pooling, region, cells, F64), np.zeros(())
        if not self.statistic.omit_nan:
            return total, error
        present = _sum(pooling, region, (cells == cells).view(np.uint8), I64)
        return np.where(present, total, 0), error, present

    def _combine(self, first: State, second: State) -> State:
        total, error, *present = map(np.add, first, second)
        from_second = total - first[0]  # Knuth's two-sum.
        return (
            total,
            error + (first[0] - (total - from_second)) + (second[0] - from_second),
            *present,
        )

    def _finish(self, pooling: Pooling, region: Region, state: State) -> Array:
        statistic, (total, error, *present) = self.statistic, state
        total = np.where(np.isfinite(total), total + error, total)
        if statistic.kind == "avg":
            counts_present = present and statistic.divisor == "valid"
            total /= present[0] if counts_present else _counts(pooling, region)
        if present:
            total[present[0] == 0] = np.nan
        return total.astype(statistic.result.to_numpy())


class _IntegerSum(Reducer):
    """Exact. Sums of 64-bit cells that may not wrap are kept as their high and low halves."""

    def reduce(self, pooling: Pooling, region: Region, cells: Array) -> State:
        has_halves = self.statistic.source.bits == 64 and not self._wraps
        terms = (cells >> 32, cells & 0xFFFFFFFF) if has_halves else (cells,)
        return tuple(_sum(pooling, region, term, I64) for term in terms)

    def _combine(self, first: State, second: State) -> State:
        return tuple(map(np.add, first, second))

    def _finish(self, pooling: Pooling, region: Region, state: State) -> Array:
        statistic, dtype = self.statistic, self.statistic.result.to_numpy()
        if self._wraps:
            return state[0].astype(dtype)
        total = state[0] if len(state) == 1 else (state[0].astype(object) << 32) + state[1]
        counts = _counts(pooling, region) if statistic.kind == "avg" else np.ones((), np.int64)
        if statistic.result.is_float:
            quotient: Array = total.astype(np.float64) / counts
            return quotient.astype(dtype)
        mean = _divide(total, counts, statistic.rounding)
        saturated: Array = np.clip(mean, statistic.result.lowest, statistic.result.highest)
        return saturated.astype(dtype)

    @property
    def _wraps(self) -> bool:
        return self.statistic.kind == "sum" and not self.statistic.result.is_float


def _sum(pooling: Pooling, region: Region, cells: Array, result: DType) -> Array:
    source = layout_of(cells, "a chunk").dtype
    statistic = pooling.statistic._replace(
        kind="sum", source=source, result=result, divisor="valid"
    )
    return tasks.run(replace(pooling, name="sum_pool", statistic=statistic), region, [cells])[0]


def _counts(pooling: Pooling, region: Region) -> Array:
    """What each window of the region divides by, in a shape that broadcasts to it."""
    along = (
        [1] if w.is_identity else [_count(w, window) for window in range(side.start, side.stop)]
        for w, side in zip(pooling.windows, region, strict=True)
    )
    return functools.reduce(np.multiply, np.ix_(*along))


def _count(windows: Windows, window: int) -> int:
    taps = range(windows.start(window), windows.stop(window), windows.dilation)
    first = bisect.bisect_left(taps, windows.counted_start)
    return bisect.bisect_left(taps, windows.counted_stop) - first


def _divide(total: Array, counts: Array, rounding: str) -> Array:
    whole, twice_rest = abs(total) // counts, 2 * (abs(total) % counts)
    if rounding == "half_away":
        whole = whole + (twice_rest >= counts)
    elif rounding == "half_even":
        whole = whole + (twice_rest + whole % 2 > counts)
    signed: Array = np.where(total < 0, -whole, whole)
    return signed
