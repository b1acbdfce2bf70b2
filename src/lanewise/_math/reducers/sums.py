"""Sums and averages."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from lanewise._core.dtypes import BF16, F32, F64, I16, I32, I64, DType
from lanewise._ir import (
    Value,
    add_on_multiplier,
    convert,
    join,
    saturate,
    select,
    small_int_to_float,
    split,
    subtract_on_multiplier,
    unordered,
)
from lanewise._ir.convert import narrow_together, widen_apart
from lanewise._ir.shuffle import unzip
from lanewise._math.division import LIMB, divide_limbs, divide_words, round_to_whole
from lanewise._math.quantized import requantize
from lanewise._math.reducers.base import Reducer, State, pairwise


class _Sum(Reducer):
    def _divisor(self, count: Value | None) -> Value | int:
        divisor = self.reduction.divisor
        if divisor is None or isinstance(divisor, int):
            return divisor or 1
        if divisor == "given":
            return convert(self.number, self.count_type)
        assert count is not None
        return count


class FloatSum(_Sum):
    """The state is the sum; then its rounding error, if compensated; then a count, if omitting."""

    def padding(self) -> Value:
        return self._cell_with_bits(-1 if self.reduction.nans == "omit" else 0)

    def lift(self, cells: Value) -> State:
        return self._lift_group([cells])

    def fold(self, cells: Sequence[Value]) -> State:
        step = self.reduction.pre_add
        groups = [cells[start : start + step] for start in range(0, len(cells), step)]
        return self.merge([self._lift_group(group) for group in groups])

    def _term(self, cells: Value) -> Value:
        wide = F64 in (self.reduction.source, self.reduction.result)
        return convert(cells, F64 if wide else F32)

    def _lift_group(self, cells: Sequence[Value]) -> State:
        def total(terms: Sequence[Value]) -> Value:
            return convert(pairwise(terms, operator.add), self.reduction.accumulator)

        terms, present = [self._term(vector) for vector in cells], []
        if self.reduction.nans == "omit":
            present = [total([select(unordered(t, t), t.constant(0), 1) for t in terms])]
            terms = [select(unordered(term, term), 0, term) for term in terms]
        value = total(terms)
        # Adding -0.0 changes nothing, so LLVM drops it.
        error = [value.constant(-0.0)] if self.reduction.two_words else []
        return (value, *error, *present)

    def combine(self, first: State, second: State) -> State:
        source, accumulator = self.reduction.source, self.reduction.accumulator
        converts = source.bits < accumulator.bits and source != BF16  # Which is only shifted.
        add = add_on_multiplier if converts and self.reduction.pre_add == 1 else operator.add
        total, *rest = map(add, first, second)
        if self.reduction.two_words:
            from_second = total - first[0]  # Knuth's two-sum.
            lost = map(
                subtract_on_multiplier, (first[0], second[0]), (total - from_second, from_second)
            )
            rest[0] += add_on_multiplier(*lost)
        return (total, *rest)

    def finish(self, state: State, count: Value | None) -> State:
        divisor = self._divisor(state[-1] if self.reduction.divisor == "present" else count)
        # A reciprocal would not give back a constant window's value, unless narrowing hides it.
        narrows = self.reduction.result.bits < self.reduction.accumulator.bits
        total = state[0] * (1.0 / divisor) if narrows else state[0] / divisor
        if self.reduction.two_words:
            total = select(abs(total) < math.inf, total + state[1] / divisor, total)
        if self.reduction.nans == "omit":
            total = select(state[-1].equals(0), math.nan, total)
        return (self._narrow(total),)

    def _narrow(self, total: Value) -> Value:
        return convert(total, self.reduction.result)


class UnzippedSum(FloatSum):
    """Of bfloat16. A state has the even lanes and then the odd, which needs no shuffle."""

    def _term(self, cells: Value) -> Value:
        return join(widen_apart(cells))

    def _divisor(self, count: Value | None) -> Value | int:
        if count is not None and count.lanes > 1:
            count = join(unzip(split(count, count.lanes // 2)))
        return super()._divisor(count)

    def _narrow(self, total: Value) -> Value:
        return narrow_together(*split(total, total.lanes // 2))


class IntegerSum(_Sum):
    """Exact. Sums that could outgrow 64 bits are kept as their high and low 32-bit limbs."""

    is_associative = True

    @property
    def parts(self) -> tuple[DType, ...]:
        return (I64, I64) if self.reduction.two_words else (self.reduction.accumulator,)

    def lift(self, cells: Value) -> State:
        wide = convert(cells, self.reduction.accumulator)
        return _limbs(wide) if self.reduction.two_words else (wide,)

    def combine(self, first: State, second: State) -> State:
        return tuple(a + b for a, b in zip(first, second, strict=True))

    def finish(self, state: State, count: Value | None) -> State:
        result, rounding = self.reduction.result, self.reduction.rounding
        divisor = self._divisor(count)
        if self.reduction.quotient is not None:
            quotient = self._as_float(state) / divisor
            if result.is_float:
                return (convert(quotient, result),)
            return (self._narrow(round_to_whole(quotient, rounding)),)
        if self.reduction.divisor is None:
            return (convert(state[0], result),)
        if isinstance(divisor, int) and not self.reduction.two_words:
            return (self._narrow(divide_words(state[0], divisor, rounding)),)
        high, low = state if self.reduction.two_words else _limbs(state[0])
        whole = (
            self.builder.constant(divisor) if isinstance(divisor, int) else convert(divisor, I64)
        )
        return (divide_limbs(high, low, whole, rounding, result),)

    def _as_float(self, state: State) -> Value:
        if self.reduction.two_words:
            high, low = state
            return convert(high + (low >> 32), F64) * 2.0**32 + small_int_to_float(low & LIMB)
        total = state[0]
        if total.dtype.bits == 32 and self.count_type == F32:
            total = total.view(I32)  # It is small, and x86 converts only signed lanes.
        return convert(total, self.count_type)

    def _narrow(self, mean: Value) -> Value:
        source, result = self.reduction.source, self.reduction.result
        if self.reduction.divisor == "given":
            return saturate(mean, result)
        # A mean lies between cells, so the source type holds it.
        return saturate(convert(mean, source), result)


class QuantizedSum(IntegerSum):
    """Sums each cell's distance from the zero point, which is what padding stands for."""

    def padding(self) -> Value:
        return convert(self.scales.zero, self.reduction.source).splat(self.lanes)

    def lift(self, cells: Value) -> State:
        accumulator = self.reduction.accumulator
        return (convert(cells, accumulator) - convert(self.scales.zero, accumulator),)

    def finish(self, state: State, count: Value | None) -> State:
        if self.reduction.quantized == "shifted":
            return super().finish(state, count)
        divisor = self._divisor(count)
        mean = (self._as_float(state) + self.scales.zero * divisor) / divisor
        return (requantize(mean, self.scales, self.reduction.rounding, self.reduction.result),)

    def _narrow(self, mean: Value) -> Value:
        return saturate(
            convert(mean, I16) + convert(self.scales.out_zero, I16), self.reduction.result
        )


def _limbs(value: Value) -> tuple[Value, Value]:
    return (value >> 32).view(I64), (value & LIMB).view(I64)
