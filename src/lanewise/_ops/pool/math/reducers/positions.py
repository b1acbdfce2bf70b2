"""Maxima and minima that also say where they are."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._codegen.trees import pairwise
from lanewise._core.dtypes import F32, F64, DType, integer
from lanewise._ir import Value, blend, convert, minimum, select, unordered
from lanewise._ops.pool.math.reducers.base import State
from lanewise._ops.pool.math.reducers.extremes import (
    Extreme,
    NoNanExtreme,
    flip_negatives,
    normalize_bool,
)


class Located(Value):
    """Cells, with the index of each, and perhaps a mask of the lanes that count."""

    def __init__(self, cells: Value, positions: Value, inside: Value | None = None) -> None:
        super().__init__(cells.builder, cells.handle, cells.dtype, cells.lanes)
        self.positions, self.inside = positions, inside


class ArgExtreme(Extreme):
    """An extreme and its index. The state is a key and a position; the least position wins a tie.

    Floats become integer keys, with one key for all NaNs. A NaN's position is complemented, so that
    the last one wins.
    """

    @property
    def parts(self) -> tuple[DType, ...]:
        accumulator = self.reduction.accumulator
        return accumulator, integer(accumulator.bits, signed=False)

    def identity(self) -> State:
        key, position = self.parts
        worst = key.lowest if self.reduction.kind == "max" else key.highest
        constant = self.builder.constant
        return constant(worst, key, self.lanes), constant(-1, position, self.lanes)

    def masked(self, inside: Value, cells: Value) -> Value:
        assert isinstance(cells, Located)
        flags = integer(self.parts[0].bits, signed=True)
        return Located(cells, cells.positions, convert(inside, flags))

    def lift(self, cells: Value) -> State:
        assert isinstance(cells, Located)
        key_type = self.parts[0]
        if self._has_keys:
            value = convert(cells, self._float_type) + 0.0  # Adding 0 turns -0 into 0.
            is_nan, key = unordered(value, value), flip_negatives(value.view(key_type))
            state = select(is_nan, self._nan_key, key), self._complement(is_nan, cells.positions)
        else:
            state = convert(normalize_bool(cells), key_type), cells.positions
        if cells.inside is None:
            return state
        return tuple(
            blend(cells.inside, *pair) for pair in zip(state, self.identity(), strict=True)
        )

    def combine(self, first: State, second: State) -> State:
        return self.merge([first, second])

    def fold_in_order(self, cells: Sequence[Value]) -> State:
        if self._has_keys:
            return self.fold(cells)

        def later_if_better(first: State, second: State) -> State:
            (a, at_a), (b, at_b) = first, second
            is_max = self.reduction.kind == "max"
            best = self._better(a, b.fenced())
            return best, select(b > a if is_max else b < a, at_b, at_a)

        return pairwise([self.lift(vector) for vector in cells], later_if_better)

    def merge(self, states: Sequence[State]) -> State:
        if len(states) == 1:
            return states[0]
        best = pairwise([key for key, _ in states], self._better)
        # Losers are set to all ones, which is no index.
        candidates = [
            position | select(key.equals(best), 0, position.constant(-1)).fenced()
            for key, position in states
        ]
        return best, pairwise(candidates, minimum)

    def finish(self, state: State, count: Value | None) -> State:
        """Return the value and its index. `count`, if given, is added to the index."""
        (value, position), index_type = state, self.reduction.index_type
        assert index_type is not None
        if self._has_keys:
            position = self._complement(value.equals(self._nan_key), position)
            value = flip_negatives(value).view(self._float_type)
        if count is not None:
            position += convert(count, position.dtype)
        value = self._requantized(convert(value, self.reduction.result))
        return value, convert(position, index_type)

    @property
    def _has_keys(self) -> bool:
        return self.reduction.source.is_float and not self.parts[0].is_float

    @property
    def _float_type(self) -> DType:
        return F32 if self.parts[0].bits == 32 else F64

    @property
    def _nan_key(self) -> float:
        is_highest = (self.reduction.kind == "max") == (self.reduction.nans == "propagate")
        return self.parts[0].highest if is_highest else self.parts[0].lowest

    def _complement(self, lanes: Value, position: Value) -> Value:
        return select(lanes, position ^ self.parts[0].highest, position)


class NoNanArgExtreme(ArgExtreme, NoNanExtreme):
    """An extreme and its index, comparing floats directly. It assumes no NaN."""
