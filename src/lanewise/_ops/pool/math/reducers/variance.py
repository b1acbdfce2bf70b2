"""Variances and deviations. States only ever merge, so no cell outside a window affects it."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence

from lanewise._core.dtypes import F64
from lanewise._ir import Value, add_on_multiplier, convert, fma, maximum, multiply_add, select, sqrt
from lanewise._ops.pool.math.reducers.base import State
from lanewise._ops.pool.math.reducers.extremes import normalize_bool
from lanewise._ops.pool.math.reducers.gaps import Omitting


class _Variance(Omitting):
    """All parts of the state are float64. `finish` takes the last for the count."""

    @abstractmethod
    def _scatter(self, state: State) -> Value:
        """The count, times the sum of squared distances from the mean."""

    def _value_and_count(self, cells: Value) -> tuple[Value, Value]:
        value, is_present = convert(normalize_bool(cells), F64), self.is_present(cells)
        if is_present is None:
            return value, value.constant(1)
        return select(is_present, value, 0), select(is_present, value.constant(1), 0)

    def finish(self, state: State, count: Value | None) -> State:
        result, cells, scatter = self.reduction.result, state[-1], self._scatter(state)
        # Underflow can make it negative, which must give 0. Overflow can too, which must give NaN.
        scatter = select(scatter < 0, scatter - scatter, scatter)
        freedom = cells - convert(self.gaps.ddof, F64)
        divisor = select(freedom > 0, cells * freedom, math.nan)
        # A reciprocal is shared by windows of one count, and narrowing hides its error.
        value = scatter / divisor if result == F64 else scatter * (1.0 / divisor)
        value = convert(sqrt(value) if self.reduction.kind == "std" else value, result)
        return (self._or_gap(cells < convert(self.gaps.min_count, F64), value),)


class ExactVariance(_Variance):
    """Of small integers, whose sum and sum of squares are exact."""

    is_associative = True

    def lift(self, cells: Value) -> State:
        value, count = self._value_and_count(cells)
        return value, value * value, count

    def combine(self, first: State, second: State) -> State:
        return tuple(a + b for a, b in zip(first, second, strict=True))

    def _scatter(self, state: State) -> Value:
        total, squares, count = state
        square = total * total
        return fma(count, squares, -square) - fma(total, total, -square)


class ShiftedVariance(_Variance):
    """The state is one of the cells, and the sums of the distances from it and of their squares.

    No cell is more than `sqrt(count)` deviations from the mean, which bounds the cancellation.
    """

    def lift(self, cells: Value) -> State:
        value, count = self._value_and_count(cells)
        nothing = value.constant(-0.0)  # Adding it changes nothing, so LLVM drops the additions.
        return value, nothing, nothing, count

    def fold(self, cells: Sequence[Value]) -> State:
        """One cell at a time, since that takes half the instructions of merging two states."""
        states = (ShiftedVariance.lift(self, vector) for vector in cells)
        return functools.reduce(functools.partial(ShiftedVariance.combine, self), states)

    def combine(self, first: State, second: State) -> State:
        (_, total, squares, count), (other, their_total, their_squares, their_count) = first, second
        origin = _origin(first, second)
        shift = other - origin
        moved = multiply_add(their_count, shift, their_total)
        squares = multiply_add(shift, moved + their_total, squares + their_squares)
        return origin, total + moved, squares, count + their_count

    def _scatter(self, state: State) -> Value:
        origin, total, squares, count = state
        # Multiplying the origin by 0 gives NaN if the only cell is not finite.
        return multiply_add(origin, 0.0, multiply_add(count, squares, -(total * total)))


class MergedVariance(ShiftedVariance):
    """Chan's merge, which costs a division but cancels nothing, for windows of any size.

    The state is one of the cells, the mean's distance from it, and the squared deviations' sum.
    """

    def fold(self, cells: Sequence[Value]) -> State:
        if len(cells) == 1:
            return self.lift(cells[0])
        origin, total, squares, count = super().fold(cells)
        mean = total * (1.0 / maximum(count, 1))
        return origin, mean, multiply_add(-total, mean, squares), count

    def combine(self, first: State, second: State) -> State:
        (_, mean, squares, count), (other, their_mean, their_squares, their_count) = first, second
        origin, both = _origin(first, second), count + their_count
        distance = other - origin + their_mean - mean
        step = distance * (their_count / maximum(both, 1))
        squares = multiply_add(step * count, distance, squares + their_squares)
        return origin, mean + step, squares, both

    def _scatter(self, state: State) -> Value:
        origin, _, squares, count = state
        return multiply_add(origin, 0.0, count * squares)


class AnchoredVariance(_Variance):
    """For a kernel that knows a cell which many windows hold, and counts their cells itself.

    The state is the sums of the distances from that anchor and of their squares. States just add.
    """

    def lift(self, cells: Value) -> State:
        """The cells must already be distances from the anchor."""
        return cells, cells * cells

    def anchor(self, cells: Value) -> Value:
        return convert(normalize_bool(cells), F64)

    def distance(self, anchor: Value, cells: Value) -> Value:
        distance, is_present = self.anchor(cells) - anchor, self.is_present(cells)
        return distance if is_present is None else select(is_present, distance, 0)

    def moved(self, state: State, count: Value, shift: Value) -> State:
        """The state of `count` cells, from an anchor that is `shift` lower."""
        total, squares = state
        moved = multiply_add(shift, count, total)
        return moved, multiply_add(shift, moved + total, squares)

    def combine(self, first: State, second: State) -> State:
        return first[0] + second[0], add_on_multiplier(first[1], second[1])

    def finish(self, state: State, count: Value | None) -> State:
        assert count is not None
        return super().finish((*state, count.splat(state[0].lanes)), None)

    def _scatter(self, state: State) -> Value:
        total, squares, count = state
        return multiply_add(count, squares, -(total * total))


def _origin(first: State, second: State) -> Value:
    return select(first[-1] > 0, first[0], second[0])
