"""exp, expm1 and the hyperbolic functions. All start from x = n ln(2) + r, |r| <= ln(2) / 2."""

from __future__ import annotations

from lanewise._ir import Value, fma, multiply_add
from lanewise._math.activations.cases import Cases, Halves
from lanewise._math.activations.coefficients import COSH, COTH, EXP, EXPM1, LN2, SINH
from lanewise._math.activations.floats import (
    at_least,
    at_most,
    bits_of,
    by_type,
    exponent_bias,
    flip,
    mirror,
    polynomial,
    power_of_two,
    shifter,
    sign_of,
)

_LOG2_E = 1.4426950408889634


def exp(x: Value) -> Cases:
    """2^n (1 + r + r^2 P(r)).

    Worst: 0.90 ULP in float32, at 5.201929; 0.90 in float64, at 0.35622075671643305.
    """
    return Cases(_is_extreme(x), lambda: ordinary_exp(x), lambda: times_exp(x.constant(1), x))


def exp_grad(dy: Value, x: Value) -> Cases:
    return Cases(_is_extreme(x), lambda: dy * ordinary_exp(x), lambda: times_exp(dy, x))


def expm1(x: Value) -> Cases:
    """2^n (r + r^2 P(r)) + (2^n - 1).

    Worst: 1.60 ULP in float32, at 0.38885158; 1.82 in float64, at 0.3690108129971674.
    """

    def ordinary() -> Value:
        shifted, r = _reduce(x, exponent_bias(x))
        scale = power_of_two(shifted)
        small = multiply_add(r * r, polynomial(EXPM1[x.dtype], r), r)
        # Only -0 needs its sign put back.
        return (bits_of(multiply_add(small, scale, scale - 1)) | sign_of(x)).view(x.dtype)

    return Cases(_is_extreme(x), ordinary, lambda: times_exp(x.constant(1), x) - 1)


expm1_grad = exp_grad


def sinh(x: Value) -> Cases:
    """sinh(n ln 2) cosh(r) + cosh(n ln 2) sinh(r), which needs no division.

    Worst: 1.27 ULP in float32, at 8.664869; 1.48 in float64, at 18.380493062283414.
    """
    return cosh_grad(x.constant(1), x)


def sinh_grad(dy: Value, x: Value) -> Cases:
    size = abs(x)
    return Cases(
        _is_extreme(x), lambda: dy * _cosh_plus(size, -1, 0), lambda: times_exp(dy, size, -1)
    )


def cosh(x: Value) -> Cases:
    """2^(n-1) (cosh r + sinh r) + 2^(-n-1) (cosh r - sinh r).

    Worst: 1.51 ULP in float32, at 4.5495152; 1.43 in float64, at 3.824656704188204.
    """
    return sinh_grad(x.constant(1), x)


def cosh_grad(dy: Value, x: Value) -> Cases:
    size = abs(x)

    def ordinary() -> Value:
        shifted, r = _reduce(size, exponent_bias(x) - 1)
        rising, square = power_of_two(shifted), r * r
        falling = mirror(rising, -2)
        sinh_n, cosh_n = rising - falling, rising + falling
        even = sinh_n * polynomial(COSH[x.dtype], square)
        curve = multiply_add(cosh_n * r, polynomial(SINH[x.dtype], square), even)
        return dy * (sinh_n + fma(cosh_n, r, square * curve))

    cases = Cases(_is_extreme(x), ordinary, lambda: times_exp(dy, size, -1))
    return cases.then(lambda result: flip(result, sign_of(x)))


def tanh(x: Value) -> Halves:
    """K + (1 - K^2) r / (r coth(r) + K r), with 2x = n ln(2) + 2r and K = (2^n - 1) / (2^n + 1).

    K is near the result, so the errors of the second term count for little.

    Worst: 1.83 ULP in float32, at 8.14448; 1.94 in float64, at 0.17687214121127182.
    """
    limit, offset = by_type(x, 10, 20), shifter(x) + exponent_bias(x)
    x = at_least(at_most(x, limit), -limit)
    shifted = multiply_add(x, 2 * _LOG2_E, offset)
    n, power = shifted - offset, power_of_two(shifted)
    r = fma(n, -LN2[x.dtype][0] / 2, x)  # One part will do: as n grows, 1 - K^2 shrinks faster.
    # K is negated, so that subtracting it keeps a zero's sign.
    return Halves(((1 - power) / (1 + power), r), _tanh_from_knot)


def _tanh_from_knot(minus_k: Value, r: Value) -> Value:
    slope = multiply_add(r, polynomial(COTH[r.dtype], r * r), -minus_k)
    return fma(fma(minus_k, -minus_k, 1), r / multiply_add(r, slope, 1), -minus_k)


def tanh_grad(dy: Value, x: Value) -> Cases:
    """dy / (cosh(2x) / 2 + 1 / 2), in which nothing cancels."""
    twice = abs(x + x)
    return Cases(
        _is_extreme(twice),
        lambda: dy / _cosh_plus(twice, -2, 0.5),
        lambda: times_exp(dy, -twice, 2),
    )


def ordinary_limit(x: Value) -> float:
    """Up to this magnitude, 2^(n-2) and 2^(-n-2) are normal numbers."""
    return by_type(x, 85, 706)


def ordinary_exp(x: Value) -> Value:
    shifted, r = _reduce(x, 0)
    return (bits_of(_exp_near_zero(r)) + bits_of(power_of_two(shifted))).view(x.dtype)


def times_exp(factor: Value, x: Value, doublings: int = 0) -> Value:
    """`factor * exp(x) * 2 ** doublings` for large |x|. It overflows only if the result does."""
    limit, offset = by_type(x, 200, 1500), shifter(x) + exponent_bias(x)
    shifted, r = _reduce(at_least(at_most(x, limit), -limit), doublings)
    n = shifted - shifter(x)
    third = n * (1 / 3) + offset
    step, last_step = power_of_two(third), power_of_two(n - 2 * (third - offset) + offset)
    return factor * step * step * _exp_near_zero(r) * last_step


def _is_extreme(x: Value) -> Value:
    return ~(abs(x) <= ordinary_limit(x))


def _reduce(x: Value, bias: int) -> tuple[Value, Value]:
    """`shifter + bias + n`, and r."""
    offset, (high, low) = shifter(x) + bias, LN2[x.dtype]
    shifted = multiply_add(x, _LOG2_E, offset)
    n = shifted - offset
    return shifted, multiply_add(n, -low, fma(n, -high, x))


def _exp_near_zero(r: Value) -> Value:
    return polynomial((1, 1, *EXP[r.dtype]), r)


def _cosh_plus(size: Value, doublings: int, addend: float) -> Value:
    """`(exp(size) + exp(-size)) * 2 ** doublings + addend`."""
    shifted, r = _reduce(size, exponent_bias(size) + doublings)
    rising, square = power_of_two(shifted), r * r
    falling = mirror(rising, 2 * doublings)
    even = square * polynomial(COSH[r.dtype], square)
    odd = multiply_add(r * square, polynomial(SINH[r.dtype], square), r)
    rest = multiply_add(falling, even - odd, falling + addend if addend else falling)
    return rising + multiply_add(rising, even + odd, rest)
