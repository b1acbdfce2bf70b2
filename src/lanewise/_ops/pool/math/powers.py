"""Real powers of positive float64s, for norms. No intermediate overflows or underflows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise._core.dtypes import F64, I64, U64
from lanewise._ir import (
    Value,
    maximum,
    minimum,
    multiply_add,
    rint,
    select,
    small_float_to_int,
    small_int_to_float,
)

# log2((1 + z) / (1 - z)) / z in z^2, for |z| <= 1/3; and 2^f, for |f| <= 1/2. Both are Taylor's.
_LOG2_SERIES = [2 / math.log(2) / n for n in range(1, 35, 2)]
_EXP2_SERIES = [math.log(2) ** n / math.factorial(n) for n in range(14)]
_EXPONENT_LIMIT = 2200.0  # Past it, any float64 scales to zero or infinity.


def ratio_to_the(power: Value, numerator: Value, denominator: Value) -> Value:
    """`(numerator / denominator) ** power`."""
    whole, fraction = _log2_of_ratio(numerator, denominator)
    exponent = _clamp((whole + fraction) * power)
    steps = rint(exponent)
    return _scale(_horner(_EXP2_SERIES, exponent - steps), steps)


def scaled_root(scale: Value, radicand: Value, degree: Value) -> Value:
    """`scale * radicand ** (1 / degree)`."""
    whole, fraction = _log2_of_ratio(radicand, radicand.constant(1))
    steps = rint(_clamp((whole + fraction) / degree))
    # Subtract the whole steps before dividing, to keep the fraction's precision.
    rest = minimum(((whole - steps * degree) + fraction) / degree, 1.0)
    scale_exponent, mantissa = _split(scale)
    return _scale(mantissa * _horner(_EXP2_SERIES, rest), steps + scale_exponent)


def short_power(base: Value, power: Value) -> Value:
    """To 32 bits, for a base that is not negative or subnormal, and a positive power."""
    root_half, shifter = F64.bits_of(math.sqrt(0.5)), 1.5 * 2.0**52
    # Splits it so that the mantissa is within a factor of root 2 from 1.
    biased = (base.view(U64) + ((1023 << 52) - root_half)) >> 52
    mantissa = (base.view(U64) - (biased - 1023 << 52)).view(F64)
    z = (mantissa - 1) / (mantissa + 1)
    log2 = multiply_add(
        z, _horner(_LOG2_SERIES[:7], z * z, fused=True), small_int_to_float(biased) - 1023
    )
    exponent = minimum(log2 * power, 1000.0)
    shifted = exponent + shifter  # Its low bits are the nearest whole number.
    fraction = _horner(_EXP2_SERIES[:9], exponent - (shifted - shifter), fused=True)
    result = (fraction.view(U64) + (shifted.view(U64) << 52)).view(F64)
    return select((base > 0) & (base < math.inf), result, base)


def _log2_of_ratio(numerator: Value, denominator: Value) -> tuple[Value, Value]:
    (top_exponent, top), (bottom_exponent, bottom) = _split(numerator), _split(denominator)
    z = (top - bottom) / (top + bottom)
    return top_exponent - bottom_exponent, z * _horner(_LOG2_SERIES, z * z)


def _split(value: Value) -> tuple[Value, Value]:
    """The exponent, and the mantissa in [1, 2)."""
    is_subnormal = value < 2.0**-1022
    bits = select(is_subnormal, value * 2.0**54, value).view(U64)
    bias = select(is_subnormal, value.constant(1023 + 54), 1023)
    return small_int_to_float(bits >> 52) - bias, (bits & (1 << 52) - 1 | 1023 << 52).view(F64)


def _scale(value: Value, exponent: Value) -> Value:
    """`value * 2 ** exponent`, in three steps that are each a normal float64."""
    exponent = _clamp(exponent)
    third = rint(exponent * (1 / 3))
    for step in (third, third, exponent - 2 * third):
        value *= (small_float_to_int(step).view(I64) + 1023 << 52).view(F64)
    return value


def _clamp(exponent: Value) -> Value:
    return maximum(minimum(exponent, _EXPONENT_LIMIT), -_EXPONENT_LIMIT)


def _horner(coefficients: Sequence[float], x: Value, *, fused: bool = False) -> Value:
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient) if fused else total * x + coefficient
    return total
