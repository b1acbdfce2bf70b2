"""exp, expm1, sinh and cosh. All start from x = n ln(2) + r, |r| <= ln(2) / 2."""

from __future__ import annotations

from lanewise._ir import Value, fma, multiply_add, select
from lanewise._ops.elementwise.definition import define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases
from lanewise._ops.elementwise.math.coefficients import COSH, EXP, EXPM1, LN2, SINH
from lanewise._ops.elementwise.math.floats import (
    bits_of,
    by_type,
    clamp,
    exponent_bias,
    flip,
    keep_nan,
    mirror,
    polynomial,
    power_of_two,
    shifter,
    sign_of,
)
from lanewise._ops.elementwise.math.underflow import (
    LIFT,
    identity_near_zero,
    ldexp,
    magnitude,
    nudged,
    odd,
    scaled_down,
)

_LOG2_E = 1.4426950408889634


@define(cost=2, ulps=2, crowded={"neon": (64,)}, second_derivative=lambda at: at.slope)
def exp(x: Value) -> Cases:
    """2^n (1 + r + r^2 P(r))."""
    return Cases(is_extreme(x), lambda: ordinary_exp(nudged(x)), lambda: any_exp(x), is_common=True)


@define(cost=2, ulps=2, crowded={"neon": (32, 64)}, second_derivative=lambda at: at.slope)
def expm1(x: Value) -> Cases:
    """2^n (r + r^2 P(r)) + (2^n - 1)."""

    def ordinary(x: Value) -> Value:
        scale, small = expm1_parts(x)
        return multiply_add(small, scale, scale - 1)

    return Cases(
        is_extreme(x),
        lambda: identity_near_zero(x, ordinary),
        lambda: times_exp(x.constant(1), x) - 1,
    )


@gradient_of(exp, expm1)
def exp_grad(dy: Value, x: Value) -> Cases:
    return Cases(is_extreme(x), lambda: dy * ordinary_exp(nudged(x)), lambda: times_exp(dy, x))


@define(cost=3, ulps=2, crowded={"avx512": (32, 64)}, second_derivative=lambda at: at.value)
def sinh(x: Value) -> Cases:
    """sinh(n ln 2) cosh(r) + cosh(n ln 2) sinh(r), which needs no division."""
    return _sinh_times(x.constant(1), magnitude(x)).then(lambda result: odd(x, result))


@gradient_of(sinh)
def sinh_grad(dy: Value, x: Value) -> Cases:
    size = magnitude(x)
    return Cases(
        is_extreme(x), lambda: dy * cosh_plus(size, -1, 0), lambda: times_exp(dy, size, -1)
    )


@define(cost=3, ulps=2, second_derivative=lambda at: at.value)
def cosh(x: Value) -> Cases:
    """2^(n-1) (cosh r + sinh r) + 2^(-n-1) (cosh r - sinh r)."""
    return sinh_grad(x.constant(1), x)


@gradient_of(cosh)
def cosh_grad(dy: Value, x: Value) -> Cases:
    return _sinh_times(dy, abs(x)).then(lambda result: flip(result, sign_of(x)))


def _sinh_times(dy: Value, size: Value) -> Cases:
    def ordinary() -> Value:
        shifted, r = _reduce(size, exponent_bias(size) - 1)
        rising, square = power_of_two(shifted), r * r
        falling = mirror(rising, -2)
        sinh_n, cosh_n = rising - falling, rising + falling
        even = sinh_n * polynomial(COSH[r.dtype], square)
        curve = multiply_add(cosh_n * r, polynomial(SINH[r.dtype], square), even)
        return dy * (sinh_n + fma(cosh_n, r, square * curve))

    return Cases(is_extreme(size), ordinary, lambda: times_exp(dy, size, -1))


def ordinary_limit(x: Value) -> float:
    """Up to this magnitude, 2^(n-2) and 2^(-n-2) are normal numbers."""
    return by_type(x, 85, 706)


def ordinary_exp(x: Value) -> Value:
    shifted, r = _reduce(x, 0)
    return (bits_of(_exp_near_zero(r)) + bits_of(power_of_two(shifted))).view(x.dtype)


def any_exp(x: Value) -> Value:
    """`ordinary_exp` of any x. Part of 2^n waits for a last step, which may overflow or vanish."""
    near = clamp(nudged(x), by_type(x, 104, 746))
    shifted, r = _reduce(near, 0)
    rest = select(x < 0, x.constant(2.0**-LIFT), 2.0**LIFT)
    exponent = bits_of(power_of_two(shifted)) - (bits_of(rest) - bits_of(x.constant(1)))
    return keep_nan(x, scaled_down((bits_of(_exp_near_zero(r)) + exponent).view(x.dtype), rest))


def times_exp(factor: Value, x: Value, doublings: int = 0) -> Value:
    """`factor * exp(x) * 2 ** doublings` for large |x|. It overflows only if the result does."""
    shifted, r = _reduce(clamp(x, by_type(x, 200, 1500)), doublings)
    return ldexp(factor, _exp_near_zero(r), shifted - shifter(x))


def expm1_parts(x: Value, rest: Value | None = None) -> tuple[Value, Value]:
    """2^n and expm1(r), for an ordinary `x + rest`."""
    shifted, r = _reduce(x, exponent_bias(x))
    r = r if rest is None else r + rest
    return power_of_two(shifted), multiply_add(r * r, polynomial(EXPM1[x.dtype], r), r)


def is_extreme(x: Value) -> Value:
    return ~(abs(x) <= ordinary_limit(x))


def _reduce(x: Value, bias: int) -> tuple[Value, Value]:
    """`shifter + bias + n`, and r."""
    offset, (high, low) = shifter(x) + bias, LN2[x.dtype]
    shifted = multiply_add(x, _LOG2_E, offset)
    n = shifted - offset
    return shifted, multiply_add(n, -low, fma(n, -high, x))


def _exp_near_zero(r: Value) -> Value:
    return polynomial((1, 1, *EXP[r.dtype]), r)


def cosh_plus(size: Value, doublings: int, addend: float) -> Value:
    """`(exp(size) + exp(-size)) * 2 ** doublings + addend`."""
    shifted, r = _reduce(size, exponent_bias(size) + doublings)
    rising, square = power_of_two(shifted), r * r
    falling = mirror(rising, 2 * doublings)
    even = square * polynomial(COSH[r.dtype], square)
    uneven = multiply_add(r * square, polynomial(SINH[r.dtype], square), r)
    rest = multiply_add(falling, even - uneven, falling + addend if addend else falling)
    return rising + multiply_add(rising, even + uneven, rest)
