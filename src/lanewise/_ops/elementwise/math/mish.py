"""mish, from one exponential: tanh(softplus(x)) = 1 - 2 / D, with e = exp(x), D = e^2 + 2e + 2."""

from __future__ import annotations

from typing import Any

from lanewise._core.dtypes import F32
from lanewise._ir import Value, fma, maximum, minimum, multiply_add, select
from lanewise._ops.elementwise import parameters
from lanewise._ops.elementwise.definition import Point, define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases, evaluate
from lanewise._ops.elementwise.math.exponential import (
    ordinary_exp,
    ordinary_limit,
    times_exp,
)
from lanewise._ops.elementwise.math.floats import at_least, at_most
from lanewise._ops.elementwise.math.pairs import exact_sum
from lanewise._ops.elementwise.math.tanh import tanh, tanh_grad
from lanewise._ops.elementwise.math.underflow import linear_near_zero, nudged

_SATURATED = 21.0  # Above it, softplus(x) and x have the same tanh; below it, e^4 is finite.
_FAR = 2000.0  # Stands in for an infinity, which would meet a zero.


def _second_derivative(at: Point, threshold: float) -> Any:
    """With s = softplus(x), it is tanh'(s) (2 s' + x (s'' - 2 tanh(s) s'^2))."""
    xp, is_linear, x = at.xp, at.x > threshold, at.xp.clip(at.x, -_FAR, _FAR)
    soft = xp.logaddexp(x, xp.zeros_like(x))
    first = xp.where(is_linear, 1, xp.exp(x - soft))
    second = xp.where(is_linear, 0, first * xp.exp(-soft))
    soft = xp.where(is_linear, x, soft)
    decay = xp.exp(-2 * abs(soft))
    factor = 2 * first + x * (second - 2 * xp.tanh(soft) * first * first)
    return factor * (4 * decay / (1 + decay) ** 2)


@define(
    parameters={"threshold": parameters.bound},
    cost=3,
    ulps=3.5,
    grad_unroll=2,
    second_derivative=_second_derivative,
)
def mish(x: Value, threshold: Value) -> Cases:
    """x (b - b (b^2 + b) / D), with b = min(e, 1): the quotient is only a correction."""
    top = minimum(threshold, _SATURATED)

    def ordinary() -> Value:
        e = ordinary_exp(x)
        base = minimum(e, 1)
        share = multiply_add(base, base, base) / multiply_add(e, e + 2, 2)
        gate = fma(-base, share, base)
        if x.dtype == F32:
            return x * gate
        # All roundings at their worst would just pass the bound. No float32 has them so, as the
        # sweep shows, but some float64 might.
        return fma(x, gate, x * fma(-base, share, base - gate))

    def rare() -> Value:
        return select(x > top, x * evaluate(tanh(x)), times_exp(at_least(x, -_FAR), x))

    return linear_near_zero(x, 0.6, Cases(_is_outside(x, top), ordinary, rare), top > 1)


@gradient_of(mish)
def mish_grad(dy: Value, x: Value, threshold: Value) -> Cases:
    """dy e (4 (x + 1) + e (4x + 6 + e (4 + e))) / D^2, in pairs, since its roundings add up."""
    top = minimum(threshold, _SATURATED)

    def ordinary() -> Value:
        e, scaled = ordinary_exp(nudged(x)), nudged(x) * 4
        inner = exact_sum(e, 4) * e + exact_sum(scaled, 6)
        outer = inner * e + exact_sum(scaled, 4)
        denominator = exact_sum(e, 2) * e + 2
        return dy * (outer * e).over(denominator.squared())

    def rare() -> Value:
        finite = at_least(at_most(x, _FAR), -_FAR)
        linear = fma(dy, evaluate(tanh(x)), dy * (finite * evaluate(tanh_grad(x.constant(1), x))))
        # A power of two is taken out, so that the factor cannot overflow.
        large = abs(dy) > 1
        factor = dy * ((finite + 1) * select(large, x.constant(2.0**-12), 2.0**12))
        tail = select(large, times_exp(factor, x, 12), times_exp(factor, x, -12))
        return select(x > top, linear, tail)

    return Cases(_is_outside(x, top), ordinary, rare)


def _is_outside(x: Value, top: Value) -> Value:
    # One comparison, since LLVM merges two wide masks by shuffles.
    return ~(maximum(x - top, 10 - ordinary_limit(x) - x) <= 0)
