"""Integer division and requantizing, which round once: "half_even", "half_away" or "trunc"."""

from __future__ import annotations

from typing import NamedTuple

from lanewise._core.dtypes import U64, DType, integer
from lanewise._ir import (
    Value,
    Variable,
    convert,
    copysign,
    minimum,
    rint,
    saturate,
    select,
    small_float_to_int,
    small_int_to_float,
    trunc,
)
from lanewise._ops.pool.reduction import EXACT_IN_FLOAT64

LIMB = (1 << 32) - 1
_SMALL_LIMB = EXACT_IN_FLOAT64 >> 32


def round_to_whole(quotient: Value, rounding: str) -> Value:
    if rounding == "half_even":
        return rint(quotient)
    if rounding == "trunc":
        return trunc(quotient)
    # Add the float just under 0.5. Adding 0.5 itself would also round up values just below a tie.
    almost_half = 0.5 - 2.0 ** -(quotient.dtype.mantissa_bits + 2)
    return trunc(quotient + copysign(almost_half, quotient))


def divide_words(total: Value, divisor: int, rounding: str) -> Value:
    """Divide by a positive constant. `total`'s type must have room for half a divisor more."""
    if not total.dtype.is_signed:
        return _divide_magnitude(total, total.constant(divisor), rounding, divisor % 2 == 0)
    magnitude = select(total < 0, -total, total).view(integer(total.dtype.bits, signed=False))
    quotient = divide_words(magnitude, divisor, rounding).view(total.dtype)
    return select(total < 0, -quotient, quotient)


def divide_limbs(high: Value, low: Value, divisor: Value, rounding: str, result: DType) -> Value:
    """Saturates `(high * 2^32 + low) / divisor`, for `low >= 0` and `|divisor| < 2^31`."""
    high, low = high + (low >> 32), low & LIMB
    # No CPU divides vectors of integers, and most totals are small enough for a float's quotient.
    is_large = (high + _SMALL_LIMB).view(U64) >= 2 * _SMALL_LIMB
    mean = Variable(convert(high, result))
    small, large = high.builder.branch(~is_large.any(), usually=True)
    with small:
        quotient = small_int_to_float(high << 32 | low) / small_int_to_float(divisor)
        mean.value = saturate(small_float_to_int(round_to_whole(quotient, rounding)), result)
    with large:
        mean.value = _long_division(high, low, divisor, rounding, result)
    return mean.value


def _long_division(high: Value, low: Value, divisor: Value, rounding: str, result: DType) -> Value:
    is_negative = (high < 0) ^ (divisor < 0)
    low = select(high < 0, -low, low)
    high = (select(high < 0, -high, high) + (low >> 32)).view(U64)
    size = select(divisor < 0, -divisor, divisor).view(U64).splat(high.lanes)

    upper = high // size
    rest = (high - upper * size) << 32 | (low & LIMB).view(U64)
    lower = _divide_magnitude(rest, size, rounding, can_tie=True)
    overflows = upper + (lower >> 32) > LIMB
    limit = select(is_negative, upper.constant(-result.lowest), result.highest)
    magnitude = select(overflows, limit, minimum((upper << 32) + lower, limit))
    return convert(select(is_negative, -magnitude, magnitude), result)


def _divide_magnitude(total: Value, divisor: Value, rounding: str, can_tie: bool) -> Value:
    if rounding == "trunc":
        return total // divisor
    biased = total + (divisor >> 1)
    if rounding == "half_even" and can_tie:
        # A tie goes up only from an odd quotient; an odd divisor has no ties.
        biased += ((total // divisor | divisor) & 1) - 1
    return biased // divisor


class Scales(NamedTuple):
    """`dtypes.Quantization` at run time, in float64."""

    scale: Value
    zero: Value
    out_scale: Value
    out_zero: Value


def requantize(value: Value, scales: Scales, rounding: str, result: DType) -> Value:
    """Apply the documented formula step by step, since float64's rounding decides its ties."""
    real = (value - scales.zero) * scales.scale
    return saturate(round_to_whole(real / scales.out_scale, rounding) + scales.out_zero, result)
