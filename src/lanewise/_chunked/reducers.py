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

from lanewise._arrays.host import Array, layout_of
from lanewise._chunked import tasks
from lanewise._core.dtypes import F64, I64, DType
from lanewise._core.geometry import Windows
from lanewise._core.layout import Region
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.pool.options import PoolOptions
from lanewise._ops.unpool.operation import renumbering

State: TypeAlias = tuple[Array, ...]


def for_statistic(options: PoolOptions) -> Reducer | None:
    """None if it needs all of a window's cells at once."""
    if options.quantization or not isinstance(options.divisor, str):
        return None
    if options.min_count:
        is_extreme = options.kind in ("max", "min")
        plain = options._replace(nodata=None, min_count=0, omit_nan=False)
        inner = for_statistic(options._replace(min_count=0) if is_extreme else plain)
        return inner and _Counted(options, inner)
    if options.kind in ("max", "min"):
        return _Extreme(options)
    if options.kind in ("sum", "avg"):
        return (_FloatSum if options.source.is_float else _IntegerSum)(options)
    return None


@dataclass(frozen=True)
class Reducer(ABC):
    options: PoolOptions

    @abstractmethod
    def reduce(self, pooling: Pooling, region: Region, cells: Array) -> State: ...

    @abstractmethod
    def _combine(self, first: State, second: State) -> State: ...

    @abstractmethod
    def _finish(self, pooling: Pooling, region: Region, state: State, counts: Array) -> Any:
        """`counts` is what an average divides by."""

    def merge(self, *states: State) -> State:
        with np.errstate(all="ignore"):
            return functools.reduce(self._combine, states)

    def result(self, pooling: Pooling, region: Region, *states: State) -> Any:
        with np.errstate(all="ignore"):
            return self._finish(pooling, region, self.merge(*states), _counts(pooling, region))


class _Extreme(Reducer):
    """The state is the values, and their indices in the plane if those are wanted."""

    def reduce(self, pooling: Pooling, region: Region, cells: Array) -> State:
        return tuple(tasks.run(replace(pooling, index_space="plane"), region, [cells]))

    def _combine(self, first: State, second: State) -> State:
        ours, theirs = first[0], second[0]
        wins = theirs > ours if self.options.kind == "max" else theirs < ours
        our_nan, their_nan = ours != ours, theirs != theirs
        wins |= our_nan & ~their_nan if self.options.omit_nan else their_nan & ~our_nan
        if self.options.index_type:
            # Chunks interleave in row-major order, so ties go by index: first value, last NaN.
            wins |= (theirs == ours) & (second[1] < first[1])
            wins |= their_nan & our_nan & (second[1] > first[1])
        return tuple(np.where(wins, b, a) for a, b in zip(first, second, strict=True))

    def _finish(self, pooling: Pooling, region: Region, state: State, counts: Array) -> Any:
        if not pooling.planes:
            return state[0]
        values, indices = state
        conversion = renumbering(pooling.outputs[1], pooling.planes, pooling.index_space)
        return values, *tasks.run(conversion, region, [indices])


class _FloatSum(Reducer):
    """The state is the sum in float64, its rounding error, and any count of cells not NaN."""

    def reduce(self, pooling: Pooling, region: Region, cells: Array) -> State:
        total, error = _sum(pooling, region, cells, F64), np.zeros(())
        if not self.options.omit_nan:
            return total, error
        present = _sum(pooling, region, (cells == cells).view(np.uint8), I64)
        return np.where(present, total, 0), error, present

    def _combine(self, first: State, second: State) -> State:
        total, error, *present = map(np.add, first, second)
        from_second = total - first[0]  # Knuth's two-sum.
        error = error + (first[0] - (total - from_second)) + (second[0] - from_second)
        return total, error, *present

    def _finish(self, pooling: Pooling, region: Region, state: State, counts: Array) -> Array:
        options, (total, error, *present) = self.options, state
        total = np.where(np.isfinite(total), total + error, total)
        if options.kind == "avg":
            counts_present = present and options.divisor == "valid"
            total /= present[0] if counts_present else counts
        if present:
            total[present[0] == 0] = np.nan
        return total.astype(options.result.to_numpy())


class _IntegerSum(Reducer):
    """Exact. Sums of 64-bit cells that may not wrap are kept as their high and low halves."""

    def reduce(self, pooling: Pooling, region: Region, cells: Array) -> State:
        has_halves = self.options.source.bits == 64 and not self._wraps
        terms = (cells >> 32, cells & 0xFFFFFFFF) if has_halves else (cells,)
        return tuple(_sum(pooling, region, term, I64) for term in terms)

    def _combine(self, first: State, second: State) -> State:
        return tuple(map(np.add, first, second))

    def _finish(self, pooling: Pooling, region: Region, state: State, counts: Array) -> Array:
        options, dtype = self.options, self.options.result.to_numpy()
        if self._wraps:
            return state[0].astype(dtype)
        total = state[0] if len(state) == 1 else (state[0].astype(object) << 32) + state[1]
        counts = counts if options.kind == "avg" else np.ones((), np.int64)
        if options.result.is_float:
            quotient: Array = total.astype(np.float64) / counts
            return quotient.astype(dtype)
        mean = _divide(total, counts, options.rounding)
        saturated: Array = np.clip(mean, options.result.lowest, options.result.highest)
        return saturated.astype(dtype)

    @property
    def _wraps(self) -> bool:
        return self.options.kind == "sum" and not self.options.result.is_float


@dataclass(frozen=True)
class _Counted(Reducer):
    """Another reducer, whose state is followed by a count of the cells that are not missing."""

    inner: Reducer

    def reduce(self, pooling: Pooling, region: Region, cells: Array) -> State:
        options = self.options
        present = np.ones_like(cells, bool)
        if options.nodata is not None:
            present &= cells != np.array(options.nodata, options.source.to_numpy())
        if options.omit_nan:
            present &= cells == cells
        pooling = replace(pooling, options=self.inner.options)
        count = _sum(pooling, region, present, I64)
        if isinstance(self.inner, _Extreme):
            pooling = replace(pooling, options=options._replace(min_count=1))
        else:
            cells = np.where(present, cells, np.zeros((), cells.dtype))
        return *self.inner.reduce(pooling, region, cells), count

    def _combine(self, first: State, second: State) -> State:
        merged = zip(self.inner._combine(first[:-1], second[:-1]), first, second, strict=False)
        parts = (np.where(first[-1], np.where(second[-1], m, a), b) for m, a, b in merged)
        return *parts, first[-1] + second[-1]

    def _finish(self, pooling: Pooling, region: Region, state: State, counts: Array) -> Any:
        options, present = self.options, state[-1]
        counts = np.maximum(present, 1) if options.divisor == "valid" else counts
        result = self.inner._finish(pooling, region, state[:-1], counts)
        is_gap = present < options.min_count
        gap = np.array(options.identity, options.result.to_numpy())
        if not pooling.planes:
            return np.where(is_gap, gap, result)
        values, indices = result
        return np.where(is_gap, gap, values), np.where(is_gap, -np.ones_like(indices), indices)


def _sum(pooling: Pooling, region: Region, cells: Array, result: DType) -> Array:
    source = layout_of(cells, "a chunk").dtype
    options = pooling.options._replace(kind="sum", source=source, result=result, divisor="valid")
    summing = replace(
        pooling, name="sum_pool", options=options._replace(index_type=None), planes=None
    )
    return tasks.run(summing, region, [cells])[0]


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
