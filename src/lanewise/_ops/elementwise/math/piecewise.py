"""The activations that need no polynomial."""

from __future__ import annotations

import math

from lanewise._ir import Value, fma, multiply_add, select
from lanewise._ops.elementwise.definition import define, gradient_of
from lanewise._ops.elementwise.math.cases import Cases
from lanewise._ops.elementwise.math.floats import HUGE, as_value, at_least, at_most, clamp, keep_nan
from lanewise._ops.elementwise.math.underflow import magnitude, odd
from lanewise._ops.elementwise.parameters import (
    baked,
    bound,
    element,
    element_limit,
    finite,
    lower_bound,
    nonnegative,
    upper_bound,
)

_SELECTS = {"cost": 1, "ulps": 0, "only_selects": True, "second_derivative": None}


@define(**_SELECTS, keeps_integers=True)
def relu(x: Value) -> Value:
    return at_least(x, 0)


@gradient_of(relu)
def relu_grad(dy: Value, x: Value) -> Value:
    return keep_nan(x, select(x > 0, dy, 0))


@define(**_SELECTS, keeps_integers=True, parameters={"t_min": bound, "t_max": bound})
def brelu(x: Value, t_min: Value, t_max: Value) -> Value:
    return at_most(at_least(x, t_min), t_max)


@gradient_of(brelu)
def brelu_grad(dy: Value, x: Value, t_min: Value, t_max: Value) -> Value:
    return keep_nan(x, select((x > t_min) & (x < t_max), dy, 0))


@define(parameters={"alpha": finite}, cost=1, ulps=2, second_derivative=None)
def leaky_relu(x: Value, alpha: Value) -> Value:
    """One product, by alpha in the working precision."""
    # The limit of 0 * x is zero, where the product with an infinity is NaN.
    floor = select(alpha.equals(0), x.constant(-1), -math.inf)
    return select(x < 0, at_least(x, floor) * alpha, x)


@gradient_of(leaky_relu)
def leaky_relu_grad(dy: Value, x: Value, alpha: Value) -> Value:
    return keep_nan(x, select(x > 0, dy, dy * alpha))


@define(**_SELECTS, parameters={"threshold": bound, "value": element})
def thresholded_relu(x: Value, threshold: Value, value: Value) -> Value:
    return select(x <= threshold, value, x)


@gradient_of(thresholded_relu)
def thresholded_relu_grad(dy: Value, x: Value, threshold: Value, value: Value) -> Value:
    return keep_nan(x, select(x > threshold, dy, 0))


@define(
    cost=1, ulps=2, second_derivative=lambda at: -2 * at.xp.sign(at.x) * at.slope / (1 + abs(at.x))
)
def softsign(x: Value) -> Value:
    """x / (1 + |x|). The sum's rounding is corrected while the divider works on the next."""
    size = at_most(magnitude(x), HUGE)
    rough, excess = size / (size + 1), size + 1 - 1 - size
    return odd(x, at_most(multiply_add(excess, fma(-rough, rough, rough), rough), 1))


@gradient_of(softsign)
def softsign_grad(dy: Value, x: Value) -> Cases:
    size = magnitude(x)
    return Cases(
        size > HUGE, lambda: dy / multiply_add(size, size + 2, 1), lambda: dy / size / size
    )


@define(**_SELECTS, keeps_integers=True)
def relu6(x: Value) -> Value:
    return brelu(x, x.constant(0), x.constant(6))


@gradient_of(relu6)
def relu6_grad(dy: Value, x: Value) -> Value:
    return brelu_grad(dy, x, x.constant(0), x.constant(6))


@define(**_SELECTS, keeps_integers=True, parameters={"min": lower_bound, "max": upper_bound})
def clip(x: Value, low: Value, high: Value) -> Value:
    return brelu(x, low, high)


@gradient_of(clip)
def clip_grad(dy: Value, x: Value, low: Value, high: Value) -> Value:
    return keep_nan(x, select((x >= low) & (x <= high), dy, 0))


@define(**_SELECTS, parameters={"threshold": element_limit})
def hard_shrink(x: Value, threshold: Value) -> Value:
    return select(abs(x) <= threshold, 0, x)


@define(parameters={"threshold": nonnegative}, cost=1, ulps=0.5, second_derivative=None)
def soft_shrink(x: Value, threshold: Value) -> Value:
    return x - clamp(x, threshold)


@gradient_of(hard_shrink, soft_shrink)
def shrink_grad(dy: Value, x: Value, threshold: Value) -> Value:
    return keep_nan(x, select(abs(x) > threshold, dy, 0))


@define(parameters={"scale": finite, "shift": finite}, cost=1, ulps=0.5, second_derivative=None)
def affine(x: Value, scale: Value, shift: Value) -> Value:
    return fma(x, scale, shift)


@gradient_of(affine)
def affine_grad(dy: Value, x: Value, scale: Value, shift: Value) -> Value:
    return keep_nan(x, dy * scale)


@define(
    parameters={"slope": baked(finite, 1 / 6), "offset": finite},
    cost=1,
    ulps=2,
    second_derivative=None,
)
def hard_sigmoid(x: Value, slope: Value | str, offset: Value) -> Value:
    """The default slope counts as exactly 1/6, so that the kinks are at -3 and 3."""
    line = fma(offset, 6, x) * (1 / 6) if isinstance(slope, str) else fma(x, slope, offset)
    return at_most(at_least(line, 0), 1)


@gradient_of(hard_sigmoid)
def hard_sigmoid_grad(dy: Value, x: Value, slope: Value | str, offset: Value) -> Value:
    above, below = (
        fma(start, 6, x) if isinstance(slope, str) else fma(x, slope, start)
        for start in (offset, offset - 1)
    )
    return keep_nan(x, select((above > 0) & (below < 0), dy * as_value(slope, x), 0))


@define(
    cost=1,
    ulps=3,
    second_derivative=lambda at: at.xp.where(abs(at.x) < 3, at.xp.ones_like(at.x) / 3, 0),
)
def hard_swish(x: Value) -> Value:
    x = at_least(x, -3)
    return x * at_most((x + 3) * (1 / 6), 1)


@gradient_of(hard_swish)
def hard_swish_grad(dy: Value, x: Value) -> Value:
    return select(x <= -3, 0, select(x >= 3, dy, dy * ((x + 1.5) * (1 / 3))))
