"""sin, cos and tan. Ordinary angles are reduced by three parts of pi, and the rest exactly."""

from __future__ import annotations

import math

from lanewise._core.dtypes import integer
from lanewise._ir import Value, fma, in_step, multiply_add, select
from lanewise._math.activations.cases import Cases
from lanewise._math.activations.coefficients import COT, HALF_PI, PI, SIN
from lanewise._math.activations.floats import (
    at_most,
    bits_of,
    by_type,
    flip,
    polynomial,
    shifter,
    sign_of,
)
from lanewise._math.activations.pairs import Pair
from lanewise._math.activations.turns import reduce_large


def sin(x: Value) -> Cases:
    """(-1)^n (r + r^3 P(r^2)), with |x| = n pi + r and |r| <= pi / 2.

    Worst: 1.74 ULP in float32, at 2.4560249e+37; 1.68 in float64, at 1.7166668687282416.
    """
    size = abs(x)

    def ordinary() -> Value:
        shifted = multiply_add(size, 1 / math.pi, shifter(x))
        return _sine(_less_half_turns(size, shifted - shifter(x)), _parity(shifted), x)

    def rare() -> Value:
        parity, r = reduce_large(size, quarters=False)
        return _sine(r.high, parity, x)

    return Cases(size > _sine_limit(x), ordinary, rare)


def sin_grad(dy: Value, x: Value) -> Cases:
    return cos(x).then(lambda slope: dy * slope)


def cos(x: Value) -> Cases:
    """(-1)^n (r + r^3 P(r^2)), with |x| = (n - 1/2) pi + r and |r| <= pi / 2.

    Worst: 1.81 ULP in float32, at 0.26411742; 1.75 in float64, at 0.5558716434235972.
    """
    size = abs(x)

    def ordinary() -> Value:
        shifted = multiply_add(size, 1 / math.pi, 0.5) + shifter(x)
        return _sine(_less_half_turns(size, shifted - shifter(x) - 0.5), _parity(shifted))

    def rare() -> Value:
        parity, r = reduce_large(size, quarters=False, between=True)
        return _sine(r.high, parity)

    return Cases(size > _sine_limit(x), ordinary, rare)


def cos_grad(dy: Value, x: Value) -> Cases:
    return sin(x).then(lambda slope: -dy * slope)


def tan(x: Value) -> Cases:
    """r / K for even n and -K / r for odd, with |x| = n pi / 2 + r, |r| <= pi / 4, K = r cot(r).

    Worst: 1.48 ULP in float32, at 4.4592942e+11; 1.27 in float64, at -5.7927445953834894e+63.
    """
    size, (high, middle, low) = abs(x), HALF_PI[x.dtype]

    def ordinary() -> Value:
        shifted = multiply_add(size, 2 / math.pi, shifter(x))
        n = shifted - shifter(x)
        rough = fma(n, -high, size)
        r = multiply_add(n, -middle, rough)
        rest = multiply_add(n, -low, multiply_add(n, -middle, rough - r))
        return _tangent(_parity(shifted), Pair(r, rest), x)

    is_rare = size > by_type(x, 1600, 1.6e6)  # Where n * middle stops being exact.
    return Cases(is_rare, ordinary, lambda: _tangent(*reduce_large(size, quarters=True), x))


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
    sign = parity ^ sign_of(r if odd_in is None else flip(r, bits_of(odd_in)))
    return flip(at_most(fma(size * square, polynomial(SIN[r.dtype], square), size), 1), sign)


def _tangent(parity: Value, r: Pair, x: Value) -> Value:
    sign = in_step(parity ^ sign_of(x))  # Merged early, to free a register.
    square = r.high * r.high
    k = Pair(square.constant(1), square * polynomial(COT[square.dtype], square))
    is_odd = parity.view(integer(square.dtype.bits, signed=True)) < 0

    def either(if_odd: Pair, if_even: Pair) -> Pair:
        return Pair(
            select(is_odd, if_odd.high, if_even.high), select(is_odd, if_odd.low, if_even.low)
        )

    return flip(either(k, r).over(either(r, k)), sign)
