"""sigmoid, its integral softplus, and the activations in which a sigmoid gates x."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lanewise._ir import Value, fma, multiply_add, select
from lanewise._ops.elementwise.definition import Point, define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases
from lanewise._ops.elementwise.math.coefficients import UNIT_LOG1P
from lanewise._ops.elementwise.math.exponential import (
    any_exp,
    cosh_plus,
    is_extreme,
    ordinary_exp,
    ordinary_limit,
    times_exp,
)
from lanewise._ops.elementwise.math.floats import as_value, by_type, polynomial
from lanewise._ops.elementwise.math.pairs import Pair, exact_product, exact_sum
from lanewise._ops.elementwise.math.powers_of_two import Power, exp2, is_far, log2_e, within_reach
from lanewise._ops.elementwise.math.underflow import (
    is_moderate,
    linear_near_zero,
    magnitude,
    nudged,
)
from lanewise._ops.elementwise.parameters import baked, finite, limit, nonzero


@define(cost=2, ulps=3, second_derivative=lambda at: -at.slope * at.xp.tanh(at.x / 2))
def sigmoid(x: Value) -> Cases:
    """1 / (1 + exp(-x)), which far below zero is exp(x)."""

    def rare() -> Value:
        is_low = x < -ordinary_limit(x)
        e = any_exp(select(is_low, x, -x))
        return select(is_low, e, 1 / (1 + e))

    return Cases(is_extreme(x), lambda: 1 / (1 + ordinary_exp(nudged(-x))), rare, is_common=True)


@gradient_of(sigmoid)
def sigmoid_grad(dy: Value, x: Value) -> Cases:
    """dy / (2 cosh(x) + 2), in which nothing cancels."""
    size = magnitude(x)
    return Cases(is_extreme(x), lambda: dy / cosh_plus(size, 0, 2), lambda: times_exp(dy, -size))


def sigmoid_slope(xp: Any, z: Any) -> Any:
    """In a framework's arrays, for second derivatives."""
    decay = xp.exp(xp.where(z > 0, -z, z))  # Unlike `abs`, it has a slope at zero.
    return decay / (1 + decay) ** 2


def _swish_second_derivative(at: Point, beta: float = 1.0) -> Any:
    z = at.xp.clip(beta * at.x, -2000, 2000)
    return beta * sigmoid_slope(at.xp, z) * (2 - z * at.xp.tanh(z / 2))


@define(
    parameters={"beta": finite},
    cost=2,
    ulps=3,
    grad_unroll=2,
    crowded={"avx512": (64,)},
    second_derivative=_swish_second_derivative,
)
def swish(x: Value, beta: Value) -> Cases:
    """x / (1 + exp(-beta x))."""
    rate = log2_e(x) * beta

    def rare() -> Value:
        near = within_reach(x, rate)
        return select(x * beta < 0, exp2(near, rate).far_times(near), x)

    cases = Cases(is_far(x, rate), lambda: x / exp2(x, -rate).plus(1), rare)
    return linear_near_zero(x, 0.5, cases, is_moderate(beta))


@gradient_of(swish)
def swish_grad(dy: Value, x: Value, beta: Value) -> Cases:
    rate = log2_e(x) * beta
    near = within_reach(nudged(x, rate), rate)
    return gated_grad(dy, near * rate.high, lambda: (exp2(near, rate), exact_product(near, beta)))


@define(cost=2, ulps=3, grad_unroll=2, second_derivative=_swish_second_derivative)
def silu(x: Value) -> Cases:
    return swish(x, x.constant(1))


@gradient_of(silu)
def silu_grad(dy: Value, x: Value) -> Cases:
    """At -a it is e (1 - a + e) / (1 + e)^2, with e = exp(-a); and at a, 1 less that."""
    size, rate = magnitude(x), -log2_e(x)

    def ordinary() -> Value:
        power = exp2(size, rate)
        e, lead = power.value, 1 - size
        product = power.times(Pair(factor := lead + e, lead - factor + e))
        square = fma(e, e + 2, 1)
        # The square's own rounding is taken out, by a second step of the division.
        inverse, excess = 1 / square, fma(e, e + 2, 1 - square)
        guess = product * inverse
        below = multiply_add(fma(-guess, excess, fma(-guess, square, product)), inverse, guess)
        return dy * select(x > 0, 1 - below, below)

    def rare() -> Value:
        near = within_reach(size, rate)
        return select(x > 0, dy, exp2(near, rate).far_times(exact_sum(-near, 1), dy))

    return Cases(size > by_type(x, 68, 660), ordinary, rare)


def gated_grad(dy: Value, doublings: Value, parts: Callable[[], tuple[Power, Pair]]) -> Cases:
    """The gradient of x sigmoid(z) is dy e (1 + w + e) / (1 + e)^2, with e = exp(z) and w = x z'.

    `parts` gives e and w, and `doublings` is roughly log2(e). The sums are in pairs.
    """

    def ordinary() -> Value:
        power, w = parts()
        e = power.value
        slope = ((w + 1 + e) * e).over(exact_sum(e, 1).squared())
        return dy * select(doublings > by_type(dy, 40, 70), 1, slope)

    def rare() -> Value:
        power, w = parts()
        return power.far_times(w + 1, dy)

    return Cases(doublings < -by_type(dy, 100, 960), ordinary, rare)


def _softplus_second_derivative(at: Point, beta: float = -1.0, threshold: float = math.inf) -> Any:
    return at.xp.where(beta * at.x > threshold, 0, beta * sigmoid_slope(at.xp, beta * at.x))


@define(
    parameters={"beta": baked(nonzero, 1), "threshold": limit},
    cost=3,
    ulps=3,
    second_derivative=_softplus_second_derivative,
)
def softplus(x: Value, beta: Value | str, threshold: Value) -> Cases:
    """(max(beta x, 0) + e + e^2 P(e)) / beta, with e = exp(-|beta x|)."""
    is_unit, beta = isinstance(beta, str), as_value(beta, x)
    z, rate = x * beta, log2_e(x) * -abs(beta)
    inverse = Pair.constant((1, 0), x) / beta

    def ordinary() -> Value:
        e = exp2(nudged(abs(x), rate), rate).value
        # Multiplying by e last keeps its square from underflowing.
        correction = e * polynomial(UNIT_LOG1P[x.dtype], e)
        if is_unit:
            excess = fma(e, correction, e) * beta
        else:
            excess = fma(e, inverse.high, e * multiply_add(correction, inverse.high, inverse.low))
        return select(z > threshold, x, select(z > 0, x, 0) + excess)

    def rare() -> Value:
        tail = exp2(within_reach(abs(x), rate), rate).far_times(inverse)
        return select((z > 0) | (z > threshold), x, tail)

    return Cases(is_far(x, rate), ordinary, rare)


@gradient_of(softplus)
def softplus_grad(dy: Value, x: Value, beta: Value | str, threshold: Value) -> Cases:
    beta = as_value(beta, x)
    z, rate = x * beta, log2_e(x) * beta

    def rare() -> Value:
        tail = exp2(within_reach(x, rate), rate).far_times(x.constant(1), dy)
        return select(z > 0, dy, tail)

    cases = Cases(is_far(x, rate), lambda: dy / exp2(nudged(x, rate), -rate).plus(1), rare)
    return cases.then(lambda result: select(z > threshold, dy, result))


@define(cost=3, ulps=3, second_derivative=_softplus_second_derivative)
def log_sigmoid(x: Value) -> Cases:
    return softplus(x, "-1", x.constant(math.inf))


@gradient_of(log_sigmoid)
def log_sigmoid_grad(dy: Value, x: Value) -> Cases:
    return softplus_grad(dy, x, "-1", x.constant(math.inf))
