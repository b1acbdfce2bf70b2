"""elu, celu and selu: a line above zero, and a multiple of expm1 below it."""

from __future__ import annotations

from typing import Any

from lanewise._ir import Value, fma, select
from lanewise._ops.elementwise.definition import Point, define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases
from lanewise._ops.elementwise.math.exponential import expm1_parts
from lanewise._ops.elementwise.math.floats import as_value, at_least, at_most
from lanewise._ops.elementwise.math.pairs import Pair
from lanewise._ops.elementwise.math.powers_of_two import exp2, is_far, log2_e, within_reach
from lanewise._ops.elementwise.math.underflow import linear_near_zero, nudged, tiny
from lanewise._ops.elementwise.parameters import baked, finite, nonzero

# The constants that make a layer keep a mean of 0 and a variance of 1, and their product.
_SELU_SCALE, _SELU_FLOOR = 1.0507009873554805, 1.7580993408473768
_FLAT = -40  # Below it, expm1 is -1.


def _second_derivative(at: Point, alpha: float = 0.0) -> Any:
    return at.xp.where(at.x > 0, 0, at.slope)


@define(
    parameters={"alpha": baked(finite, 1)},
    cost=2,
    ulps=3,
    crowded={"neon": (32, 64)},
    second_derivative=_second_derivative,
)
def elu(x: Value, alpha: Value | str) -> Value | Cases:
    if isinstance(alpha, Value):
        return _two_sided(x, x.constant(1), alpha)
    return select(x > -tiny(x), x, _times_expm1(x.constant(1), at_most(x, -tiny(x))))


@gradient_of(elu)
def elu_grad(dy: Value, x: Value, alpha: Value | str) -> Cases:
    return _two_sided_grad(dy, x, 1, as_value(alpha, x), log2_e(x))


@define(cost=2, ulps=3, second_derivative=_second_derivative)
def selu(x: Value) -> Cases:
    return _two_sided(x, x.constant(_SELU_SCALE), x.constant(_SELU_FLOOR))


@gradient_of(selu)
def selu_grad(dy: Value, x: Value) -> Cases:
    return _two_sided_grad(dy, x, _SELU_SCALE, x.constant(_SELU_FLOOR), log2_e(x))


@define(
    parameters={"alpha": baked(nonzero, 1)},
    cost=2,
    ulps=3,
    crowded={"neon": (32, 64)},
    second_derivative=lambda at, alpha: _second_derivative(at) / alpha,
)
def celu(x: Value, alpha: Value | str) -> Value | Cases:
    """alpha expm1(x / alpha) below zero. With a negative alpha, that grows without limit."""
    if isinstance(alpha, str):
        return elu(x, alpha)
    below, inverse, rate = at_most(x, 0), 1 / alpha, log2_e(x) / alpha

    def ordinary() -> Value:
        z = below * inverse
        rest = fma(-z, alpha, below) * inverse
        is_linear = (x >= 0) | (abs(z) < tiny(x))
        return select(is_linear, x, _times_expm1(alpha, z, rest))

    def rare() -> Value:
        return exp2(within_reach(below, rate), rate).far_times(alpha) - alpha

    return Cases(is_far(below, rate), ordinary, rare)


@gradient_of(celu)
def celu_grad(dy: Value, x: Value, alpha: Value | str) -> Cases:
    return _two_sided_grad(dy, x, 1, x.constant(1), log2_e(x) / as_value(alpha, x))


def _times_expm1(factor: Value, x: Value, rest: Value | None = None) -> Value:
    scale, small = expm1_parts(at_least(x, _FLAT), rest)
    return fma(factor * scale, small, fma(factor, scale, -factor))


def _two_sided(x: Value, slope: Value, floor: Value) -> Cases:
    def ordinary() -> Value:
        return select(x >= 0, x * slope, _times_expm1(floor, x))

    return linear_near_zero(x, select(x > 0, slope, floor), ordinary)


def _two_sided_grad(dy: Value, x: Value, slope: float, factor: Value, rate: Pair) -> Cases:
    below = nudged(at_most(x, 0), rate)
    return Cases(
        is_far(below + below, rate),  # Half the range leaves room for the factor.
        lambda: dy * select(x > 0, slope, exp2(below, rate).times(factor)),
        lambda: exp2(within_reach(below, rate), rate).far_times(factor, dy),
    )
