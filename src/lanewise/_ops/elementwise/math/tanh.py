"""tanh, and the activations that are made from it."""

from __future__ import annotations

import math
from typing import Any

from lanewise._core.dtypes import F32
from lanewise._ir import Value, choose, fma, multiply_add, select
from lanewise._ops.elementwise.definition import Point, define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases, Halves
from lanewise._ops.elementwise.math.coefficients import (
    COTH,
    LN2,
    SHRINK,
    TANH_CENTRES,
    TANH_KNOTS,
    WIDE_COTH,
)
from lanewise._ops.elementwise.math.exponential import cosh_plus, is_extreme, times_exp
from lanewise._ops.elementwise.math.floats import (
    at_least,
    at_most,
    biased_shifter,
    by_type,
    clamp,
    flip,
    largest,
    polynomial,
    power_of_two,
    sign_of,
)
from lanewise._ops.elementwise.math.intervals import widening
from lanewise._ops.elementwise.math.pairs import Pair, exact_product, exact_sum
from lanewise._ops.elementwise.math.powers_of_two import (
    exp2,
    is_far,
    log2_e,
    within_reach,
)
from lanewise._ops.elementwise.math.underflow import (
    is_moderate,
    linear_near_zero,
    magnitude,
    nudged,
    odd,
)
from lanewise._ops.elementwise.parameters import finite


@define(cost=3, ulps=2, unroll=2, second_derivative=lambda at: -2 * at.value * at.slope)
def tanh(x: Value) -> Value | Halves:
    """K + (1 - K^2) r / (r coth(r) + K r), where K = tanh(x - r) is at a knot near x.

    K is near the result, so the errors of the second term count for little. float32 reads it from
    a table. In float64 it is (2^n - 1) / (2^n + 1), with 2x = n ln(2) + 2r.
    """
    if x.dtype == F32:
        return odd(x, _tabulated(magnitude(x)))
    x, offset = clamp(x, 20), biased_shifter(x)
    shifted = multiply_add(x, 2 / math.log(2), offset)
    n, power = shifted - offset, power_of_two(shifted)
    r = fma(n, -LN2[x.dtype][0] / 2, x)  # One part will do: as n grows, 1 - K^2 shrinks faster.
    # K is negated, so that subtracting it keeps a zero's sign.
    return Halves(((1 - power) / (1 + power), r), _tanh_from_knot)


def _tabulated(size: Value) -> Value:
    size = at_most(size, 9.25)
    (centres, index), (knots, _) = (
        widening(t[F32], size, 0.75, 1) for t in (TANH_CENTRES, TANH_KNOTS)
    )
    r, knot = size - choose(centres, index), choose(knots, index)
    slope = multiply_add(r, polynomial(WIDE_COTH[F32], r * r), knot)
    # With the quotient as a mere correction to r, its rounding is not seen near zero.
    step = multiply_add(-r, r * slope / multiply_add(r, slope, 1), r)
    return multiply_add(fma(-knot, knot, 1), step, knot)


def _tanh_from_knot(minus_k: Value, r: Value) -> Value:
    square = multiply_add(r, r, 2.0**-400)  # It must not be subnormal.
    slope = multiply_add(r, polynomial(COTH[r.dtype], square), -minus_k)
    return fma(fma(minus_k, -minus_k, 1), r / multiply_add(r, slope, 1), -minus_k)


@gradient_of(tanh)
def tanh_grad(dy: Value, x: Value) -> Cases:
    """dy / (cosh(2x) / 2 + 1 / 2), in which nothing cancels."""
    twice = magnitude(x + x)
    return Cases(
        is_extreme(twice),
        lambda: dy / cosh_plus(twice, -2, 0.5),
        lambda: times_exp(dy, -twice, 2),
    )


def _stanh_second_derivative(at: Point, scale_a: float, scale_b: float) -> Any:
    return -2 * scale_a * at.xp.tanh(scale_a * at.x) * at.slope


@define(
    parameters={"scale_a": finite, "scale_b": finite},
    cost=3,
    ulps=3,
    grad_unroll=2,
    crowded={"avx512": (64,), "neon": (64,)},
    second_derivative=_stanh_second_derivative,
)
def stanh(x: Value, scale_a: Value, scale_b: Value) -> Cases:
    def ordinary() -> Value:
        size = abs(x) * abs(scale_a)
        gate = _tabulated(size) if x.dtype == F32 else _tanh_pair(size).high
        return flip(gate * scale_b, sign_of(x) ^ sign_of(scale_a))

    return linear_near_zero(x, scale_a * scale_b, ordinary, is_moderate(scale_a))


@gradient_of(stanh)
def stanh_grad(dy: Value, x: Value, scale_a: Value, scale_b: Value) -> Cases:
    """4 a b e / (1 + e)^2, with e = exp(-2 |a x|)."""
    rate = log2_e(x) * (-2 * abs(scale_a))
    size, factor = nudged(abs(x), rate), exact_product(scale_a * 4, scale_b)

    def ordinary() -> Value:
        e = exp2(size, rate).value
        return dy * (factor * e).over(exact_sum(e, 1).squared())

    def rare() -> Value:
        return exp2(within_reach(size, rate), rate).far_times(factor, dy)

    return Cases(is_far(size + size, rate), ordinary, rare)


def _shrink_second_derivative(at: Point) -> Any:
    decay = at.xp.exp(-2 * abs(at.x))
    return at.xp.tanh(at.x) * (8 * decay / (1 + decay) ** 2)


@define(
    cost=3,
    ulps=3,
    unroll=2,
    grad_unroll=2,
    crowded={"avx512": (32, 64), "neon": (64,)},
    second_derivative=_shrink_second_derivative,
)
def tanh_shrink(x: Value) -> Value:
    """x^3 / (3 + x^2 P(x^2)) up to 1.5, and above it (x - 1) + 2 / (1 + exp(2x))."""
    size = abs(x)
    is_outer = size > 1.5
    return flip(select(is_outer, size - 1, 0) + _shortfall(size, is_outer), sign_of(x))


@gradient_of(tanh_shrink)
def tanh_shrink_grad(dy: Value, x: Value) -> Value:
    t = _tanh_pair(abs(x))
    first = dy * t.high
    # The limit keeps an infinite dy from meeting a zero.
    return fma(first, t.high, clamp(first, largest(dy)) * (t.low + t.low))


def _tanh_pair(size: Value) -> Pair:
    is_outer = size > 0.9
    lead, shortfall = select(is_outer, 1, size), _shortfall(size, is_outer)
    high = lead - shortfall
    return Pair(high, lead - high - shortfall)


def _shortfall(size: Value, is_outer: Value) -> Value:
    """How far tanh is below 1 in the outer lanes, and below its argument in the others."""
    size = at_least(at_most(size, 22), by_type(size, 2.0**-60, 2.0**-400))
    square = size * size
    inner = multiply_add(square, polynomial(SHRINK[size.dtype], square), 3)
    cube = fma(square, size, fma(size, size, -square) * size)
    outer = exp2(size, log2_e(size) * size.constant(2)).plus(1)
    return select(is_outer, 2, cube) / select(is_outer, outer, inner)
