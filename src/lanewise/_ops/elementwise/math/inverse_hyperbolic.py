"""asinh, acosh, atanh and logit, each a logarithm: log(y) = k ln(2) + 2 atanh(s).

s = (y - 2^k) / (y + 2^k) is found straight from x, so the rounded y only chooses k.
"""

from __future__ import annotations

import math

from lanewise._core.dtypes import F32, I32
from lanewise._ir import Value, convert, copysign, fma, minimum, multiply_add, select, sqrt
from lanewise._ops.elementwise import parameters
from lanewise._ops.elementwise.definition import define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases
from lanewise._ops.elementwise.math.coefficients import ATANH, LN2, WIDE_ATANH
from lanewise._ops.elementwise.math.floats import (
    HUGE,
    at_least,
    bits_of,
    exponent_bias,
    flip,
    mirror,
    polynomial,
    shifter,
    sign_of,
)
from lanewise._ops.elementwise.math.underflow import magnitude, odd


@define(
    cost=4,
    ulps=2,
    crowded={"avx512": (64,)},
    second_derivative=lambda at: -at.x * at.slope * at.slope * at.slope,
)
def asinh(x: Value) -> Cases:
    """s = (|x| - sinh(k ln 2)) / (sqrt(x^2 + 1) + cosh(k ln 2)), within [-0.1, 0.27]."""
    size = magnitude(x)

    def ordinary() -> Value:
        root = sqrt(multiply_add(size, size, 1))
        k, sinh_k, cosh_k = _nearest_step(size + root)
        return _hyperbolic_angle(k, (size - sinh_k) / (root + cosh_k), size)

    cases = Cases(size > HUGE, ordinary, lambda: _log(size, 1))
    return cases.then(lambda result: odd(x, result))


@gradient_of(asinh)
def asinh_grad(dy: Value, x: Value) -> Cases:
    return Cases(abs(x) > HUGE, lambda: dy / sqrt(multiply_add(x, x, 1)), lambda: dy / abs(x))


@define(
    cost=4,
    ulps=2,
    domain=(1, math.inf),
    second_derivative=lambda at: -at.x * at.slope * at.slope * at.slope,
)
def acosh(x: Value) -> Cases:
    """s = (x - cosh(k ln 2)) / (sqrt(x^2 - 1) + sinh(k ln 2)), within [-0.1, 0.27]."""

    def ordinary() -> Value:
        size = at_least(x, 0)  # So that all below 1 gives NaN.
        radicand = fma(size, size, -1)
        root = sqrt(radicand)
        k, sinh_k, cosh_k = _nearest_step(size + root)
        s = (size - cosh_k) / (root + (sinh_k + 2.0**-100))  # Not 0 / 0 at 1.
        root_error = fma(-root, root, radicand) * mirror(root, -1)
        return _hyperbolic_angle(k, s, root, root_error)

    return Cases(x > HUGE, ordinary, lambda: _log(x, 1))


@gradient_of(acosh)
def acosh_grad(dy: Value, x: Value) -> Cases:
    return Cases(abs(x) > HUGE, lambda: dy / sqrt(fma(x, x, -1)), lambda: dy / abs(x))


@define(
    cost=3,
    ulps=2,
    domain=(-1, 1),
    crowded={"avx512": (32,)},
    second_derivative=lambda at: at.x * at.slope * at.slope * 2,
)
def atanh(x: Value) -> Cases:
    """Half the logarithm of y = (1 + |x|) / (1 - |x|), with |s| <= 0.2."""
    size = magnitude(x)

    def ordinary() -> Value:
        k, power = _nearest_power(1 + size, 1 - size)
        below, above = 1 - power, 1 + power
        return _half_log(k, fma(size, above, below) / fma(size, below, above))

    def rare() -> Value:
        return _log((1 + size) / (1 - size), 0) * 0.5

    is_rare = size > 1 - 2.0 ** (3 - x.dtype.mantissa_bits)  # Where 1 + 2^k would round.
    return Cases(is_rare, ordinary, rare).then(lambda result: odd(x, result))


@gradient_of(atanh)
def atanh_grad(dy: Value, x: Value) -> Cases:
    return Cases(abs(x) > HUGE, lambda: dy / fma(-x, x, 1), lambda: -dy / x / x)


@define(
    parameters={"eps": parameters.margin},
    cost=3,
    ulps=2,
    domain=(0, 1),
    second_derivative=lambda at, eps: (at.x - 0.5) * at.slope * at.slope * 2,
)
def logit(x: Value, eps: Value) -> Cases:
    """The logarithm of y = (1 - m) / m, with |s| <= 0.2. No eps is passed as -inf.

    m is the distance from x to 0 or 1, which is exact, so clamping it never rounds 1 - eps.
    """
    margin, side = at_least(_margin(x), eps), x - 0.5

    def ordinary() -> Value:
        k, power = _nearest_power(1 - margin, margin)
        s = fma(-margin, power + 1, 1) / fma(margin, power - 1, 1)
        return _half_log(k, s) * copysign(2, side)

    def rare() -> Value:
        return flip(-_log(margin * 2.0**64, -64), sign_of(side))

    return Cases(margin < 2.0 ** (4 - exponent_bias(x)), ordinary, rare)


@gradient_of(logit)
def logit_grad(dy: Value, x: Value, eps: Value) -> Value:
    outside = select(eps < 0, x.constant(math.nan), 0)
    return select(_margin(x) < at_least(eps, 0), outside, dy / abs(fma(-x, x, x)))


def _margin(x: Value) -> Value:
    return minimum(x, 1 - x)  # Either is NaN only if both are.


def _whole_part(logarithm: Value, model: Value) -> tuple[Value, Value]:
    """Rounds down a base-2 logarithm that is scaled as a float's bits are: k, and its bits."""
    places = model.dtype.mantissa_bits
    whole = logarithm >> places
    if model.dtype == F32:
        k = convert(whole.view(I32), F32)
    else:
        k = (whole | bits_of(model.constant(shifter(model)))).view(model.dtype) - shifter(model)
    return k, logarithm & -(1 << places)


def _nearest_power(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """k and 2^k, within a factor of 1.5 of the ratio. A float's bits are nearly its logarithm."""
    half = 1 << larger.dtype.mantissa_bits - 1
    k, field = _whole_part(bits_of(larger) - bits_of(smaller) + half, larger)
    return k, (field + bits_of(larger.constant(1))).view(larger.dtype)


def _nearest_step(y: Value) -> tuple[Value, Value, Value]:
    """k, sinh(k ln 2) and cosh(k ln 2). k is 0 up to y = 1.66, where the logarithm passes 1/2."""
    k, field = _whole_part(bits_of(y) - bits_of(y.constant(0.83)), y)
    rising = (field + bits_of(y.constant(0.5))).view(y.dtype)
    falling = (bits_of(y.constant(0.5)) - field).view(y.dtype)
    return k, rising - falling, rising + falling


def _hyperbolic_angle(k: Value, s: Value, sine: Value, sine_error: Value | None = None) -> Value:
    """Where k is 0, 2s is `sine - sine * s^2`, which keeps s's rounding out of the first term."""
    is_first, square = k.equals(0), s * s
    series = polynomial([2 * c for c in WIDE_ATANH[s.dtype]], square)
    slope = multiply_add(s, series, -select(is_first, sine, 0))
    lead, (high, low) = select(is_first, sine, s + s), LN2[s.dtype]
    rest = None if s.dtype == F32 else k * low
    if sine_error is not None:
        rest = select(is_first, sine_error, 0 if rest is None else rest)
    small = fma(square, slope, lead) if rest is None else lead + multiply_add(square, slope, rest)
    return fma(k, high, small)


def _half_log(k: Value, s: Value) -> Value:
    square, (high, low) = s * s, LN2[s.dtype]
    cube, series = s * square, polynomial(ATANH[s.dtype], square)
    if s.dtype == F32:  # Its ln(2) happens to be good to 28 bits.
        return fma(k, high / 2, multiply_add(cube, series, s))
    return fma(k, high / 2, s + multiply_add(cube, series, k * (low / 2)))


def _log(y: Value, doublings: int) -> Value:
    """`log(y * 2 ** doublings)` for any y but a subnormal, where the result is far from zero."""
    biased, field = _whole_part(bits_of(y) + (1 << y.dtype.mantissa_bits - 1), y)
    mantissa = (bits_of(y) - field + bits_of(y.constant(1))).view(y.dtype)
    half = _half_log(biased + (doublings - exponent_bias(y)), (mantissa - 1) / (mantissa + 1))
    special = select(y.equals(0), -math.inf, sqrt(y))  # inf stays; a negative gives NaN.
    return select((y > 0) & (y < math.inf), half + half, special)
