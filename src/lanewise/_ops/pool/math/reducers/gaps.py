"""Reducers that leave missing cells out, and give a gap where too few are left."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager

from lanewise._codegen.trees import pairwise
from lanewise._core.dtypes import F32, I32, DType, integer
from lanewise._ir import (
    Value,
    convert,
    maximum,
    minimum,
    multiply_add,
    select,
    small_int_to_float,
    unordered,
)
from lanewise._ops.pool.math.reducers.base import NanCheck, Numbers, Reducer, State
from lanewise._ops.pool.math.reducers.extremes import Extreme, NoNanExtreme, normalize_bool
from lanewise._ops.pool.math.reducers.positions import Located
from lanewise._ops.pool.reduction import AccumulatorSpec, GapParameters, Missing


class Masked(Value):
    """Cells, with a mask of the lanes that are not padding."""

    def __init__(self, cells: Value, inside: Value) -> None:
        super().__init__(cells.builder, cells.handle, cells.dtype, cells.lanes)
        self.inside = inside


class Omitting(Reducer):
    """What reducers with `Missing` cells share."""

    @property
    def missing(self) -> Missing:
        assert self.reduction.missing
        return self.reduction.missing

    @property
    def gaps(self) -> GapParameters:
        assert self.numbers.gaps
        return self.numbers.gaps

    def padding(self) -> Value:
        assert self.reduction.has_padding_cell
        return self._nodata(self.lanes) if self.missing.nodata else self._cell_with_bits(-1)

    def masked(self, inside: Value, cells: Value) -> Value:
        if isinstance(cells, Located):
            return Located(cells, cells.positions, inside)
        return Masked(cells, inside)

    def is_present(self, cells: Value) -> Value | None:
        """The lanes that count, or None if all do."""
        tests = []
        if isinstance(cells, Masked | Located) and cells.inside is not None:
            tests.append(cells.inside < 0)
        wide = F32 if cells.dtype.is_float and cells.dtype.bits == 16 else cells.dtype
        value = convert(normalize_bool(cells), wide)
        if self.missing.nodata:
            tests.append(~value.equals(convert(self._nodata(1), wide)))
        if self.missing.nan:
            tests.append(~unordered(value, value))
        return pairwise(tests, operator.and_) if tests else None

    def _nodata(self, lanes: int) -> Value:
        return self._from_bits(self.gaps.nodata, self.reduction.source, lanes)

    def _or_gap(self, is_gap: Value, result: Value) -> Value:
        return select(is_gap, self._from_bits(self.gaps.gap, result.dtype, result.lanes), result)

    @staticmethod
    def _from_bits(bits: Value, dtype: DType, lanes: int) -> Value:
        return convert(bits, integer(dtype.bits, signed=True)).splat(lanes).view(dtype)


class Counted(Omitting):
    """Any other reducer, whose state is followed by a count of the cells that are present."""

    def __init__(self, reduction: AccumulatorSpec, inner: Reducer) -> None:
        super().__init__(reduction, inner.numbers, inner.lanes)
        self.inner, self.is_associative = inner, inner.is_associative
        self._add = operator.add if self.missing.tracked_by == "count" else operator.or_

    @property
    def parts(self) -> tuple[DType, ...]:
        return *self.inner.parts, integer(self.inner.parts[0].bits, signed=False)

    def identity(self) -> State:
        return *self.inner.identity(), self.builder.constant(0, self.parts[-1], self.lanes)

    def terms(self, cells: Value) -> tuple[Value, Value]:
        """The cells with the missing ones made neutral, and 1 for each that is present."""
        flags = integer(cells.dtype.bits, signed=True)
        one = self.builder.constant(1, flags, cells.lanes)
        if (is_present := self.is_present(cells)) is None:
            return cells, one
        inside = select(is_present, -one, 0)
        return self.inner.masked(inside, cells), inside & one

    def lift(self, cells: Value) -> State:
        return self.fold([cells])

    def fold(self, cells: Sequence[Value]) -> State:
        terms, ones = zip(*map(self.terms, cells), strict=True)
        if len(cells) > ones[0].dtype.highest:  # Otherwise count first, and widen once.
            ones = tuple(convert(one, self.parts[-1]) for one in ones)
        return *self.inner.fold(terms), convert(pairwise(ones, self._add), self.parts[-1])

    def combine(self, first: State, second: State) -> State:
        return self.merge([first, second])

    def merge(self, states: Sequence[State]) -> State:
        count = pairwise([state[-1] for state in states], self._add)
        return *self.inner.merge([state[:-1] for state in states]), count

    def finish(self, state: State, count: Value | None) -> State:
        present = state[-1]
        if self.reduction.divisor == "present":
            count = self._as_divisor(present)
        value, *index = self.inner.finish(state[:-1], count)
        if self.missing.tracked_by == "flag":
            is_gap = present.equals(0)
        else:
            least = minimum(maximum(self.gaps.min_count, 1), min(present.dtype.highest, 1 << 62))
            is_gap = present < convert(least, present.dtype)
        return self._or_gap(is_gap, value), *(select(is_gap, -1, each) for each in index)

    def _as_divisor(self, present: Value) -> Value:
        if not self.reduction.source.is_float:  # Integer division by zero traps.
            present = maximum(present, 1)
        if present.dtype.bits == 64:
            return convert(small_int_to_float(present), self.count_type)
        return convert(convert(present, I32), self.count_type)

    def nan_check(self) -> AbstractContextManager[NanCheck]:  # type: ignore[override]
        return self.inner.nan_check()

    def saw_nan(self) -> Value | None:
        return self.inner.saw_nan()


class KeyedExtreme(Omitting, Extreme):
    """An extreme of integers with no count: `nodata` takes the worst key.

    The values that were worse than it move up by one, to make room.
    """

    def lift(self, cells: Value) -> State:
        is_present, nodata = self.is_present(cells), self._nodata(1)
        assert is_present is not None
        is_worse = cells < nodata if self.reduction.kind == "max" else cells > nodata
        return (select(is_present, self._moved(cells, is_worse, 1), self.worst),)

    def finish(self, state: State, count: Value | None) -> State:
        (key,), nodata = state, self._nodata(1)
        was_moved = key <= nodata if self.reduction.kind == "max" else key >= nodata
        (value,) = super().finish((self._moved(key, was_moved, -1),), count)
        return (self._or_gap(key.equals(self.worst), value),)

    def _moved(self, value: Value, lanes: Value, towards_best: int) -> Value:
        step = towards_best if self.reduction.kind == "max" else -towards_best
        return value + select(lanes, value.constant(step), 0)


class FiniteExtreme(Omitting, NoNanExtreme):
    """An extreme of floats with no count: `nodata` becomes the worst infinity.

    It assumes that all cells are finite, and reports if it saw one that is not.
    """

    def __init__(self, reduction: AccumulatorSpec, numbers: Numbers, lanes: int) -> None:
        super().__init__(reduction, numbers, lanes)
        self.keeps_nan = False

    def lift(self, cells: Value) -> State:
        is_present = self.is_present(cells)
        assert is_present is not None
        return (select(is_present, cells, self.worst),)

    def finish(self, state: State, count: Value | None) -> State:
        return (self._or_gap(state[0].equals(self.worst), state[0]),)

    def _checked(self, cells: Value, total: Value | None) -> Value:
        return cells * 0.0 if total is None else multiply_add(cells, 0.0, total)
