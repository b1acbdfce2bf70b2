"""erf, erfc and both forms of gelu. None is computed as 1 + erf, which cancels in the tail."""

from __future__ import annotations

import math
from typing import Any

from lanewise._core.dtypes import F32
from lanewise._ir import Value, fma, multiply_add, select
from lanewise._ops.elementwise.definition import Point, define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases
from lanewise._ops.elementwise.math.coefficients import (
    CUBIC_GELU,
    ERF_SLOPE,
    LN2,
    MILLS,
    NORMAL_PEAK,
    SHORT_EXP2,
    SHORT_LN2,
)
from lanewise._ops.elementwise.math.floats import (
    at_least,
    at_most,
    biased_shifter,
    bits_of,
    by_type,
    clamp,
    flip,
    polynomial,
    shifter,
    sign_of,
)
from lanewise._ops.elementwise.math.intervals import Local, on_interval, on_widening_interval
from lanewise._ops.elementwise.math.logistic import gated_grad, sigmoid_slope
from lanewise._ops.elementwise.math.pairs import Pair, exact_product
from lanewise._ops.elementwise.math.powers_of_two import Power, exp2, log2_e
from lanewise._ops.elementwise.math.tables import ERF, GELU_SLOPE, LOG_ERFC, LOG_NORMAL_TAIL
from lanewise._ops.elementwise.math.underflow import linear_near_zero, magnitude
from lanewise._ops.elementwise.parameters import one_of

_LAST_TABULATED = 11.99  # Standard deviations. Beyond them, a tail has its asymptotic form.


def _erf_second_derivative(at: Point) -> Any:
    return at.x * at.slope * -2


@define(cost=3, ulps=1, crowded={"neon": (64,)}, second_derivative=_erf_second_derivative)
def erf(x: Value) -> Cases:
    """min(x, c), plus one of eight polynomials, whose errors are small beside the result."""
    density = by_type(x, 1.875, 1.40625)  # Intervals in a unit. The third starts at c.

    def ordinary() -> Value:
        size = at_most(abs(x), by_type(x, 3.99, 6))
        place = size if x.dtype == F32 else at_most(size, 7 / density)  # The last is longer.
        index = bits_of(fma(place, density, shifter(x)))
        rest = on_interval(ERF[x.dtype], size, index).value
        return flip(at_most(size, 1.5 / density) + rest, sign_of(x))

    return linear_near_zero(x, Pair.constant(ERF_SLOPE[x.dtype], x), ordinary)


@gradient_of(erf)
def erf_grad(dy: Value, x: Value) -> Cases:
    size, factor = magnitude(x), Pair.constant(ERF_SLOPE[x.dtype], x)
    return Cases(
        size > by_type(x, 9, 26),
        lambda: dy * _gaussian(size, 1).times(factor),
        lambda: _gaussian(_within_reach(size, 1), 1).far_times(factor, dy),
    )


@define(
    cost=4,
    ulps=3,
    crowded={"avx512": (64,), "neon": (64,)},
    is_long_chain=lambda: True,
    second_derivative=_erf_second_derivative,
)
def erfc(x: Value) -> Cases:
    size = magnitude(x)

    def ordinary() -> Value:
        return _tail(size, on_widening_interval(LOG_ERFC[x.dtype], size, 3, 2), 1).value

    def rare() -> Value:
        near = _within_reach(size, 1)
        factor = _mills(0.5 / (near * near), ERF_SLOPE[x.dtype]) / (near + near)
        return _gaussian(near, 1).far_times(factor)

    return Cases(size > 8.99, ordinary, rare).then(lambda tail: select(x < 0, 2 - tail, tail))


@gradient_of(erfc)
def erfc_grad(dy: Value, x: Value) -> Cases:
    return erf_grad(-dy, x)


def _gelu_second_derivative(at: Point, approximate: str) -> Any:
    xp, x = at.xp, at.xp.clip(at.x, -50, 50)
    if approximate == "none":
        return xp.exp(x * x / -2) * (2 - x * x) / math.sqrt(2 * math.pi)
    linear = math.sqrt(8 / math.pi)
    cubic = 0.044715 * linear * x * x
    z, rise = x * (linear + cubic), linear + 3 * cubic
    return sigmoid_slope(xp, z) * (2 * rise + 6 * cubic - x * rise * rise * xp.tanh(z / 2))


@define(
    parameters={"approximate": one_of("none", "tanh")},
    cost=4,
    ulps=3,
    grad_unroll=2,
    crowded={"avx512": (64,), "neon": (64,)},
    is_long_chain=lambda approximate: approximate == "none",
    second_derivative=_gelu_second_derivative,
)
def gelu(x: Value, approximate: str) -> Cases:
    """max(x, 0) - |x| Q(|x|), where Q is the normal distribution's tail; or x sigmoid(2u)."""
    return linear_near_zero(x, 0.5, _cubic_gelu(x) if approximate == "tanh" else _exact_gelu(x))


def _exact_gelu(x: Value) -> Cases:
    size = abs(x)

    def ordinary() -> Value:
        tail = _tail(size, on_widening_interval(LOG_NORMAL_TAIL[x.dtype], size, 4, 2), 2)
        product = multiply_add(size, tail.r * tail.series, size)
        return multiply_add(-product, tail.scale, at_least(x, 0))

    def rare() -> Value:
        near = _within_reach(size, 2)
        factor = _mills(1 / (near * near), NORMAL_PEAK[x.dtype])
        return select(x > 0, x, _gaussian(near, 2).far_times(-factor))

    return Cases(size > _LAST_TABULATED, ordinary, rare)


def _cubic_gelu(x: Value) -> Cases:
    def rare() -> Value:
        near = clamp(x, by_type(x, 13.75, 27.5))
        return select(x > 0, x, exp2(near, _cubic_rate(near)).far_times(near))

    return Cases(abs(x) > by_type(x, 9.75, 21), lambda: x / exp2(x, -_cubic_rate(x)).plus(1), rare)


@gradient_of(gelu)
def gelu_grad(dy: Value, x: Value, approximate: str) -> Cases:
    if approximate == "tanh":
        return _cubic_gelu_grad(dy, x)
    size = magnitude(x)

    def ordinary() -> Value:
        local = on_widening_interval(GELU_SLOPE[x.dtype], size, 4, 2)
        factor = Pair(high := local.value, fma(local.r, local.slope, local.constant - high))
        below = _gaussian(size, 2).times(factor)
        return dy * select(x > 0, 1 - below, below)

    def rare() -> Value:
        near, peak = _within_reach(size, 2), NORMAL_PEAK[x.dtype]
        tail = _mills(1 / (near * near), peak)
        factor = Pair.constant(peak, x) * -near + (tail.high + tail.low) / near
        return select(x > 0, dy, _gaussian(near, 2).far_times(factor, dy))

    return Cases(size > _LAST_TABULATED, ordinary, rare)


def _cubic_gelu_grad(dy: Value, x: Value) -> Cases:
    near = flip(at_most(magnitude(x), by_type(x, 13.75, 27.5)), sign_of(x))
    rate, (linear, linear_rest, _, _) = _cubic_rate(near), CUBIC_GELU[x.dtype]

    def parts() -> tuple[Power, Pair]:
        rise = (rate * x.constant(3) + Pair.constant((-2 * linear, -2 * linear_rest), x)) * near
        ln2 = Pair.constant(LN2[x.dtype], x)
        w = ln2 * rise.high
        return exp2(near, rate), Pair(w.high, multiply_add(rise.low, ln2.high, w.low))

    return gated_grad(dy, near * rate.high, parts)


def _cubic_rate(x: Value) -> Pair:
    """2u / (x ln 2), which is A + B x^2. A's first part is short, so taking it away is exact."""
    linear, linear_rest, cubic, cubic_rest = CUBIC_GELU[x.dtype]
    square = exact_product(x, x)
    high = fma(square.high, cubic, linear)
    rest = multiply_add(square.low, cubic, multiply_add(square.high, cubic_rest, linear_rest))
    return Pair(high, fma(square.high, cubic, linear - high) + rest)


def _tail(size: Value, correction: Local, spread: int) -> Power:
    """2^(-v / step), with v = size^2 + correction, for a step that is nearly `spread * ln(2)`.

    The step and the correction's constant are short, so the square meets them with one rounding.
    """
    step, offset = spread * SHORT_LN2, biased_shifter(size)
    shifted = multiply_add(multiply_add(size, size, correction.value), -1 / step, offset)
    rest = fma(size, size, multiply_add(shifted - offset, step, correction.constant))
    rest = fma(correction.r, correction.slope, rest)
    series = [c / (-spread) ** n for n, c in enumerate(SHORT_EXP2[size.dtype], 1)]
    return Power(shifted, rest, polynomial(series, rest))


def _gaussian(size: Value, spread: int) -> Power:
    """exp(-size^2 / spread)."""
    return exp2(size, log2_e(size) * (size * (-1 / spread)))


def _within_reach(size: Value, spread: int) -> Value:
    return at_most(size, by_type(size, 14.25, 38.75) * math.sqrt(spread))


def _mills(v: Value, factor: tuple[float, ...]) -> Pair:
    """A constant times x Q(x) / phi(x), for v = 1 / x^2."""
    high, low = factor
    return Pair(v.constant(high), multiply_add(v * high, polynomial(MILLS[v.dtype], v), low))
