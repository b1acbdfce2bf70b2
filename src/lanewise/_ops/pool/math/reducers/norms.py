"""p-norms, whose powers neither overflow nor underflow."""

from __future__ import annotations

import math
import operator

from lanewise._codegen.trees import pairwise
from lanewise._core.dtypes import F64, integer
from lanewise._ir import Value, convert, maximum, select, sqrt, unordered
from lanewise._ops.pool.math.powers import ratio_to_the, scaled_root
from lanewise._ops.pool.math.reducers.base import Reducer, State
from lanewise._ops.pool.math.reducers.sums import FloatSum


class AbsoluteSum(FloatSum):
    """The 1-norm."""

    def _term(self, cells: Value) -> Value:
        return abs(super()._term(cells))


class InfinityNorm(Reducer):
    """The largest magnitude, compared by its bits, in which order NaN is the largest."""

    is_associative = True

    def lift(self, cells: Value) -> State:
        return (abs(convert(cells, self.reduction.accumulator)),)

    def combine(self, first: State, second: State) -> State:
        (a,), (b,) = first, second
        bits = integer(a.dtype.bits, signed=True)
        return (maximum(a.view(bits), b.view(bits)).view(a.dtype),)

    def finish(self, state: State, count: Value | None) -> State:
        return (convert(state[0], self.reduction.result),)


class PowerSum(Reducer):
    """A norm of small whole p, summed directly in an accumulator that has the range for it."""

    def lift(self, cells: Value) -> State:
        value, power = convert(cells, self.reduction.accumulator), int(self.reduction.power)
        return (pairwise([abs(value) if power % 2 else value] * power, operator.mul),)

    def combine(self, first: State, second: State) -> State:
        return (first[0] + second[0],)

    def finish(self, state: State, count: Value | None) -> State:
        (total,) = state
        if self.reduction.power == 2:
            return (convert(sqrt(total), self.reduction.result),)
        root = scaled_root(total.constant(1), total, total.constant(self.reduction.power))
        root = select((total > 0) & (total < math.inf), root, total)
        return (convert(root, self.reduction.result),)


class ScaledNorm(Reducer):
    """A norm of any p. The state is the largest magnitude and the sum of `(|x| / largest) ** p`."""

    def lift(self, cells: Value) -> State:
        magnitude = abs(convert(cells, F64))
        return magnitude, select(magnitude > 0, 1, magnitude)  # Zero and NaN stay as they are.

    def combine(self, first: State, second: State) -> State:
        first_leads = first[0] >= second[0]
        large, large_sum = (select(first_leads, a, b) for a, b in zip(first, second, strict=True))
        small, small_sum = (select(first_leads, b, a) for a, b in zip(first, second, strict=True))
        if self.reduction.power == 2:
            ratio = small / large
            weight = select(small.equals(large), 1, ratio * ratio)
        else:
            weight = ratio_to_the(self.number, small, large)
        return large, large_sum + small_sum * weight

    def finish(self, state: State, count: Value | None) -> State:
        largest, total = state
        if self.reduction.power == 2:
            return (convert(largest * sqrt(total), self.reduction.result),)
        is_ordinary = (largest > 0) & (largest < math.inf)
        norm = select(is_ordinary, scaled_root(largest, total, self.number), largest)
        return (convert(select(unordered(total, total), total, norm), self.reduction.result),)
