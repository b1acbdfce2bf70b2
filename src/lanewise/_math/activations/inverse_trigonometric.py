"""asin, acos and atan: a multiple of pi / 4, plus an odd polynomial on [-1/2, 1/2]."""

from __future__ import annotations

from lanewise._ir import Value, copysign, fma, minimum, multiply_add, select, sqrt
from lanewise._math.activations.cases import Cases
from lanewise._math.activations.coefficients import ASIN, ATAN, PI
from lanewise._math.activations.floats import HUGE, flip, polynomial, sign_of


def asin(x: Value) -> Value:
    """x + x^3 P(x^2) up to 1/2, and pi / 2 - 2 asin(sqrt((1 - x) / 2)) above.

    Worst: 1.66 ULP in float32, at 0.5350616; 1.73 in float64, at 0.5075547214367229.
    """
    size, (high, low, _) = abs(x), PI[x.dtype]
    is_outer, square, chord = _fold(size)
    lead = select(is_outer, -chord, size)
    start, rest = (select(is_outer, x.constant(part / 2), 0) for part in (high, low))
    tail = multiply_add(lead * square, polynomial(ASIN[x.dtype], square), rest)
    return flip(start + (lead + tail), sign_of(x))


def asin_grad(dy: Value, x: Value) -> Value:
    return dy / sqrt(fma(-x, x, 1))


def acos(x: Value) -> Value:
    """pi / 2 - asin(x) up to |x| = 1/2; above, 2 asin(sqrt((1 - |x|) / 2)), or pi less that.

    Worst: 1.17 ULP in float32, at -0.52758694; 1.18 in float64, at 0.5664297083062506.
    """
    high, low, _ = PI[x.dtype]
    is_outer, square, chord = _fold(abs(x))
    lead = select(is_outer, flip(chord, sign_of(x)), -x)
    quarters = 1 - select(is_outer, copysign(1, x), 0)
    tail = multiply_add(lead * square, polynomial(ASIN[x.dtype], square), quarters * (low / 2))
    return multiply_add(quarters, high / 2, lead) + tail


def acos_grad(dy: Value, x: Value) -> Value:
    return asin_grad(-dy, x)


def atan(x: Value) -> Value:
    """k pi / 4 + z + z^3 P(z^2): z is x up to 1/2, (x - 1) / (x + 1) up to 2, and -1 / x above.

    Worst: 1.43 ULP in float32, at 0.5017882; 1.38 in float64, at 0.500000912314749.
    """
    size, one, (high, low, _) = abs(x), x.constant(1), PI[x.dtype]
    is_past_half, is_past_two = size > 0.5, size > 2
    sine, cosine = select(is_past_half, one, 0), select(is_past_two, 0, one)
    z = (select(is_past_two, 0, size) - sine) / (select(is_past_half, size, 0) + cosine)
    eighths, square = sine - cosine + 1, z * z
    tail = multiply_add(z * square, polynomial(ATAN[x.dtype], square), eighths * (low / 4))
    return flip(multiply_add(eighths, high / 4, z + tail), sign_of(x))


def atan_grad(dy: Value, x: Value) -> Cases:
    return Cases(abs(x) > HUGE, lambda: dy / multiply_add(x, x, 1), lambda: dy / x / x)


def _fold(size: Value) -> tuple[Value, Value, Value]:
    """Whether it is above 1/2; the polynomial's argument, squared; and 2 sqrt((1 - size) / 2)."""
    folded = multiply_add(size, -0.5, 0.5)
    root = sqrt(folded)
    return size > 0.5, minimum(size * size, folded), root + root
