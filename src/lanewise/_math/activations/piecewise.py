"""The activations that need no polynomial. relu and brelu also take integers."""

from __future__ import annotations

import math

from lanewise._ir import Value, multiply_add, select, unordered
from lanewise._math.activations.cases import Cases
from lanewise._math.activations.floats import HUGE, at_least, at_most, bits_of, flip, sign_of


def relu(x: Value) -> Value:
    return at_least(x, 0)


def relu_grad(dy: Value, x: Value) -> Value:
    return _keep_nan(x, select(x > 0, dy, 0))


def brelu(x: Value, t_min: Value, t_max: Value) -> Value:
    return at_most(at_least(x, t_min), t_max)


def brelu_grad(dy: Value, x: Value, t_min: Value, t_max: Value) -> Value:
    return _keep_nan(x, select((x > t_min) & (x < t_max), dy, 0))


def leaky_relu(x: Value, alpha: Value) -> Value:
    """One product, by alpha in the working precision."""
    # The limit of 0 * x is zero, where the product with an infinity is NaN.
    floor = select(alpha.equals(0), x.constant(-1), -math.inf)
    return select(x < 0, at_least(x, floor) * alpha, x)


def leaky_relu_grad(dy: Value, x: Value, alpha: Value) -> Value:
    return _keep_nan(x, select(x > 0, dy, dy * alpha))


def thresholded_relu(x: Value, threshold: Value) -> Value:
    return select(x <= threshold, 0, x)


def thresholded_relu_grad(dy: Value, x: Value, threshold: Value) -> Value:
    return _keep_nan(x, select(x > threshold, dy, 0))


def softsign(x: Value) -> Value:
    """x / (1 + |x|), which rounds twice.

    Worst: 1.50 ULP in float32, at 2047.3749; 1.50 in float64, at -16383.079850958498.
    """
    size = at_most(abs(x), HUGE)
    return flip(size / (size + 1), sign_of(x))


def softsign_grad(dy: Value, x: Value) -> Cases:
    size = abs(x)
    return Cases(
        size > HUGE, lambda: dy / multiply_add(size, size + 2, 1), lambda: dy / size / size
    )


def _keep_nan(x: Value, result: Value) -> Value:
    if not x.dtype.is_float:
        return result
    # All ones is a NaN, so the comparison's own mask can be merged in.
    bits = bits_of(result)
    return (bits | select(unordered(x, x), ~bits.constant(0), 0)).view(x.dtype)
