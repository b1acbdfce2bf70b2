"""The public activations. Their `out` may be `x`."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from lanewise._core.aliases import Input, T
from lanewise._dispatch.calls import call
from lanewise._dispatch.operators import operator
from lanewise._ops.elementwise.checks import activation

Quant: TypeAlias = tuple[float, int] | None
Approximation: TypeAlias = Literal["none", "tanh"]


@operator(activation)
def cos(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the cosine of each element, in radians.

    >>> lw.cos([-1.0, 0.5, 2.0]).round(3)
    array([ 0.54 ,  0.878, -0.416])
    """
    return call("cos", x, out, (quant, out_quant))


@operator(activation)
def tan(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the tangent of each element, in radians.

    >>> lw.tan([-1.0, 0.5, 2.0]).round(3)
    array([-1.557,  0.546, -2.185])
    """
    return call("tan", x, out, (quant, out_quant))


@operator(activation)
def acos(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the arc cosine, in [0, pi]. It is NaN outside [-1, 1].

    >>> lw.acos([-0.5, 0.0, 0.5]).round(3)
    array([2.094, 1.571, 1.047])
    """
    return call("acos", x, out, (quant, out_quant))


@operator(activation)
def sin(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the sine of each element, in radians.

    >>> lw.sin([-1.0, 0.5, 2.0]).round(3)
    array([-0.841,  0.479,  0.909])
    """
    return call("sin", x, out, (quant, out_quant))


@operator(activation)
def asin(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the arc sine, in [-pi/2, pi/2]. It is NaN outside [-1, 1].

    >>> lw.asin([-0.5, 0.0, 0.5]).round(3)
    array([-0.524,  0.   ,  0.524])
    """
    return call("asin", x, out, (quant, out_quant))


@operator(activation)
def atan(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the arc tangent, in [-pi/2, pi/2].

    >>> lw.atan([-1.0, 0.5, 2.0]).round(3)
    array([-0.785,  0.464,  1.107])
    """
    return call("atan", x, out, (quant, out_quant))


@operator(activation)
def sinh(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the hyperbolic sine of each element.

    >>> lw.sinh([-1.0, 0.5, 2.0]).round(3)
    array([-1.175,  0.521,  3.627])
    """
    return call("sinh", x, out, (quant, out_quant))


@operator(activation)
def cosh(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the hyperbolic cosine of each element.

    >>> lw.cosh([-1.0, 0.5, 2.0]).round(3)
    array([1.543, 1.128, 3.762])
    """
    return call("cosh", x, out, (quant, out_quant))


@operator(activation)
def asinh(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the inverse hyperbolic sine of each element.

    >>> lw.asinh([-1.0, 0.5, 2.0]).round(3)
    array([-0.881,  0.481,  1.444])
    """
    return call("asinh", x, out, (quant, out_quant))


@operator(activation)
def acosh(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the inverse hyperbolic cosine. It is NaN below 1.

    >>> lw.acosh([1.5, 2.0, 4.0]).round(3)
    array([0.962, 1.317, 2.063])
    """
    return call("acosh", x, out, (quant, out_quant))


@operator(activation)
def atanh(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the inverse hyperbolic tangent. It is NaN outside [-1, 1].

    >>> lw.atanh([-0.5, 0.0, 0.5]).round(3)
    array([-0.549,  0.   ,  0.549])
    """
    return call("atanh", x, out, (quant, out_quant))


@operator(activation)
def relu(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `max(x, 0)`. NaN stays NaN, and integers keep their dtype.

    >>> lw.relu([-1.0, 0.5, 2.0])
    array([0. , 0.5, 2. ])
    """
    return call("relu", x, out, (quant, out_quant))


@operator(activation)
def tanh(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the hyperbolic tangent, in [-1, 1].

    >>> lw.tanh([-1.0, 0.5, 2.0]).round(3)
    array([-0.762,  0.462,  0.964])
    """
    return call("tanh", x, out, (quant, out_quant))


@operator(activation)
def exp(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns e to the power of each element.

    >>> lw.exp([-1.0, 0.5, 2.0]).round(3)
    array([0.368, 1.649, 7.389])
    """
    return call("exp", x, out, (quant, out_quant))


@operator(activation)
def expm1(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `exp(x) - 1`, without losing digits near 0.

    >>> lw.expm1([-1.0, 0.5, 2.0]).round(3)
    array([-0.632,  0.649,  6.389])
    """
    return call("expm1", x, out, (quant, out_quant))


@operator(activation)
def softsign(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `x / (1 + |x|)`.

    >>> lw.softsign([-1.0, 0.5, 2.0]).round(3)
    array([-0.5  ,  0.333,  0.667])
    """
    return call("softsign", x, out, (quant, out_quant))


@operator(activation)
def brelu(
    x: Input[T],
    t_min: float = 0.0,
    t_max: float = 24.0,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `min(max(x, t_min), t_max)`. Integers keep their dtype.

    >>> lw.brelu([-1.0, 0.5, 2.0], 0, 1)
    array([0. , 0.5, 1. ])
    """
    return call("brelu", x, out, (t_min, t_max, quant, out_quant))


@operator(activation)
def leaky_relu(
    x: Input[T],
    alpha: float = 0.01,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `x` where it is positive, and `alpha * x` elsewhere.

    >>> lw.leaky_relu([-1.0, 0.5, 2.0], alpha=0.1).round(3)
    array([-0.1,  0.5,  2. ])
    """
    return call("leaky_relu", x, out, (alpha, quant, out_quant))


@operator(activation)
def thresholded_relu(
    x: Input[T],
    threshold: float = 1.0,
    *,
    value: float = 0.0,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `value` where `x <= threshold`, and `x` elsewhere.

    >>> lw.thresholded_relu([-1.0, 0.5, 2.0])
    array([0., 0., 2.])
    """
    return call("thresholded_relu", x, out, (threshold, value, quant, out_quant))


@operator(activation)
def logit(
    x: Input[T],
    eps: float | None = None,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `log(x / (1 - x))`, of `x` clamped to `[eps, 1 - eps]` if `eps` is given.

    >>> lw.logit([0.1, 0.5, 0.9]).round(3)
    array([-2.197,  0.   ,  2.197])
    """
    return call("logit", x, out, (eps, quant, out_quant))


@operator(activation)
def mish(
    x: Input[T],
    threshold: float = 20.0,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `x * tanh(softplus(x))`, where `softplus(x)` is `x` above the threshold.

    >>> lw.mish([-1.0, 0.5, 2.0]).round(3)
    array([-0.303,  0.375,  1.944])
    """
    return call("mish", x, out, (threshold, quant, out_quant))


@operator(activation)
def sigmoid(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `1 / (1 + exp(-x))`.

    >>> lw.sigmoid([-1.0, 0.5, 2.0]).round(3)
    array([0.269, 0.622, 0.881])
    """
    return call("sigmoid", x, out, (quant, out_quant))


@operator(activation)
def log_sigmoid(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `log(sigmoid(x))`, without losing digits in either tail.

    >>> lw.log_sigmoid([-1.0, 0.5, 2.0]).round(3)
    array([-1.313, -0.474, -0.127])
    """
    return call("log_sigmoid", x, out, (quant, out_quant))


@operator(activation)
def silu(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `x * sigmoid(x)`.

    >>> lw.silu([-1.0, 0.5, 2.0]).round(3)
    array([-0.269,  0.311,  1.762])
    """
    return call("silu", x, out, (quant, out_quant))


@operator(activation)
def swish(
    x: Input[T], beta: float = 1.0, *, quant: Quant = None, out_quant: Quant = None, out: Any = None
) -> T:
    """Returns `x * sigmoid(beta * x)`.

    >>> lw.swish([-1.0, 0.5, 2.0]).round(3)
    array([-0.269,  0.311,  1.762])
    """
    return call("swish", x, out, (beta, quant, out_quant))


@operator(activation)
def gelu(
    x: Input[T],
    approximate: Approximation = "none",
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `x * Phi(x)`, where Phi is the normal distribution function.

    With `approximate="tanh"`, Phi(x) is `(1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`.

    >>> lw.gelu([-1.0, 0.5, 2.0]).round(3)
    array([-0.159,  0.346,  1.954])
    """
    return call("gelu", x, out, (approximate, quant, out_quant))


@operator(activation)
def softplus(
    x: Input[T],
    beta: float = 1.0,
    threshold: float = 20.0,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x > threshold`.

    >>> lw.softplus([-1.0, 0.5, 2.0]).round(3)
    array([0.313, 0.974, 2.127])
    """
    return call("softplus", x, out, (beta, threshold, quant, out_quant))


@operator(activation)
def elu(
    x: Input[T],
    alpha: float = 1.0,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `x` where it is positive, and `alpha * expm1(x)` elsewhere.

    >>> lw.elu([-1.0, 0.5, 2.0]).round(3)
    array([-0.632,  0.5  ,  2.   ])
    """
    return call("elu", x, out, (alpha, quant, out_quant))


@operator(activation)
def celu(
    x: Input[T],
    alpha: float = 1.0,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `x` where it is positive, and `alpha * expm1(x / alpha)` elsewhere.

    >>> lw.celu([-1.0, 0.5, 2.0]).round(3)
    array([-0.632,  0.5  ,  2.   ])
    """
    return call("celu", x, out, (alpha, quant, out_quant))


@operator(activation)
def selu(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns about `1.0507 * elu(x, 1.6733)`, which makes a network self-normalising.

    >>> lw.selu([-1.0, 0.5, 2.0]).round(3)
    array([-1.111,  0.525,  2.101])
    """
    return call("selu", x, out, (quant, out_quant))


@operator(activation)
def stanh(
    x: Input[T],
    scale_a: float = 0.67,
    scale_b: float = 1.7159,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `scale_b * tanh(scale_a * x)`.

    >>> lw.stanh([-1.0, 0.5, 2.0]).round(3)
    array([-1.004,  0.554,  1.496])
    """
    return call("stanh", x, out, (scale_a, scale_b, quant, out_quant))


@operator(activation)
def tanh_shrink(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `x - tanh(x)`, without losing digits near 0.

    >>> lw.tanh_shrink([-1.0, 0.5, 2.0]).round(3)
    array([-0.238,  0.038,  1.036])
    """
    return call("tanh_shrink", x, out, (quant, out_quant))


@operator(activation)
def hard_sigmoid(
    x: Input[T],
    slope: float = 1 / 6,
    offset: float = 0.5,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `clip(slope * x + offset, 0, 1)`.

    >>> lw.hard_sigmoid([-1.0, 0.5, 2.0]).round(3)
    array([0.333, 0.583, 0.833])
    """
    return call("hard_sigmoid", x, out, (slope, offset, quant, out_quant))


@operator(activation)
def hard_swish(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `x * relu6(x + 3) / 6`.

    >>> lw.hard_swish([-1.0, 0.5, 2.0]).round(3)
    array([-0.333,  0.292,  1.667])
    """
    return call("hard_swish", x, out, (quant, out_quant))


@operator(activation)
def hard_shrink(
    x: Input[T],
    threshold: float = 0.5,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns 0 where `|x| <= threshold`, and `x` elsewhere.

    >>> lw.hard_shrink([-1.0, 0.5, 2.0]).round(3)
    array([-1.,  0.,  2.])
    """
    return call("hard_shrink", x, out, (threshold, quant, out_quant))


@operator(activation)
def soft_shrink(
    x: Input[T],
    threshold: float = 0.5,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `x` moved toward 0 by `threshold`, but not past it.

    >>> lw.soft_shrink([-1.0, 0.5, 2.0]).round(3)
    array([-0.5,  0. ,  1.5])
    """
    return call("soft_shrink", x, out, (threshold, quant, out_quant))


@operator(activation)
def relu6(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `min(max(x, 0), 6)`. Integers keep their dtype.

    >>> lw.relu6([-1.0, 0.5, 7.0]).round(3)
    array([0. , 0.5, 6. ])
    """
    return call("relu6", x, out, (quant, out_quant))


@operator(activation)
def clip(
    x: Input[T],
    min: float | None = None,
    max: float | None = None,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `x` limited to `[min, max]`, where None sets no bound. Integers keep their dtype.

    >>> lw.clip([-1.0, 0.5, 2.0], 0, 1).round(3)
    array([0. , 0.5, 1. ])
    """
    return call("clip", x, out, (min, max, quant, out_quant))


@operator(activation)
def affine(
    x: Input[T],
    scale: float = 1.0,
    shift: float = 0.0,
    *,
    quant: Quant = None,
    out_quant: Quant = None,
    out: Any = None,
) -> T:
    """Returns `scale * x + shift`, rounded once.

    >>> lw.affine([-1.0, 0.5, 2.0], 2, 1).round(3)
    array([-1.,  2.,  5.])
    """
    return call("affine", x, out, (scale, shift, quant, out_quant))


@operator(activation)
def log(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the natural logarithm. It is NaN below 0.

    >>> lw.log([0.5, 1.0, 4.0]).round(3)
    array([-0.693,  0.   ,  1.386])
    """
    return call("log", x, out, (quant, out_quant))


@operator(activation)
def log1p(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `log(1 + x)`, without losing digits near 0.

    >>> lw.log1p([0.5, 1.0, 4.0]).round(3)
    array([0.405, 0.693, 1.609])
    """
    return call("log1p", x, out, (quant, out_quant))


@operator(activation)
def log2(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the logarithm to base 2. It is NaN below 0.

    >>> lw.log2([0.5, 1.0, 4.0]).round(3)
    array([-1.,  0.,  2.])
    """
    return call("log2", x, out, (quant, out_quant))


@operator(activation)
def log10(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the logarithm to base 10. It is NaN below 0.

    >>> lw.log10([0.5, 1.0, 4.0]).round(3)
    array([-0.301,  0.   ,  0.602])
    """
    return call("log10", x, out, (quant, out_quant))


@operator(activation)
def sqrt(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the square root, correctly rounded. It is NaN below 0.

    >>> lw.sqrt([0.5, 1.0, 4.0]).round(3)
    array([0.707, 1.   , 2.   ])
    """
    return call("sqrt", x, out, (quant, out_quant))


@operator(activation)
def rsqrt(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `1 / sqrt(x)`.

    >>> lw.rsqrt([0.5, 1.0, 4.0]).round(3)
    array([1.414, 1.   , 0.5  ])
    """
    return call("rsqrt", x, out, (quant, out_quant))


@operator(activation)
def reciprocal(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `1 / x`.

    >>> lw.reciprocal([-1.0, 0.5, 2.0]).round(3)
    array([-1. ,  2. ,  0.5])
    """
    return call("reciprocal", x, out, (quant, out_quant))


@operator(activation)
def square(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `x * x`. Integers keep their dtype, and wrap.

    >>> lw.square([-1.0, 0.5, 2.0]).round(3)
    array([1.  , 0.25, 4.  ])
    """
    return call("square", x, out, (quant, out_quant))


@operator(activation)
def pow(
    x: Input[T], exponent: float, *, quant: Quant = None, out_quant: Quant = None, out: Any = None
) -> T:
    """Returns `x` to the power of `exponent`, which is a number. Special values are C's.

    >>> lw.pow([0.5, 1.0, 4.0], 1.5).round(3)
    array([0.354, 1.   , 8.   ])
    """
    return call("pow", x, out, (exponent, quant, out_quant))


@operator(activation)
def erf(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the error function.

    >>> lw.erf([-1.0, 0.5, 2.0]).round(3)
    array([-0.843,  0.52 ,  0.995])
    """
    return call("erf", x, out, (quant, out_quant))


@operator(activation)
def erfc(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `1 - erf(x)`, without losing digits for large `x`.

    >>> lw.erfc([-1.0, 0.5, 2.0]).round(3)
    array([1.843, 0.48 , 0.005])
    """
    return call("erfc", x, out, (quant, out_quant))


@operator(activation)
def abs(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the magnitude. Integers keep their dtype, and the most negative one stays.

    >>> lw.abs([-1.0, 0.5, 2.0]).round(3)
    array([1. , 0.5, 2. ])
    """
    return call("abs", x, out, (quant, out_quant))


@operator(activation)
def sign(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns -1, 0 or 1. NaN stays NaN, and integers keep their dtype.

    >>> lw.sign([-1.0, 0.5, 2.0]).round(3)
    array([-1.,  1.,  1.])
    """
    return call("sign", x, out, (quant, out_quant))


@operator(activation)
def floor(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `x` rounded down. Integers keep their dtype.

    >>> lw.floor([-0.5, 1.5, 2.5]).round(3)
    array([-1.,  1.,  2.])
    """
    return call("floor", x, out, (quant, out_quant))


@operator(activation)
def ceil(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns `x` rounded up. Integers keep their dtype.

    >>> lw.ceil([-0.5, 1.5, 2.5]).round(3)
    array([-0.,  2.,  3.])
    """
    return call("ceil", x, out, (quant, out_quant))


@operator(activation)
def round(x: Input[T], *, quant: Quant = None, out_quant: Quant = None, out: Any = None) -> T:
    """Returns the nearest whole number, and of two the even one. Integers keep their dtype.

    >>> lw.round([-0.5, 1.5, 2.5]).round(3)
    array([-0.,  2.,  2.])
    """
    return call("round", x, out, (quant, out_quant))
