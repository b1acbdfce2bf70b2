"""Small steps that the formulas share: polynomials, signs, clamps and exponent fields."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._core.dtypes import F32, F64, I32, integer
from lanewise._ir import Operand, Value, convert, in_step, multiply_add, select, unordered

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


def clamp(x: Value, limit: Value | float) -> Value:
    return at_least(at_most(x, limit), -limit)


def as_value(parameter: Value | str, x: Value) -> Value:
    """A parameter that was baked in becomes a constant, which LLVM folds."""
    return x.constant(float(parameter)) if isinstance(parameter, str) else parameter


def keep_nan(x: Value, result: Value) -> Value:
    if not x.dtype.is_float:
        return result
    # All ones is a NaN, so the comparison's own mask can be merged in.
    bits = bits_of(result)
    return (bits | select(unordered(x, x), ~bits.constant(0), 0)).view(x.dtype)


def is_inside(x: Value, low: float, high: float) -> Value:
    """Whether x is in a range of positive numbers, by one comparison."""
    first, last = map(x.dtype.bits_of, (low, high))
    return _bits_above(x, first) < last - first + 1 - (1 << x.dtype.bits - 1)


def is_outside(x: Value, low: float, high: float) -> Value:
    first, last = map(x.dtype.bits_of, (low, high))
    return _bits_above(x, first) > last - first - (1 << x.dtype.bits - 1)


def _bits_above(x: Value, first: int) -> Value:
    """Counted from the most negative integer, since AVX2 compares only signed ones."""
    signed = integer(x.dtype.bits, signed=True)
    return (x.view(signed) + ((1 << x.dtype.bits - 1) - first)).fenced()


def smallest_normal(x: Value) -> float:
    return 2.0 ** (1 - exponent_bias(x))


def largest(x: Value) -> float:
    return (2 - 2.0**-x.dtype.mantissa_bits) * 2.0 ** exponent_bias(x)


def signed_to_float(whole: Value, places: int) -> Value:
    """`whole >> places`, taken as signed, for a result below 2^11 in magnitude."""
    if whole.dtype.bits == 32:
        return convert(whole.view(I32) >> places, F32)
    # Most targets can neither shift nor convert signed 64-bit lanes.
    magic = whole.builder.constant(2.0**52, F64, whole.lanes)
    biased = (whole ^ 1 << 63) >> places | bits_of(magic)
    return biased.view(F64) - (2.0**52 + 2.0 ** (63 - places))


def shifter(x: Value) -> float:
    """Adding it rounds to a whole number, which then lies in the low bits of the sum."""
    return 1.5 * 2.0**x.dtype.mantissa_bits


def exponent_bias(x: Value) -> int:
    return 127 if x.dtype == F32 else 1023


def biased_shifter(x: Value) -> float:
    """As `shifter`, for a whole number n that `power_of_two` then turns into 2^n."""
    return shifter(x) + exponent_bias(x)


def power_of_two(shifted: Value) -> Value:
    """The float whose exponent field is the whole number that was added to `shifter`."""
    return (bits_of(shifted) << shifted.dtype.mantissa_bits).view(shifted.dtype)


def mirror(power: Value, product_exponent: int) -> Value:
    """`2 ** product_exponent / power`, for a power of two. Otherwise up to 12.5% too large."""
    total = 2 * exponent_bias(power) + product_exponent << power.dtype.mantissa_bits
    return (total - bits_of(power)).view(power.dtype)
