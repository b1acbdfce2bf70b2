"""The public gradients of the activations. Each is computed from `x`, not from the output."""

from __future__ import annotations

from typing import Any

from lanewise._ops.activation_checks import gradient
from lanewise._plan.calls import call_several, operator


@operator(gradient, arrays=2)
def cos_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy * -sin(x)`."""
    return call_several("cos_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def tan_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy * (1 + tan(x)^2)`."""
    return call_several("tan_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def acos_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `-dy / sqrt(1 - x^2)`."""
    return call_several("acos_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def sin_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy * cos(x)`."""
    return call_several("sin_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def asin_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy / sqrt(1 - x^2)`."""
    return call_several("asin_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def atan_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy / (1 + x^2)`."""
    return call_several("atan_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def sinh_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy * cosh(x)`."""
    return call_several("sinh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def cosh_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy * sinh(x)`."""
    return call_several("cosh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def asinh_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy / sqrt(x^2 + 1)`."""
    return call_several("asinh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def acosh_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy / sqrt(x^2 - 1)`."""
    return call_several("acosh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def atanh_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy / (1 - x^2)`."""
    return call_several("atanh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def relu_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy` where `x > 0`, and 0 elsewhere."""
    return call_several("relu_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def tanh_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy / cosh(x)^2`."""
    return call_several("tanh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def exp_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy * exp(x)`."""
    return call_several("exp_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def expm1_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy * exp(x)`."""
    return call_several("expm1_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def softsign_grad(dy: Any, x: Any, *, out: Any = None) -> Any:
    """Returns `dy / (1 + |x|)^2`."""
    return call_several("softsign_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def brelu_grad(dy: Any, x: Any, t_min: float = 0.0, t_max: float = 24.0, *, out: Any = None) -> Any:
    """Returns `dy` where `t_min < x < t_max`, and 0 elsewhere."""
    return call_several("brelu_grad", (dy, x), out, (t_min, t_max))


@operator(gradient, arrays=2)
def leaky_relu_grad(dy: Any, x: Any, alpha: float = 0.01, *, out: Any = None) -> Any:
    """Returns `dy` where `x > 0`, and `alpha * dy` elsewhere."""
    return call_several("leaky_relu_grad", (dy, x), out, (alpha,))


@operator(gradient, arrays=2)
def thresholded_relu_grad(dy: Any, x: Any, threshold: float = 1.0, *, out: Any = None) -> Any:
    """Returns `dy` where `x > threshold`, and 0 elsewhere."""
    return call_several("thresholded_relu_grad", (dy, x), out, (threshold,))


@operator(gradient, arrays=2)
def logit_grad(dy: Any, x: Any, eps: float | None = None, *, out: Any = None) -> Any:
    """Returns `dy / (x (1 - x))`; 0 where `eps` clamps, and without it NaN outside [0, 1]."""
    return call_several("logit_grad", (dy, x), out, (eps,))


@operator(gradient, arrays=2)
def mish_grad(dy: Any, x: Any, threshold: float = 20.0, *, out: Any = None) -> Any:
    """Returns `dy` times the derivative of `mish` at `x`."""
    return call_several("mish_grad", (dy, x), out, (threshold,))
