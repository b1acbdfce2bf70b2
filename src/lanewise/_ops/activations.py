"""The public activations.

All take `out=`, which may be `x`. With `quant=(scale, zero_point)`, int8 or uint8 stands for
real numbers, and the result is quantized by `out_quant`, which defaults to `quant`.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from lanewise._ops.activation_checks import activation
from lanewise._plan.calls import call, operator

Quant: TypeAlias = tuple[float, int] | None


@operator(activation)
def cos(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the cosine of each element, in radians."""
    return call("cos", x, out, (quant, out_quant))


@operator(activation)
def tan(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the tangent of each element, in radians."""
    return call("tan", x, out, (quant, out_quant))


@operator(activation)
def acos(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the arc cosine, in [0, pi]. It is NaN outside [-1, 1]."""
    return call("acos", x, out, (quant, out_quant))


@operator(activation)
def sin(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the sine of each element, in radians."""
    return call("sin", x, out, (quant, out_quant))


@operator(activation)
def asin(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the arc sine, in [-pi/2, pi/2]. It is NaN outside [-1, 1]."""
    return call("asin", x, out, (quant, out_quant))


@operator(activation)
def atan(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the arc tangent, in [-pi/2, pi/2]."""
    return call("atan", x, out, (quant, out_quant))


@operator(activation)
def sinh(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the hyperbolic sine of each element."""
    return call("sinh", x, out, (quant, out_quant))


@operator(activation)
def cosh(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the hyperbolic cosine of each element."""
    return call("cosh", x, out, (quant, out_quant))


@operator(activation)
def asinh(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the inverse hyperbolic sine of each element."""
    return call("asinh", x, out, (quant, out_quant))


@operator(activation)
def acosh(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the inverse hyperbolic cosine. It is NaN below 1."""
    return call("acosh", x, out, (quant, out_quant))


@operator(activation)
def atanh(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the inverse hyperbolic tangent. It is NaN outside [-1, 1]."""
    return call("atanh", x, out, (quant, out_quant))


@operator(activation)
def relu(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns `max(x, 0)`. NaN stays NaN, and integers keep their dtype."""
    return call("relu", x, out, (quant, out_quant))


@operator(activation)
def tanh(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns the hyperbolic tangent, in [-1, 1]."""
    return call("tanh", x, out, (quant, out_quant))


@operator(activation)
def exp(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns e to the power of each element."""
    return call("exp", x, out, (quant, out_quant))


@operator(activation)
def expm1(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns `exp(x) - 1`, without losing digits near 0."""
    return call("expm1", x, out, (quant, out_quant))


@operator(activation)
def softsign(x: Any, *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> Any:
    """Returns `x / (1 + |x|)`."""
    return call("softsign", x, out, (quant, out_quant))


@operator(activation)
def brelu(
    x: Any,
    t_min: float = 0.0,
    t_max: float = 24.0,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> Any:
    """Returns `min(max(x, t_min), t_max)`. Integers keep their dtype."""
    return call("brelu", x, out, (t_min, t_max, quant, out_quant))


@operator(activation)
def leaky_relu(
    x: Any, alpha: float = 0.01, *, quant: Quant = None, out_quant: Quant = None, out: Any = None
) -> Any:
    """Returns `x` where it is positive, and `alpha * x` elsewhere."""
    return call("leaky_relu", x, out, (alpha, quant, out_quant))


@operator(activation)
def thresholded_relu(
    x: Any, threshold: float = 1.0, *, quant: Quant = None, out_quant: Quant = None, out: Any = None
) -> Any:
    """Returns 0 where `x <= threshold`, and `x` elsewhere."""
    return call("thresholded_relu", x, out, (threshold, quant, out_quant))


@operator(activation)
def logit(
    x: Any,
    eps: float | None = None,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> Any:
    """Returns `log(x / (1 - x))`, of `x` clamped to `[eps, 1 - eps]` if `eps` is given."""
    return call("logit", x, out, (eps, quant, out_quant))


@operator(activation)
def mish(
    x: Any,
    threshold: float = 20.0,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> Any:
    """Returns `x * tanh(softplus(x))`, where `softplus(x)` is `x` above the threshold."""
    return call("mish", x, out, (threshold, quant, out_quant))
