"""The activations' second derivatives, mostly in terms of the first, which a kernel computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from lanewise._core.activation import Activation
from lanewise.jax._calls import StaticCall
from lanewise.jax._primitive import apply

_PIECEWISE_LINEAR = ("relu", "brelu", "leaky_relu", "thresholded_relu")
_MISH_IS_STRAIGHT = 1000  # From here on even float64 holds no curvature, and products overflow.
# From x, the slope there, and a way to get the value. Products are ordered not to overflow.
_FORMULAS: dict[str, Callable[[Any, Any, Callable[[], Any]], Any]] = {
    "cos": lambda x, slope, value: -value(),
    "sin": lambda x, slope, value: -value(),
    "tan": lambda x, slope, value: 2 * value() * slope,
    "acos": lambda x, slope, value: x * slope * slope * slope,
    "asin": lambda x, slope, value: x * slope * slope * slope,
    "atan": lambda x, slope, value: x * slope * slope * -2,
    "sinh": lambda x, slope, value: value(),
    "cosh": lambda x, slope, value: value(),
    "tanh": lambda x, slope, value: -2 * value() * slope,
    "asinh": lambda x, slope, value: -x * slope * slope * slope,
    "acosh": lambda x, slope, value: -x * slope * slope * slope,
    "atanh": lambda x, slope, value: x * slope * slope * 2,
    "exp": lambda x, slope, value: slope,
    "expm1": lambda x, slope, value: slope,
    "softsign": lambda x, slope, value: -2 * jnp.sign(x) * slope / (1 + abs(x)),
    "logit": lambda x, slope, value: (x - 0.5) * slope * slope * 2,
}


def curvature(call: StaticCall, gradient: Activation, x: Any) -> Any:
    """Takes a call of `NAME_grad`. None stands for zero everywhere."""
    name = call.name.removesuffix("_grad")
    if name in _PIECEWISE_LINEAR:
        return None
    if name == "mish":
        return _of_mish(call, x, *gradient.parameters)
    (slope,) = apply(call, jnp.ones_like(x), x)
    finite = jnp.nan_to_num(x, nan=jnp.nan)  # An infinity times a slope of 0 must give the limit.
    return _FORMULAS[name](finite, slope, lambda: apply(call.changed(name), x)[0])


def _of_mish(call: StaticCall, x: Any, threshold: float) -> Any:
    """With s = softplus(x), it is tanh'(s) (2 s' + x (s'' - 2 tanh(s) s'^2))."""
    is_linear, x = x > threshold, jnp.clip(x, -_MISH_IS_STRAIGHT, _MISH_IS_STRAIGHT)
    softplus = jnp.where(is_linear, x, jax.nn.softplus(x))
    first = jnp.where(is_linear, 1, jax.nn.sigmoid(x))
    second = jnp.where(is_linear, 0, first * jax.nn.sigmoid(-x))
    factor = 2 * first + x * (second - 2 * jnp.tanh(softplus) * first * first)
    return apply(call.changed("tanh_grad"), factor, softplus)[0]
