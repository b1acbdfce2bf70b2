"""Multiplying and adding in one step, and what stands in for it on a CPU without FMA."""

from __future__ import annotations

from lanewise._core.dtypes import F32, F64, I64
from lanewise._ir.arithmetic import select
from lanewise._ir.convert import convert
from lanewise._ir.values import Operand, Value, matched


def multiply_add(first: Value, second: Operand, addend: Operand) -> Value:
    """`first * second + addend`, where rounding the product too would do little harm."""
    return fma(first, second, addend) if first.builder.target.has_fma else first * second + addend


def fma(first: Value, second: Operand, addend: Operand) -> Value:
    """`first * second + addend` with an exact product. Without FMA it is slow, and nearly exact."""
    second, addend = matched(first, second)[1], matched(first, addend)[1]
    if first.builder.target.has_fma:
        return first.intrinsic("llvm.fma", second, addend)
    if first.dtype == F32:
        return convert(convert(first, F64) * convert(second, F64) + convert(addend, F64), F32)
    product = first * second
    (a, a_rest), (b, b_rest) = _halves(first), _halves(second)
    product_error = a * b - product + a * b_rest + a_rest * b + a_rest * b_rest
    total = product + addend
    taken = total - product
    error = (product - (total - taken)) + (addend - taken) + product_error
    # An infinity makes the error NaN, and adding a zero could change the sign of another.
    return select(error.differs(0), total + error, total)


def _halves(value: Value) -> tuple[Value, Value]:
    """Two parts of 26 bits. Rounding the bits as an integer cannot overflow as scaling would."""
    high = (value.view(I64) + (1 << 26) & -(1 << 27)).view(F64)
    return high, value - high
