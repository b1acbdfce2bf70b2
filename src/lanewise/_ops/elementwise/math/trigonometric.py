"""sin, cos and tan. Ordinary angles are reduced by three parts of pi, and the rest exactly."""

from __future__ import annotations

import math

from lanewise._core.dtypes import integer
from lanewise._ir import Value, fma, in_step, multiply_add, select
from lanewise._ops.elementwise.definition import define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases
from lanewise._ops.elementwise.math.coefficients import COT, HALF_PI, PI, SIN
from lanewise._ops.elementwise.math.floats import (
    at_most,
    bits_of,
    by_type,
    flip,
    polynomial,
    shifter,
    sign_of,
)
from lanewise._ops.elementwise.math.pairs import Pair
from lanewise._ops.elementwise.math.turns import reduce_large
from lanewise._ops.elementwise.math.underflow import magnitude, oddness


@define(cost=3, ulps=2, second_derivative=lambda at: -at.value)
def sin(x: Value) -> Cases:
    """(-1)^n (r + r^3 P(r^2)), with |x| = n pi + r and |r| <= pi / 2."""
    size = magnitude(x)

    def ordinary() -> Value:
        shifted = multiply_add(size, 1 / math.pi, shifter(x))
        return _sine(_less_half_turns(size, shifted - shifter(x)), _parity(shifted), x)

    def rare() -> Value:
        parity, r = reduce_large(size, quarters=False)
        return _sine(r.high, parity, x)

    return Cases(size > _sine_limit(x), ordinary, rare)


@gradient_of(sin)
def sin_grad(dy: Value, x: Value) -> Cases:
    return cos(x).then(lambda slope: dy * slope)


@define(cost=3, ulps=2, crowded={"avx512": (64,)}, second_derivative=lambda at: -at.value)
def cos(x: Value) -> Cases:
    """(-1)^n (r + r^3 P(r^2)), with |x| = (n - 1/2) pi + r and |r| <= pi / 2."""
    size = magnitude(x)

    def ordinary() -> Value:
        shifted = multiply_add(size, 1 / math.pi, 0.5) + shifter(x)
        return _sine(_less_half_turns(size, shifted - shifter(x) - 0.5), _parity(shifted))

    def rare() -> Value:
        parity, r = reduce_large(size, quarters=False, between=True)
        return _sine(r.high, parity)

    return Cases(size > _sine_limit(x), ordinary, rare)


@gradient_of(cos)
def cos_grad(dy: Value, x: Value) -> Cases:
    return sin(x).then(lambda slope: -dy * slope)


@define(
    cost=4, ulps=2, crowded={"neon": (64,)}, second_derivative=lambda at: 2 * at.value * at.slope
)
def tan(x: Value) -> Cases:
    """r / K for even n and -K / r for odd, with |x| = n pi / 2 + r, |r| <= pi / 4, K = r cot(r)."""
    size, (high, middle, low) = magnitude(x), HALF_PI[x.dtype]

    def ordinary() -> Value:
        shifted = multiply_add(size, 2 / math.pi, shifter(x))
        n = shifted - shifter(x)
        rough = fma(n, -high, size)
        r = multiply_add(n, -middle, rough)
        rest = multiply_add(n, -low, multiply_add(n, -middle, rough - r))
        return _tangent(_parity(shifted), Pair(r, rest), x)

    is_rare = size > by_type(x, 1600, 1.6e6)  # Where n * middle stops being exact.
    return Cases(is_rare, ordinary, lambda: _tangent(*reduce_large(size, quarters=True), x))


@gradient_of(tan)
def tan_grad(dy: Value, x: Value) -> Cases:
    return tan(x).then(lambda t: dy * fma(t, t, 1))


def _sine_limit(x: Value) -> float:
    return by_type(x, 2.0**14, 2.0**30)


def _parity(shifted: Value) -> Value:
    return bits_of(shifted) << shifted.dtype.bits - 1


def _less_half_turns(size: Value, count: Value) -> Value:
    for part in PI[size.dtype]:
        size = fma(count, -part, size)
    return size


def _sine(r: Value, parity: Value, odd_in: Value | None = None) -> Value:
    """Working on |r| lets one comparison keep the result within 1."""
    size, square = abs(r), r * r
    sign = parity ^ sign_of(r)
    if odd_in is not None:
        sign ^= oddness(odd_in)
    return flip(at_most(fma(size * square, polynomial(SIN[r.dtype], square), size), 1), sign)


def _tangent(parity: Value, r: Pair, x: Value) -> Value:
    sign = in_step(parity ^ oddness(x))  # Merged early, to free a register.
    square = r.high * r.high
    k = Pair(square.constant(1), square * polynomial(COT[square.dtype], square))
    is_odd = parity.view(integer(square.dtype.bits, signed=True)) < 0

    def either(if_odd: Pair, if_even: Pair) -> Pair:
        return Pair(
            select(is_odd, if_odd.high, if_even.high), select(is_odd, if_odd.low, if_even.low)
        )

    return flip(either(k, r).over(either(r, k)), sign)
