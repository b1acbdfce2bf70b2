"""The public gradients of the activations. Each is computed from `x`, not from the output."""

from __future__ import annotations

from typing import Any

from lanewise._core.aliases import Input, T
from lanewise._dispatch.calls import call_several
from lanewise._dispatch.operators import operator
from lanewise._ops.elementwise.api import Approximation
from lanewise._ops.elementwise.checks import gradient


@operator(gradient, arrays=2)
def cos_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * -sin(x)`.

    >>> lw.cos_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([ 0.841, -0.479, -0.909])
    """
    return call_several("cos_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def tan_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * (1 + tan(x)^2)`.

    >>> lw.tan_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([3.426, 1.298, 5.774])
    """
    return call_several("tan_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def acos_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `-dy / sqrt(1 - x^2)`.

    >>> lw.acos_grad(np.ones(3), [-0.5, 0.0, 0.5]).round(3)
    array([-1.155, -1.   , -1.155])
    """
    return call_several("acos_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def sin_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * cos(x)`.

    >>> lw.sin_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([ 0.54 ,  0.878, -0.416])
    """
    return call_several("sin_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def asin_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / sqrt(1 - x^2)`.

    >>> lw.asin_grad(np.ones(3), [-0.5, 0.0, 0.5]).round(3)
    array([1.155, 1.   , 1.155])
    """
    return call_several("asin_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def atan_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / (1 + x^2)`.

    >>> lw.atan_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.5, 0.8, 0.2])
    """
    return call_several("atan_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def sinh_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * cosh(x)`.

    >>> lw.sinh_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([1.543, 1.128, 3.762])
    """
    return call_several("sinh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def cosh_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * sinh(x)`.

    >>> lw.cosh_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([-1.175,  0.521,  3.627])
    """
    return call_several("cosh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def asinh_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / sqrt(x^2 + 1)`.

    >>> lw.asinh_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.707, 0.894, 0.447])
    """
    return call_several("asinh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def acosh_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / sqrt(x^2 - 1)`.

    >>> lw.acosh_grad(np.ones(3), [1.5, 2.0, 4.0]).round(3)
    array([0.894, 0.577, 0.258])
    """
    return call_several("acosh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def atanh_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / (1 - x^2)`.

    >>> lw.atanh_grad(np.ones(3), [-0.5, 0.0, 0.5]).round(3)
    array([1.333, 1.   , 1.333])
    """
    return call_several("atanh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def relu_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy` where `x > 0`, and 0 elsewhere.

    >>> lw.relu_grad(np.ones(3), [-1.0, 0.5, 2.0])
    array([0., 1., 1.])
    """
    return call_several("relu_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def tanh_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / cosh(x)^2`.

    >>> lw.tanh_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.42 , 0.786, 0.071])
    """
    return call_several("tanh_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def exp_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * exp(x)`.

    >>> lw.exp_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.368, 1.649, 7.389])
    """
    return call_several("exp_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def expm1_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * exp(x)`.

    >>> lw.expm1_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.368, 1.649, 7.389])
    """
    return call_several("expm1_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def softsign_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / (1 + |x|)^2`.

    >>> lw.softsign_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.25 , 0.444, 0.111])
    """
    return call_several("softsign_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def brelu_grad(
    dy: Input[T], x: Any, t_min: float = 0.0, t_max: float = 24.0, *, out: Any = None
) -> T:
    """Returns `dy` where `t_min < x < t_max`, and 0 elsewhere.

    >>> lw.brelu_grad(np.ones(3), [-1.0, 0.5, 2.0], 0, 1)
    array([0., 1., 0.])
    """
    return call_several("brelu_grad", (dy, x), out, (t_min, t_max))


@operator(gradient, arrays=2)
def leaky_relu_grad(dy: Input[T], x: Any, alpha: float = 0.01, *, out: Any = None) -> T:
    """Returns `dy` where `x > 0`, and `alpha * dy` elsewhere.

    >>> lw.leaky_relu_grad(np.ones(3), [-1.0, 0.5, 2.0], alpha=0.1).round(3)
    array([0.1, 1. , 1. ])
    """
    return call_several("leaky_relu_grad", (dy, x), out, (alpha,))


@operator(gradient, arrays=2)
def thresholded_relu_grad(
    dy: Input[T], x: Any, threshold: float = 1.0, *, value: float = 0.0, out: Any = None
) -> T:
    """Returns `dy` where `x > threshold`, and 0 elsewhere, whatever the `value`.

    >>> lw.thresholded_relu_grad(np.ones(3), [-1.0, 0.5, 2.0])
    array([0., 0., 1.])
    """
    return call_several("thresholded_relu_grad", (dy, x), out, (threshold, value))


@operator(gradient, arrays=2)
def logit_grad(dy: Input[T], x: Any, eps: float | None = None, *, out: Any = None) -> T:
    """Returns `dy / (x (1 - x))`; 0 where `eps` clamps, and without it NaN outside [0, 1].

    >>> lw.logit_grad(np.ones(3), [0.1, 0.5, 0.9]).round(3)
    array([11.111,  4.   , 11.111])
    """
    return call_several("logit_grad", (dy, x), out, (eps,))


@operator(gradient, arrays=2)
def mish_grad(dy: Input[T], x: Any, threshold: float = 20.0, *, out: Any = None) -> T:
    """Returns `dy` times the derivative of `mish` at `x`, for the same `threshold`.

    >>> lw.mish_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.059, 0.886, 1.069])
    """
    return call_several("mish_grad", (dy, x), out, (threshold,))


@operator(gradient, arrays=2)
def sigmoid_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * sigmoid(x) * sigmoid(-x)`.

    >>> lw.sigmoid_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.197, 0.235, 0.105])
    """
    return call_several("sigmoid_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def log_sigmoid_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * sigmoid(-x)`.

    >>> lw.log_sigmoid_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.731, 0.378, 0.119])
    """
    return call_several("log_sigmoid_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def silu_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy` times the derivative of `silu` at `x`.

    >>> lw.silu_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.072, 0.74 , 1.091])
    """
    return call_several("silu_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def swish_grad(dy: Input[T], x: Any, beta: float = 1.0, *, out: Any = None) -> T:
    """Returns `dy` times the derivative of `swish` at `x`, for the same `beta`.

    >>> lw.swish_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.072, 0.74 , 1.091])
    """
    return call_several("swish_grad", (dy, x), out, (beta,))


@operator(gradient, arrays=2)
def gelu_grad(dy: Input[T], x: Any, approximate: Approximation = "none", *, out: Any = None) -> T:
    """Returns `dy` times the derivative of `gelu` at `x`, for the same `approximate`.

    >>> lw.gelu_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([-0.083,  0.867,  1.085])
    """
    return call_several("gelu_grad", (dy, x), out, (approximate,))


@operator(gradient, arrays=2)
def softplus_grad(
    dy: Input[T], x: Any, beta: float = 1.0, threshold: float = 20.0, *, out: Any = None
) -> T:
    """Returns `dy * sigmoid(beta * x)`, or `dy` where `beta * x > threshold`.

    >>> lw.softplus_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.269, 0.622, 0.881])
    """
    return call_several("softplus_grad", (dy, x), out, (beta, threshold))


@operator(gradient, arrays=2)
def elu_grad(dy: Input[T], x: Any, alpha: float = 1.0, *, out: Any = None) -> T:
    """Returns `dy` where `x > 0`, and `dy * alpha * exp(x)` elsewhere.

    >>> lw.elu_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.368, 1.   , 1.   ])
    """
    return call_several("elu_grad", (dy, x), out, (alpha,))


@operator(gradient, arrays=2)
def celu_grad(dy: Input[T], x: Any, alpha: float = 1.0, *, out: Any = None) -> T:
    """Returns `dy` where `x > 0`, and `dy * exp(x / alpha)` elsewhere.

    >>> lw.celu_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.368, 1.   , 1.   ])
    """
    return call_several("celu_grad", (dy, x), out, (alpha,))


@operator(gradient, arrays=2)
def selu_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy` times the derivative of `selu` at `x`.

    >>> lw.selu_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.647, 1.051, 1.051])
    """
    return call_several("selu_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def stanh_grad(
    dy: Input[T], x: Any, scale_a: float = 0.67, scale_b: float = 1.7159, *, out: Any = None
) -> T:
    """Returns `dy * scale_a * scale_b / cosh(scale_a * x)^2`.

    >>> lw.stanh_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.756, 1.03 , 0.276])
    """
    return call_several("stanh_grad", (dy, x), out, (scale_a, scale_b))


@operator(gradient, arrays=2)
def tanh_shrink_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * tanh(x)^2`.

    >>> lw.tanh_shrink_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.58 , 0.214, 0.929])
    """
    return call_several("tanh_shrink_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def hard_sigmoid_grad(
    dy: Input[T], x: Any, slope: float = 1 / 6, offset: float = 0.5, *, out: Any = None
) -> T:
    """Returns `dy * slope` where `0 < slope * x + offset < 1`, and 0 elsewhere.

    >>> lw.hard_sigmoid_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.167, 0.167, 0.167])
    """
    return call_several("hard_sigmoid_grad", (dy, x), out, (slope, offset))


@operator(gradient, arrays=2)
def hard_swish_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * (x / 3 + 1 / 2)` inside (-3, 3), 0 below and `dy` above.

    >>> lw.hard_swish_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.167, 0.667, 1.167])
    """
    return call_several("hard_swish_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def hard_shrink_grad(dy: Input[T], x: Any, threshold: float = 0.5, *, out: Any = None) -> T:
    """Returns `dy` where `|x| > threshold`, and 0 elsewhere.

    >>> lw.hard_shrink_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([1., 0., 1.])
    """
    return call_several("hard_shrink_grad", (dy, x), out, (threshold,))


@operator(gradient, arrays=2)
def soft_shrink_grad(dy: Input[T], x: Any, threshold: float = 0.5, *, out: Any = None) -> T:
    """Returns `dy` where `|x| > threshold`, and 0 elsewhere.

    >>> lw.soft_shrink_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([1., 0., 1.])
    """
    return call_several("soft_shrink_grad", (dy, x), out, (threshold,))


@operator(gradient, arrays=2)
def relu6_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy` where `0 < x < 6`, and 0 elsewhere.

    >>> lw.relu6_grad(np.ones(3), [-1.0, 0.5, 7.0]).round(3)
    array([0., 1., 0.])
    """
    return call_several("relu6_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def clip_grad(
    dy: Input[T], x: Any, min: float | None = None, max: float | None = None, *, out: Any = None
) -> T:
    """Returns `dy` where `min <= x <= max`, and 0 elsewhere.

    >>> lw.clip_grad(np.ones(3), [-1.0, 0.5, 2.0], 0, 1).round(3)
    array([0., 1., 0.])
    """
    return call_several("clip_grad", (dy, x), out, (min, max))


@operator(gradient, arrays=2)
def affine_grad(
    dy: Input[T], x: Any, scale: float = 1.0, shift: float = 0.0, *, out: Any = None
) -> T:
    """Returns `dy * scale`, whatever the `shift`.

    >>> lw.affine_grad(np.ones(3), [-1.0, 0.5, 2.0], 2, 1).round(3)
    array([2., 2., 2.])
    """
    return call_several("affine_grad", (dy, x), out, (scale, shift))


@operator(gradient, arrays=2)
def log_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / x`.

    >>> lw.log_grad(np.ones(3), [0.5, 1.0, 4.0]).round(3)
    array([2.  , 1.  , 0.25])
    """
    return call_several("log_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def log1p_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / (1 + x)`.

    >>> lw.log1p_grad(np.ones(3), [0.5, 1.0, 4.0]).round(3)
    array([0.667, 0.5  , 0.2  ])
    """
    return call_several("log1p_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def log2_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / (x ln(2))`.

    >>> lw.log2_grad(np.ones(3), [0.5, 1.0, 4.0]).round(3)
    array([2.885, 1.443, 0.361])
    """
    return call_several("log2_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def log10_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / (x ln(10))`.

    >>> lw.log10_grad(np.ones(3), [0.5, 1.0, 4.0]).round(3)
    array([0.869, 0.434, 0.109])
    """
    return call_several("log10_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def sqrt_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy / (2 sqrt(x))`.

    >>> lw.sqrt_grad(np.ones(3), [0.5, 1.0, 4.0]).round(3)
    array([0.707, 0.5  , 0.25 ])
    """
    return call_several("sqrt_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def rsqrt_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `-dy / (2 x sqrt(x))`.

    >>> lw.rsqrt_grad(np.ones(3), [0.5, 1.0, 4.0]).round(3)
    array([-1.414, -0.5  , -0.062])
    """
    return call_several("rsqrt_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def reciprocal_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `-dy / x^2`.

    >>> lw.reciprocal_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([-1.  , -4.  , -0.25])
    """
    return call_several("reciprocal_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def square_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `2 * dy * x`.

    >>> lw.square_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([-2.,  1.,  4.])
    """
    return call_several("square_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def pow_grad(dy: Input[T], x: Any, exponent: float, *, out: Any = None) -> T:
    """Returns `dy * exponent * x^(exponent - 1)`, or 0 if `exponent` is 0.

    >>> lw.pow_grad(np.ones(3), [0.5, 1.0, 4.0], 1.5).round(3)
    array([1.061, 1.5  , 3.   ])
    """
    return call_several("pow_grad", (dy, x), out, (exponent,))


@operator(gradient, arrays=2)
def erf_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * 2 exp(-x^2) / sqrt(pi)`.

    >>> lw.erf_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0.415, 0.879, 0.021])
    """
    return call_several("erf_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def erfc_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `-dy * 2 exp(-x^2) / sqrt(pi)`.

    >>> lw.erfc_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([-0.415, -0.879, -0.021])
    """
    return call_several("erfc_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def abs_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns `dy * sign(x)`.

    >>> lw.abs_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([-1.,  1.,  1.])
    """
    return call_several("abs_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def sign_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns zeros, or NaN where `x` is.

    >>> lw.sign_grad(np.ones(3), [-1.0, 0.5, 2.0]).round(3)
    array([0., 0., 0.])
    """
    return call_several("sign_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def floor_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns zeros, or NaN where `x` is.

    >>> lw.floor_grad(np.ones(3), [-0.5, 1.5, 2.5]).round(3)
    array([0., 0., 0.])
    """
    return call_several("floor_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def ceil_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns zeros, or NaN where `x` is.

    >>> lw.ceil_grad(np.ones(3), [-0.5, 1.5, 2.5]).round(3)
    array([0., 0., 0.])
    """
    return call_several("ceil_grad", (dy, x), out, ())


@operator(gradient, arrays=2)
def round_grad(dy: Input[T], x: Any, *, out: Any = None) -> T:
    """Returns zeros, or NaN where `x` is.

    >>> lw.round_grad(np.ones(3), [-0.5, 1.5, 2.5]).round(3)
    array([0., 0., 0.])
    """
    return call_several("round_grad", (dy, x), out, ())
