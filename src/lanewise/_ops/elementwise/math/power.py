"""pow, as 2^(y log2 x). The logarithm is a pair, since y multiplies its error."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from lanewise._ir import Value, choose, fma, multiply_add, rint, select, sqrt
from lanewise._ops.elementwise.definition import Point, define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases
from lanewise._ops.elementwise.math.coefficients import (
    EIGHTHS,
    EIGHTHS_REST,
    FINE_ATANH,
    FINE_ATANH_TAIL,
    FINE_EXP2,
    THIRD,
)
from lanewise._ops.elementwise.math.floats import (
    as_value,
    at_most,
    bits_of,
    by_type,
    clamp,
    flip,
    keep_nan,
    largest,
    polynomial,
    shifter,
    sign_of,
)
from lanewise._ops.elementwise.math.log import reduced, reduced_from_any
from lanewise._ops.elementwise.math.pairs import Pair, exact_product, exact_sum
from lanewise._ops.elementwise.math.powers_of_two import farthest, log2_e
from lanewise._ops.elementwise.math.underflow import ldexp
from lanewise._ops.elementwise.parameters import baked, number

_LARGE_EXPONENT = 16  # Above it, the logarithm's second term must be a pair too.


class _Exponent(NamedTuple):
    value: Value
    rest: Value | None  # What rounding took from it.
    is_whole: Value
    is_odd: Value


def _second_derivative(at: Point, exponent: float) -> Any:
    if exponent in (0, 1):
        return at.xp.zeros_like(at.x)
    return exponent * (exponent - 1) * at.x ** (exponent - 2)


@define(
    parameters={"exponent": baked(number, 2, 3, 0.5, -1)},
    cost=4,
    ulps=1,
    domain=(0, math.inf),
    unroll=2,
    grad_unroll=2,
    crowded={"avx512": (32, 64)},
    second_derivative=_second_derivative,
)
def pow(x: Value, exponent: Value | str) -> Value | Cases:
    """The exponent may differ from lane to lane. Special values are C's."""
    match exponent:
        case "2":
            return x * x
        case "3":
            square = exact_product(x, x)
            # Where the cube overflows, the second term must be neither infinite nor NaN.
            rest, most = square.low * x, by_type(x, 2.0**120, 2.0**1000)
            rest = select(rest < most, rest, most).fenced()
            return fma(square.high, x, select(rest > -most, rest, -most))
        case "0.5":
            return select(x.equals(-math.inf), math.inf, sqrt(x) + 0.0)
        case "-1":
            return 1 / x
    y = as_value(exponent, x)
    return _power(x, _Exponent(y, None, _is_whole(y), _is_whole(y) & ~_is_whole(y * 0.5)))


@gradient_of(pow)
def pow_grad(dy: Value, x: Value, exponent: Value | str) -> Value | Cases:
    """dy y x^(y - 1), and 0 for y = 0."""
    match exponent:
        case "2":
            return (dy + dy) * x
        case "3":
            return dy * x * x * 3
        case "-1":
            return -dy / x / x
    y = as_value(exponent, x)
    less = exact_sum(clamp(y, largest(y)), -1)
    cases = _power(x, _Exponent(less.high, less.low, _is_whole(y), _is_whole(y * 0.5)), dy * y)
    return cases.then(lambda result: select(y.equals(0), keep_nan(x, x.constant(0)), result))


def _is_whole(y: Value) -> Value:
    return rint(y).equals(y)


def _power(x: Value, y: _Exponent, factor: Value | None = None) -> Cases:
    # Under a fractional exponent a negative x keeps its sign, which makes it rare.
    top_bit = sign_of(x.constant(-1))
    base = (bits_of(x) & select(y.is_whole, ~top_bit, ~top_bit.constant(0))).view(x.dtype)
    sign = bits_of(x) & select(y.is_odd, top_bit, 0)

    def ordinary() -> Value:
        k, f = reduced(base)
        shifted, excess = _exp2_of_log(k, _atanh(f, is_precise=False), y.value, y.rest)
        # The three bits of the index land in the mantissa, so the table has them taken out.
        places = x.dtype.mantissa_bits - 3
        steps = [x.dtype.bits_of(t) - (j << places) for j, t in enumerate(EIGHTHS[x.dtype])]
        table = np.array(steps, f"i{x.dtype.itemsize}").view(x.dtype.name).tolist()
        index = bits_of(shifted)
        power = (bits_of(choose(table, index)) + (index << places)).view(x.dtype)
        result = fma(power, excess, power)
        return result if factor is None else factor * result

    def rare() -> Value:
        size, one = abs(x), x.constant(1)
        k, f = reduced_from_any(size)
        half_log = _atanh(f, is_precise=True)
        doublings = multiply_add(half_log.high, 2 / math.log(2), k)
        # An exponent that is sure to overflow or underflow is brought within reach.
        near = clamp(y.value, at_most(farthest(x) / abs(doublings), 2.0**70))
        shifted, excess = _exp2_of_log(k, half_log, near, y.rest)
        step, eighths = choose(EIGHTHS[x.dtype], bits_of(shifted)), shifted - shifter(x) / 8
        scale = one if factor is None else factor
        result = ldexp(scale, fma(step, excess, step), eighths.intrinsic("llvm.floor"))
        limit = select((size > 1) ^ (y.value < 0), x.constant(math.inf), 0)
        is_huge_exponent = (abs(y.value) >= largest(x)) & size.differs(1)
        result = select(
            size.equals(0) | size.equals(math.inf) | is_huge_exponent, scale * limit, result
        )
        result = select((base < 0) & (size < math.inf), math.nan, result)
        result = keep_nan(y.value, keep_nan(x, result))
        return select(y.value.equals(0) | x.equals(1), scale, result)

    # Bases between 2^-reach and 2^reach have a result that is well within the normal numbers.
    size = abs(y.value)
    reach = at_most(by_type(x, 120, 1016) / size, by_type(x, 125, 1021))
    reach = select(size <= _LARGE_EXPONENT, reach, 0)
    span = bits_of(reach + shifter(x) - 1) << x.dtype.mantissa_bits
    span = select(reach > 0, span, 0)
    is_rare = bits_of(base) - (bits_of(x.constant(1)) - span) >= span + span

    def with_gaps() -> Cases:
        is_gap = ~(abs(x) > 0) & (size > 0)  # A zero or a NaN.
        limit = keep_nan(x, select(y.value < 0, x.constant(math.inf), 0))
        return Cases(is_rare & ~is_gap, lambda: select(is_gap, limit, ordinary()), rare)

    is_value = factor is None
    cases = Cases(is_rare, ordinary, with_gaps if is_value else rare, is_common=is_value)
    return cases.then(lambda result: flip(result, sign))


def _atanh(f: Value, *, is_precise: bool) -> Pair:
    """log(1 + f) / 2 = s + s^3 P(s^2), with s = f / (2 + f)."""
    inverse = 1 / (f + 2)
    s = f * inverse
    square = s * s
    error = fma(-s, f, multiply_add(s, -2, f)) * inverse
    error = multiply_add(error, square, error)
    if not is_precise:
        return Pair(s, multiply_add(s * square, polynomial(FINE_ATANH[f.dtype], square), error))
    cube, (third, third_rest) = exact_product(s, s) * s, THIRD[f.dtype]
    series = polynomial((third_rest, *FINE_ATANH_TAIL[f.dtype]), square)
    total = cube * f.constant(third) + s
    low = total.low + multiply_add(cube.high, series, multiply_add(error, square * square, error))
    return exact_sum(total.high, low)


def _exp2_of_log(k: Value, half_log: Pair, y: Value, rest: Value | None) -> tuple[Value, Value]:
    """2^(y (k + 2 half_log / ln 2)) = 2^(n / 8) (1 + excess). Gives shifted n and the excess."""
    rate, rough = log2_e(y) * (y + y), half_log.high + half_log.low
    shifted = multiply_add(rate.high, rough, y * k) + shifter(y) / 8
    r = fma(rate.high, half_log.high, fma(y, k, shifter(y) / 8 - shifted))
    low = multiply_add(rate.high, half_log.low, rate.low * rough)
    if rest is not None:
        low = multiply_add(rest, multiply_add(rough, 2 / math.log(2), k), low)
    r += low
    table_error = choose(EIGHTHS_REST[y.dtype], bits_of(shifted))
    return shifted, multiply_add(r, polynomial(FINE_EXP2[y.dtype], r), table_error)
