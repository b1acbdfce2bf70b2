"""Maxima and minima."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from lanewise._core.dtypes import BOOL, F64, I16, DType, integer
from lanewise._ir import Value, Variable, convert, maximum, minimum, select, unordered
from lanewise._ir.arithmetic import exact_extremum
from lanewise._ops.pool.math.division import requantize
from lanewise._ops.pool.math.reducers.base import NanCheck, Numbers, Reducer, State
from lanewise._ops.pool.reduction import AccumulatorSpec


class Extreme(Reducer):
    """The maximum or minimum of integers, or of floats with NaN handled at every step."""

    is_associative = True

    @property
    def worst(self) -> float:
        return self.parts[0].lowest if self.reduction.kind == "max" else self.parts[0].highest

    def identity(self) -> State:
        (part,) = self.parts
        omits = part.is_float and self.reduction.nans == "omit"
        return (self.builder.constant(math.nan if omits else self.worst, part, self.lanes),)

    def padding(self) -> Value:
        return self._value(self.identity()[0])

    def lift(self, cells: Value) -> State:
        return (convert(cells, self.parts[0]),)

    def combine(self, first: State, second: State) -> State:
        (a,), (b,) = first, second
        nans = self.reduction.nans
        if not a.dtype.is_float or nans == "assume_none":
            return (self._better(a, b),)
        return (exact_extremum(self.reduction.kind, a, b, omits_nan=nans == "omit"),)

    def finish(self, state: State, count: Value | None) -> State:
        return (self._requantized(normalize_bool(self._value(state[0]))),)

    def _better(self, first: Value, second: Value) -> Value:
        return (maximum if self.reduction.kind == "max" else minimum)(first, second)

    def _value(self, key: Value) -> Value:
        return convert(key, self.reduction.source)

    def _requantized(self, value: Value) -> Value:
        if not self.reduction.quantized:
            return value
        return requantize(convert(value, F64), self.scales, "half_even", value.dtype)


class NoNanExtreme(Extreme):
    """A float extreme at one instruction a step. It assumes no NaN, and reports if it saw one."""

    def __init__(self, reduction: AccumulatorSpec, numbers: Numbers, lanes: int) -> None:
        super().__init__(reduction, numbers, lanes)
        flags = integer(reduction.source.bits, signed=True)
        self._seen = Variable(self.builder.constant(0, flags, lanes))
        self.keeps_nan = self.builder.target.max_keeps_nan

    @contextmanager
    def nan_check(self) -> Iterator[NanCheck]:
        # Detect NaN by adding the cells, on ports that the maxima leave idle. Infinities of both
        # signs give a false positive, which only costs a retry.
        sums: list[Value] = []

        def check(cells: Value) -> Value:
            sums.append(self._checked(cells, sums.pop(0) if len(sums) > 1 else None))
            return cells

        yield check
        if sums:
            seen = self._seen.value
            self._seen.value = seen | select(unordered(sums[0], sums[-1]), seen.constant(-1), 0)

    def _checked(self, cells: Value, total: Value | None) -> Value:
        return cells if total is None else total + cells

    def saw_nan(self) -> Value:
        return (self._seen.value < 0).any()


class HalfExtreme(Extreme):
    """16-bit floats, compared as integers that have the same order."""

    @property
    def parts(self) -> tuple[DType, ...]:
        return (I16,)

    @property
    def _rotation(self) -> int:
        """An offset that wraps the NaNs at both ends of the order to one end, to win or to lose."""
        nans_at_each_end = (1 << self.reduction.source.mantissa_bits) - 1
        to_the_top = (self.reduction.kind == "max") == (self.reduction.nans == "propagate")
        return -nans_at_each_end if to_the_top else nans_at_each_end

    def lift(self, cells: Value) -> State:
        return (flip_negatives(cells.view(I16)) + self._rotation,)

    def _value(self, key: Value) -> Value:
        return flip_negatives(key - self._rotation).view(self.reduction.source)


def normalize_bool(cells: Value) -> Value:
    """Make each true byte 1, since NumPy reads any nonzero byte as true. Other types pass."""
    return minimum(cells, 1) if cells.dtype == BOOL else cells


def flip_negatives(bits: Value) -> Value:
    """Turns sign-magnitude order into two's complement order, and back."""
    return bits ^ (bits >> bits.dtype.bits - 1) & bits.dtype.highest
