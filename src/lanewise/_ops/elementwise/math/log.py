"""The logarithms: x = 2^k (1 + f), and log(1 + f) is f and a small correction."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise._core.dtypes import F32
from lanewise._ir import Value, fma, multiply_add, select
from lanewise._ops.elementwise.definition import define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases
from lanewise._ops.elementwise.math.coefficients import (
    LN2,
    LOG,
    LOG1P,
    LOG2,
    LOG2_E,
    LOG10,
    LOG10_2,
    LOG10_E,
    LOG_ATANH,
)
from lanewise._ops.elementwise.math.floats import (
    HUGE,
    bits_of,
    is_outside,
    largest,
    polynomial,
    signed_to_float,
    smallest_normal,
)
from lanewise._ops.elementwise.math.underflow import LIFT, identity_near_zero, lifted

_ROOT_HALF = 0.70710683  # Just above it, so that log2(1 + f) stays within 1/2.


@define(
    cost=2,
    ulps=1,
    domain=(0, math.inf),
    crowded={"avx512": (64,), "neon": (64,)},
    second_derivative=lambda at: -at.slope / at.x,
)
def log(x: Value) -> Cases:
    return _logarithm(x, _natural)


@gradient_of(log)
def log_grad(dy: Value, x: Value) -> Value:
    return dy / x


@define(
    cost=2,
    ulps=1,
    domain=(0, math.inf),
    crowded={"avx512": (64,), "neon": (64,)},
    second_derivative=lambda at: -at.slope / at.x,
)
def log2(x: Value) -> Cases:
    return _logarithm(x, _binary)


@gradient_of(log2)
def log2_grad(dy: Value, x: Value) -> Value:
    return dy * LOG2_E[x.dtype][0] / x


@define(
    cost=2,
    ulps=1,
    domain=(0, math.inf),
    crowded={"neon": (64,)},
    second_derivative=lambda at: -at.slope / at.x,
)
def log10(x: Value) -> Cases:
    high, low = LOG10_2[x.dtype]
    return _logarithm(
        x, lambda k, f: fma(k, high, _scaled(f, LOG10_E[x.dtype], LOG10[F32], k * low))
    )


@gradient_of(log10)
def log10_grad(dy: Value, x: Value) -> Value:
    return dy * LOG10_E[x.dtype][0] / x


@define(
    cost=3,
    ulps=1,
    domain=(-1, math.inf),
    crowded={"avx512": (32,)},
    second_derivative=lambda at: -at.slope * at.slope,
)
def log1p(x: Value) -> Cases:
    """The rounded 1 + x only chooses k. With 1 + f in [3/4, 3/2], f comes exactly from x."""

    def ordinary(x: Value) -> Value:
        field = _exponent_field(x + 1, 0.75 + 2.0**-x.dtype.mantissa_bits)
        inverse = (bits_of(x.constant(1)) - field).view(x.dtype)
        k = signed_to_float(field, x.dtype.mantissa_bits)
        return _natural(k, multiply_add(x, inverse, inverse - 1), LOG1P[F32])

    def rare() -> Value:
        return _with_special_values(x + 1, _natural(*reduced(x)))

    is_rare = is_outside(x + 1, smallest_normal(x), HUGE)
    return Cases(is_rare, lambda: identity_near_zero(x, ordinary), rare)


@gradient_of(log1p)
def log1p_grad(dy: Value, x: Value) -> Value:
    return dy / (x + 1)


def reduced(x: Value) -> tuple[Value, Value]:
    """k and f, with 1 + f within a factor of sqrt(2) of 1, for a positive, normal x."""
    places, start = x.dtype.mantissa_bits, x.dtype.bits_of(_ROOT_HALF)
    above = bits_of(x) - start
    return signed_to_float(above, places), ((above & (1 << places) - 1) + start).view(x.dtype) - 1


def reduced_from_any(size: Value) -> tuple[Value, Value]:
    """As `reduced`, for a subnormal number too."""
    is_subnormal = size < smallest_normal(size)
    k, f = reduced(select(is_subnormal, lifted(size), size))
    return select(is_subnormal, k - LIFT, k), f


def _exponent_field(x: Value, start: float) -> Value:
    return bits_of(x) - x.dtype.bits_of(start) & -(1 << x.dtype.mantissa_bits)


def _logarithm(x: Value, finish: Callable[[Value, Value], Value]) -> Cases:
    return Cases(
        is_outside(x, smallest_normal(x), largest(x)),
        lambda: finish(*reduced(x)),
        lambda: _with_special_values(x, finish(*reduced_from_any(x))),
        is_common=True,
    )


def _with_special_values(x: Value, result: Value) -> Value:
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def _natural(k: Value, f: Value, series: tuple[float, ...] = LOG[F32]) -> Value:
    high, low = LN2[f.dtype]
    if f.dtype == F32:  # Its ln(2) happens to be good to 28 bits.
        return fma(k, high, fma(f * f, polynomial(series, f), f))
    return fma(k, high, f + _correction(f, k * low))


def _binary(k: Value, f: Value) -> Value:
    if f.dtype == F32:
        return k + _scaled(f, LOG2_E[F32], LOG2[F32])
    high, low = LOG2_E[f.dtype]
    product = f * high
    lead = k + product
    lost = fma(f, high, -product) + (k - lead + product)
    return lead + fma(_correction(f), high, multiply_add(f, low, lost))


def _scaled(
    f: Value, factor: tuple[float, ...], series: tuple[float, ...], addend: Value | None = None
) -> Value:
    """`factor * log(1 + f) + addend`, for a small addend. float32 has a series of its own."""
    high, low = factor
    slope = polynomial((low, *series), f) if f.dtype == F32 else f.constant(low)
    rest = f * slope if addend is None else multiply_add(f, slope, addend)
    return fma(f, high, rest if f.dtype == F32 else fma(_correction(f), high, rest))


def _correction(f: Value, addend: Value | float = 0) -> Value:
    """log(1 + f) - f = -f^2 / 2 + s (f^2 / 2 + 2 s^2 P(s^2)), with s = f / (2 + f).

    A polynomial in f alone would need 21 terms in float64.
    """
    s, half = f / (f + 2), f * 0.5
    square = s * s
    series = square * polynomial([2 * c for c in LOG_ATANH[f.dtype]], square)
    return fma(-half, f, multiply_add(s, multiply_add(half, f, series), addend))
