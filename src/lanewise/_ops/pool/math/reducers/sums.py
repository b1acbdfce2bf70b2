"""Sums and averages."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from lanewise._codegen.trees import pairwise
from lanewise._core.dtypes import BF16, F32, F64, I16, I32, I64, DType
from lanewise._ir import (
    Value,
    Variable,
    add_on_multiplier,
    convert,
    join,
    maximum,
    minimum,
    rint,
    saturate,
    select,
    small_int_to_float,
    split,
    subtract_on_multiplier,
    unordered,
)
from lanewise._ir.convert import narrow_together, widen_apart
from lanewise._ir.shuffle import unzip
from lanewise._ops.pool.math import division
from lanewise._ops.pool.math.division import LIMB
from lanewise._ops.pool.math.reducers.base import Numbers, Reducer, State
from lanewise._ops.pool.math.reducers.extremes import normalize_bool
from lanewise._ops.pool.reduction import AccumulatorSpec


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
        converts = source.bits < accumulator.bits and source != BF16  # bfloat16 widens by a shift.
        add = add_on_multiplier if converts and self.reduction.pre_add <= 2 else operator.add
        total, *rest = map(add, first, second)
        if self.reduction.two_words:
            from_second = total - first[0]  # Knuth's two-sum.
            taken = total - from_second, from_second
            lost = map(subtract_on_multiplier, (first[0], second[0]), taken)
            rest[0] += add_on_multiplier(*lost)
        return (total, *rest)

    def finish(self, state: State, count: Value | None) -> State:
        divisor = self._divisor(state[-1] if self.reduction.divisor == "present" else count)
        # Multiply by a reciprocal only if narrowing hides its error: a constant must average to
        # itself.
        narrows = self.reduction.result.bits < self.reduction.accumulator.bits
        total = state[0] * (1.0 / divisor) if narrows else state[0] / divisor
        if self.reduction.two_words:
            total = select(abs(total) < math.inf, total + state[1] / divisor, total)
        if self.reduction.nans == "omit":
            total = select(state[-1].equals(0), math.nan, total)
        return (self._narrow(total),)

    def _narrow(self, total: Value) -> Value:
        return convert(total, self.reduction.result)


class PairedSum(FloatSum):
    """Adds float32 cells in pairs before it widens them, which halves the conversions.

    A pair may overflow though the mean does not. The usual kernel only reports a total that is not
    finite. Its retry widens such pairs first, and gives all other results the same bits.
    """

    def __init__(self, reduction: AccumulatorSpec, numbers: Numbers, lanes: int) -> None:
        super().__init__(reduction, numbers, lanes)
        self._assumes_finite = reduction.nans == "assume_none"
        self._has_failed = Variable(self.builder.constant(0).differs(0))

    def _lift_group(self, cells: Sequence[Value]) -> State:
        (total,) = super()._lift_group(cells)
        if self._assumes_finite or len(cells) == 1:
            return (total,)
        return (
            select(abs(total) < math.inf, total, convert(cells[0], F64) + convert(cells[1], F64)),
        )

    def check_total(self, state: State) -> None:
        self._has_failed.value |= (~(abs(state[0]) < math.inf)).any()

    def finish(self, state: State, count: Value | None) -> State:
        self.check_total(state)
        return super().finish(state, count)

    def saw_nan(self) -> Value | None:
        return self._has_failed.value if self._assumes_finite else None


class UnzippedSum(FloatSum):
    """A sum of bfloat16 whose state has the even lanes, then the odd, to widen with no shuffle."""

    def _term(self, cells: Value) -> Value:
        return join(widen_apart(cells))

    def _divisor(self, count: Value | None) -> Value | int:
        if count is not None and count.lanes > 1:
            count = join(unzip(split(count, count.lanes // 2)))
        return super()._divisor(count)

    def _narrow(self, total: Value) -> Value:
        return narrow_together(*split(total, total.lanes // 2))


class IntegerSum(_Sum):
    """An exact sum. One that could outgrow 64 bits is kept as high and low 32-bit limbs."""

    is_associative = True

    @property
    def parts(self) -> tuple[DType, ...]:
        return (I64, I64) if self.reduction.two_words else (self.reduction.accumulator,)

    def lift(self, cells: Value) -> State:
        wide = convert(normalize_bool(cells), self.reduction.accumulator)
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
            return (self._narrow(division.round_to_whole(quotient, rounding)),)
        if self.reduction.divisor is None:
            return (convert(state[0], result),)
        if isinstance(divisor, int) and not self.reduction.two_words:
            return (self._narrow(division.divide_words(state[0], divisor, rounding)),)
        high, low = state if self.reduction.two_words else _limbs(state[0])
        whole = (
            self.builder.constant(divisor) if isinstance(divisor, int) else convert(divisor, I64)
        )
        return (division.divide_limbs(high, low, whole, rounding, result),)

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
        divisor, total, scales = self._divisor(count), self._as_float(state), self.scales
        if self.reduction.quantized == "rescaled" or self.builder.target.device != "cpu":
            return (self._by_formula(total, divisor),)
        # Four roundings put it less than 2^-13 off, so only near a tie can it round otherwise.
        estimate = total * (convert(scales.scale / scales.out_scale, F32) / divisor)
        estimate = maximum(minimum(estimate, 512.0), -512.0)
        nearest = rint(estimate)
        result = Variable(self._narrow(convert(nearest, I32)))
        with self.builder.when((abs(estimate - nearest) > 0.5 - 2.0**-12).any(), rarely=True):
            result.value = self._by_formula(total, divisor)
        return (result.value,)

    def _by_formula(self, total: Value, divisor: Value | int) -> Value:
        divisor = divisor if isinstance(divisor, int) else convert(divisor, F64)
        mean = (convert(total, F64) + self.scales.zero * divisor) / divisor
        return division.requantize(
            mean, self.scales, self.reduction.rounding, self.reduction.result
        )

    def _narrow(self, mean: Value) -> Value:
        shifted = convert(mean, I16) + convert(self.scales.out_zero, I16)
        return saturate(shifted, self.reduction.result)


def _limbs(value: Value) -> tuple[Value, Value]:
    return (value >> 32).view(I64), (value & LIMB).view(I64)
