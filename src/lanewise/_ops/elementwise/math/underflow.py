"""Keeps subnormal numbers out of multiplications, where they cost Intel's cores a microcode assist.

Comparisons, additions and integer instructions take them at full speed.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise._ir import Operand, Value, copysign, either, fma, select
from lanewise._ops.elementwise.math.cases import Cases, evaluate
from lanewise._ops.elementwise.math.floats import (
    at_least,
    at_most,
    biased_shifter,
    bits_of,
    by_type,
    flip,
    is_inside,
    largest,
    power_of_two,
    sign_of,
    smallest_normal,
)
from lanewise._ops.elementwise.math.pairs import Pair

LIFT = 64  # So many doublings make any subnormal number normal.


def tiny(x: Value) -> float:
    """Its square is lost beside 1, and its cube is still a normal number."""
    return by_type(x, 2.0**-36, 2.0**-200)


def nudged(x: Value, rate: Pair | None = None) -> Value:
    """x, or a normal number near it, for a function of `rate * x` that is flat to rounding at 0."""
    nudge = x.constant(by_type(x, 2.0**-60, 2.0**-200))
    return x + (nudge if rate is None else select(is_moderate(rate.high), nudge, 0))


def is_moderate(factor: Value) -> Value:
    """Whether its product with a tiny number is still lost beside 1."""
    return abs(factor) <= 256


def magnitude(x: Value) -> Value:
    """|x|, but not below `tiny`."""
    return at_least(abs(x), tiny(x))


def oddness(x: Value) -> Value:
    """The bits that turn `f(magnitude(x))` into f(x), if f is odd and has a slope of 1 at zero.

    They are x's sign. For a tiny x the result is the magnitude itself, which they replace by x.
    """
    return bits_of(x) ^ bits_of(magnitude(x))


def odd(x: Value, result: Value) -> Value:
    return flip(result, oddness(x))


def identity_near_zero(x: Value, formula: Callable[[Value], Value]) -> Value:
    is_tiny = abs(x) < by_type(x, 2.0**-30, 2.0**-200)
    return select(is_tiny, x, formula(select(is_tiny, 0, x)))


def linear_near_zero(
    x: Value, slope: Operand | Pair, formula: Cases | Callable[[], Value], when: Value | None = None
) -> Cases:
    """Makes a rare case, `slope * x`, of arguments that are tiny but not zero.

    `when` is a condition on the parameters, if the function is not always a line there.
    """
    size = abs(x) if when is None else select(when, abs(x), 0)
    is_tiny = is_inside(size, smallest_normal(x) * 2.0**-x.dtype.mantissa_bits, tiny(x))

    def product() -> Value:
        larger = flip(lifted(abs(x)), sign_of(x))
        if isinstance(slope, float):  # It is positive, and the last step can take it unrounded.
            return scaled_down(larger, x.constant(slope * 2.0**-LIFT))
        scaled = (
            fma(larger, slope.high, larger * slope.low)
            if isinstance(slope, Pair)
            else larger * slope
        )
        return scaled_down(scaled, x.constant(2.0**-LIFT))

    if not isinstance(formula, Cases):
        return Cases(is_tiny, formula, product)
    rare = Cases(is_tiny, lambda: evaluate(formula.rare()), product)
    return Cases(either(is_tiny, formula.is_rare, x.dtype.bits), formula.ordinary, lambda: rare)


def lifted(size: Value) -> Value:
    """`size * 2 ** LIFT`, for a small number with no sign."""
    floor = size.constant(smallest_normal(size) * 2.0**LIFT)
    normal = (bits_of(size) + (LIFT << size.dtype.mantissa_bits)).view(size.dtype)
    return select(size < smallest_normal(size), flip(size, bits_of(floor)) - floor, normal)


def ldexp(factor: Value, mantissa: Value, n: Value) -> Value:
    """`factor * mantissa * 2 ** n`, for a whole n of up to three times the largest exponent."""

    def saturated() -> Value:
        step = select(n > 0, n.constant(largest(n)), 0)
        return select(abs(factor) < math.inf, factor * step * step * step, factor) * mantissa

    def in_steps() -> Value:
        offset = biased_shifter(n)
        third = n * (1 / 3) + offset
        step, last_step = power_of_two(third), power_of_two(n - 2 * (third - offset) + offset)
        # A product that is sure to vanish must not pass through the subnormal numbers.
        is_lost = (n < by_type(n, -170, -1095)) & (abs(factor) < 512) & (abs(mantissa) < 1024)
        start = select(is_lost, copysign(0, factor), factor).fenced()
        return scaled_down(start * step * step * mantissa, last_step)

    return evaluate(Cases(abs(n) > by_type(n, 287, 2140), in_steps, saturated))


def scaled_down(x: Value, power: Value) -> Value:
    """`x * power`. The bits of a subnormal product are read off the mantissa of a sum with 1."""
    sum_with_one = fma(abs(x), at_most(power, 1) * (1 / smallest_normal(x)), 1)
    is_subnormal = (sum_with_one < 2) & (power < 1)
    subnormal = flip(sum_with_one, bits_of(x.constant(1)) ^ sign_of(x))
    return select(is_subnormal, subnormal, select(is_subnormal, 0, x).fenced() * power)
