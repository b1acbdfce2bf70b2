"""Reduces a result along its line, in registers, with the poolings' arithmetic."""

from __future__ import annotations

import math

from lanewise._core.dtypes import F64, I32, integer
from lanewise._ir import Pointer, Value, convert, select, split
from lanewise._ops.pool.math.division import Scales
from lanewise._ops.pool.math.reducers import Numbers, Running, make_reducer
from lanewise._ops.pool.reduction import AccumulatorSpec


class Total:
    """One task's sum, mean or extreme."""

    def __init__(self, place: Pointer, reduction: AccumulatorSpec, lanes: int) -> None:
        self._place, self._lanes, self._source = place, lanes, reduction.source
        unused = place.builder.constant(1, F64)
        self._reducer = make_reducer(reduction, Numbers(unused, Scales(*[unused] * 4)), lanes)
        self._running = Running(self._reducer, self._reducer.identity())

    def add(self, values: Value) -> None:
        vectors = split(values.view(self._source), self._lanes)
        self._running.add(self._reducer.fold_checked(vectors))

    def add_lanes(self, vector: Value, start: Value, stop: Value) -> None:
        k = self._place.builder
        numbers, ones = k.iota(I32, self._lanes), integer(self._source.bits, signed=True)
        is_new = (numbers >= convert(start, I32)) & (numbers < convert(stop, I32))
        inside = select(is_new, k.constant(-1, ones), 0)
        self.add(self._reducer.masked(inside, vector.view(self._source)))

    def store(self, count: Value) -> None:
        reducer, state = self._reducer, self._running.state
        while state[0].lanes > 1:
            halves = zip(*(split(part, part.lanes // 2) for part in state), strict=True)
            state = reducer.combine(*halves)
        (total,) = reducer.finish(state, convert(count, reducer.count_type))
        saw_nan = reducer.saw_nan()
        self._place.store(total if saw_nan is None else select(saw_nan, math.nan, total))
