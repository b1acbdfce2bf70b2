"""Maxima and minima."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from lanewise._core.dtypes import F64, I16, DType, integer
from lanewise._core.reduction import Reduction, extremes_keep_nan
from lanewise._ir import Value, Variable, convert, maximum, minimum, select, unordered
from lanewise._ir.arithmetic import exact_extremum
from lanewise._math.quantized import Scales, requantize
from lanewise._math.reducers.base import Inspect, Reducer, State


class Extreme(Reducer):
    """Integers, and floats that mind NaN at every step."""

    is_associative = True

    def identity(self) -> State:
        (part,) = self.parts
        worst = part.lowest if self.reduction.kind == "max" else part.highest
        omits = part.is_float and self.reduction.nans == "omit"
        return (self.builder.constant(math.nan if omits else worst, part, self.lanes),)

    def padding(self) -> Value:
        return self._value(self.identity()[0])

    def lift(self, cells: Value) -> State:
        return (cells,)

    def combine(self, first: State, second: State) -> State:
        (a,), (b,) = first, second
        nans = self.reduction.nans
        if not a.dtype.is_float or nans == "screen":
            return ((maximum if self.reduction.kind == "max" else minimum)(a, b),)
        return (exact_extremum(self.reduction.kind, a, b, omits_nan=nans == "omit"),)

    def finish(self, state: State, count: Value | None) -> State:
        return (self._requantized(self._value(state[0])),)

    def _value(self, key: Value) -> Value:
        return key

    def _requantized(self, value: Value) -> Value:
        if not self.reduction.quantized:
            return value
        return requantize(convert(value, F64), self.scales, "half_even", value.dtype)


class ScreenedExtreme(Extreme):
    """Floats at one instruction a step, on the bet that none is NaN."""

    def __init__(self, reduction: Reduction, number: Value, scales: Scales, lanes: int) -> None:
        super().__init__(reduction, number, scales, lanes)
        flags = integer(reduction.source.bits, signed=True)
        self._seen = Variable(self.builder.constant(0, flags, lanes))
        self.shows_nan = extremes_keep_nan(self.builder.target)

    @contextmanager
    def inspection(self) -> Iterator[Inspect]:
        # A sum carries any NaN, and runs on ports that the maxima leave idle. Infinities of
        # both signs raise a false alarm, which costs only time.
        sums: list[Value] = []

        def inspect(cells: Value) -> Value:
            sums.append(cells if len(sums) < 2 else sums.pop(0) + cells)
            return cells

        yield inspect
        if sums:
            seen = self._seen.value
            self._seen.value = seen | select(unordered(sums[0], sums[-1]), seen.constant(-1), 0)

    def alarm(self) -> Value:
        return (self._seen.value < 0).any()


class HalfExtreme(Extreme):
    """16-bit floats, compared as integers that have the same order."""

    @property
    def parts(self) -> tuple[DType, ...]:
        return (I16,)

    @property
    def _rotation(self) -> int:
        """NaNs lie at both ends of the order. This wraps them round to one: to win, or to lose."""
        nans_at_each_end = (1 << self.reduction.source.mantissa_bits) - 1
        to_the_top = (self.reduction.kind == "max") == (self.reduction.nans == "propagate")
        return -nans_at_each_end if to_the_top else nans_at_each_end

    def lift(self, cells: Value) -> State:
        return (flip_negatives(cells.view(I16)) + self._rotation,)

    def _value(self, key: Value) -> Value:
        return flip_negatives(key - self._rotation).view(self.reduction.source)


def flip_negatives(bits: Value) -> Value:
    """Turns sign-magnitude order into two's complement order, and back."""
    return bits ^ (bits >> bits.dtype.bits - 1) & bits.dtype.highest
