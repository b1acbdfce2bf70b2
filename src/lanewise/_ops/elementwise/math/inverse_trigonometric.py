"""asin, acos and atan: a multiple of pi / 4, plus an odd polynomial on [-1/2, 1/2]."""

from __future__ import annotations

from lanewise._ir import Value, copysign, fma, minimum, multiply_add, select, sqrt
from lanewise._ops.elementwise.definition import define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases
from lanewise._ops.elementwise.math.coefficients import ASIN, ATAN, PI
from lanewise._ops.elementwise.math.floats import HUGE, at_most, flip, polynomial, sign_of
from lanewise._ops.elementwise.math.underflow import magnitude, odd, tiny


@define(
    cost=3,
    ulps=2,
    domain=(-1, 1),
    crowded={"avx512": (64,)},
    second_derivative=lambda at: at.x * at.slope * at.slope * at.slope,
)
def asin(x: Value) -> Value:
    """x + x^3 P(x^2) up to 1/2, and pi / 2 - 2 asin(sqrt((1 - x) / 2)) above."""
    size, (high, low, _) = magnitude(x), PI[x.dtype]
    is_outer, square, chord = _fold(size)
    lead = select(is_outer, -chord, size)
    start, rest = (select(is_outer, x.constant(part / 2), 0) for part in (high, low))
    tail = multiply_add(lead * square, polynomial(ASIN[x.dtype], square), rest)
    return odd(x, start + (lead + tail))


@gradient_of(asin)
def asin_grad(dy: Value, x: Value) -> Value:
    return dy / sqrt(fma(-x, x, 1))


@define(
    cost=3,
    ulps=2,
    domain=(-1, 1),
    second_derivative=lambda at: at.x * at.slope * at.slope * at.slope,
)
def acos(x: Value) -> Value:
    """pi / 2 - asin(x) up to |x| = 1/2; above, 2 asin(sqrt((1 - |x|) / 2)), or pi less that."""
    x, (high, low, _) = flip(magnitude(x), sign_of(x)), PI[x.dtype]
    is_outer, square, chord = _fold(abs(x))
    lead = select(is_outer, flip(chord, sign_of(x)), -x)
    quarters = 1 - select(is_outer, copysign(1, x), 0)
    tail = multiply_add(lead * square, polynomial(ASIN[x.dtype], square), quarters * (low / 2))
    return multiply_add(quarters, high / 2, lead) + tail


@gradient_of(acos)
def acos_grad(dy: Value, x: Value) -> Value:
    return asin_grad(-dy, x)


@define(
    cost=3,
    ulps=2,
    crowded={"avx512": (32, 64)},
    second_derivative=lambda at: at.x * at.slope * at.slope * -2,
)
def atan(x: Value) -> Value:
    """k pi / 4 + z + z^3 P(z^2): z is x up to 1/2, (x - 1) / (x + 1) up to 2, and -1 / x above."""
    size, one, (high, low, _) = magnitude(x), x.constant(1), PI[x.dtype]
    is_past_half, is_past_two = size > 0.5, size > 2
    sine, cosine = select(is_past_half, one, 0), select(is_past_two, 0, one)
    z = (select(is_past_two, 0, size) - sine) / (
        select(is_past_half, at_most(size, 1 / tiny(x)), 0) + cosine
    )
    eighths, square = sine - cosine + 1, z * z
    tail = multiply_add(z * square, polynomial(ATAN[x.dtype], square), eighths * (low / 4))
    return odd(x, multiply_add(eighths, high / 4, z + tail))


@gradient_of(atan)
def atan_grad(dy: Value, x: Value) -> Cases:
    return Cases(abs(x) > HUGE, lambda: dy / multiply_add(x, x, 1), lambda: dy / x / x)


def _fold(size: Value) -> tuple[Value, Value, Value]:
    """Whether it is above 1/2; the polynomial's argument, squared; and 2 sqrt((1 - size) / 2)."""
    folded = multiply_add(size, -0.5, 0.5)
    root = sqrt(folded)
    return size > 0.5, minimum(size * size, folded), root + root
