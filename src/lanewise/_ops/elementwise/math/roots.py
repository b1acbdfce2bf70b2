"""Squares, square roots and reciprocals."""

from __future__ import annotations

import math

from lanewise import _ir
from lanewise._core.dtypes import F32, F64
from lanewise._ir import Value, fma, multiply_add, select
from lanewise._ops.elementwise.definition import define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases
from lanewise._ops.elementwise.math.coefficients import RSQRT
from lanewise._ops.elementwise.math.floats import (
    bits_of,
    by_type,
    exponent_bias,
    is_outside,
    polynomial,
)
from lanewise._ops.elementwise.math.underflow import LIFT, lifted


@define(
    cost=1, ulps=0.5, keeps_integers=True, second_derivative=lambda at: at.xp.ones_like(at.x) * 2
)
def square(x: Value) -> Value:
    return x * x


@gradient_of(square)
def square_grad(dy: Value, x: Value) -> Value:
    return (dy + dy) * x


@define(cost=1, ulps=0.5, second_derivative=lambda at: at.slope * at.value * -2)
def reciprocal(x: Value) -> Value:
    return 1 / x


@gradient_of(reciprocal)
def reciprocal_grad(dy: Value, x: Value) -> Value:
    return -dy / x / x


@define(cost=2, ulps=0.5, domain=(0, math.inf), second_derivative=lambda at: at.slope / at.x / -2)
def sqrt(x: Value) -> Value | Cases:
    """Correctly rounded, whether by the instruction or by Markstein's iteration."""
    if x.dtype != F32 or not x.builder.target.has_slow_divider:
        return _ir.sqrt(x)

    def ordinary() -> Value:
        inverse = _rough_rsqrt(x)
        root, half = x * inverse, inverse * 0.5
        error = fma(-root, half, 0.5)
        root, half = fma(root, error, root), fma(half, error, half)
        return fma(fma(-root, root, x), half, root)

    def rare() -> Value:
        near, scale = _toward_one(x)
        return _ir.sqrt(near) * (1 / scale)

    return Cases(_is_rare(x), ordinary, rare, is_common=True)


@gradient_of(sqrt)
def sqrt_grad(dy: Value, x: Value) -> Cases:
    return rsqrt(x).then(lambda inverse: dy * (inverse * 0.5))


@define(cost=2, ulps=1, domain=(0, math.inf), second_derivative=lambda at: at.slope / at.x * -1.5)
def rsqrt(x: Value) -> Cases:
    """Newton's method. The targets' own estimates differ, so the first guess is from x's bits."""

    def rare() -> Value:
        near, scale = _toward_one(x)
        special = select(x < 0, math.nan, 1 / near)
        return select((x > 0) & (x < math.inf), _refined_rsqrt(near) * scale, special)

    return Cases(_is_rare(x), lambda: _refined_rsqrt(x), rare, is_common=True)


@gradient_of(rsqrt)
def rsqrt_grad(dy: Value, x: Value) -> Cases:
    return rsqrt(x).then(lambda inverse: dy * (inverse * -0.5) / x)


def _reach(x: Value) -> float:
    return by_type(x, 2.0**64, 2.0**900)


def _is_rare(x: Value) -> Value:
    return is_outside(x, 1 / _reach(x), _reach(x))


def _toward_one(x: Value) -> tuple[Value, Value]:
    """`x * scale ** 2`, which is far from both ends of the range, and the scale."""
    is_small, one = (x > 0) & (x < 1 / _reach(x)), x.constant(1)
    lowered = select(x > _reach(x), (bits_of(x) - (LIFT << x.dtype.mantissa_bits)).view(x.dtype), x)
    near = select(is_small, lifted(x), select(x < math.inf, lowered, x))
    return near, select(is_small, 2.0 ** (LIFT / 2), select(x > _reach(x), 2.0 ** (-LIFT / 2), one))


def _rough_rsqrt(x: Value) -> Value:
    """Halving the bits gives a guess y with x y^2 in [3/4, 27/32], which a parabola corrects."""
    start = 6 * exponent_bias(x) - 1 << x.dtype.mantissa_bits - 2
    guess = (start - (bits_of(x) >> 1)).view(x.dtype)
    return guess * polynomial(RSQRT[F32], x * guess * guess)


def _refined_rsqrt(x: Value) -> Value:
    y = _rough_rsqrt(x)
    for _ in range(2 if x.dtype == F64 else 1):
        y = multiply_add(y * 0.5, fma(-x, y * y, 1), y)
    return y
