"""Small steps that the formulas share: polynomials, signs, clamps and exponent fields."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._core.dtypes import F32, integer
from lanewise._ir import Operand, Value, in_step, multiply_add, select

HUGE = 2.0**60  # Its square is finite, and adding 1 changes neither.


def by_type(x: Value, single: float, double: float) -> float:
    return single if x.dtype == F32 else double


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = in_step(multiply_add(total, x, coefficient))
    return total


def bits_of(x: Value) -> Value:
    return x.view(integer(x.dtype.bits, signed=False))


def sign_of(x: Value) -> Value:
    return bits_of(x) & 1 << x.dtype.bits - 1


def flip(x: Value, sign: Value) -> Value:
    """Toggles the given bits, so that a sign bit negates."""
    return (bits_of(x) ^ sign).view(x.dtype)


def at_most(x: Value, limit: Operand) -> Value:
    """Keeps NaN, and is still one instruction on x86."""
    return select(x > limit, limit, x)


def at_least(x: Value, limit: Operand) -> Value:
    return select(x < limit, limit, x)


def shifter(x: Value) -> float:
    """Adding it rounds to a whole number, which then lies in the low bits of the sum."""
    return 1.5 * 2.0**x.dtype.mantissa_bits


def exponent_bias(x: Value) -> int:
    return 127 if x.dtype == F32 else 1023


def power_of_two(shifted: Value) -> Value:
    """The float whose exponent field is the whole number that was added to `shifter`."""
    return (bits_of(shifted) << shifted.dtype.mantissa_bits).view(shifted.dtype)


def mirror(power: Value, product_exponent: int) -> Value:
    """`2 ** product_exponent / power`, for a power of two. Otherwise up to 12.5% too large."""
    total = 2 * exponent_bias(power) + product_exponent << power.dtype.mantissa_bits
    return (total - bits_of(power)).view(power.dtype)
