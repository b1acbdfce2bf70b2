"""The activations and their derivatives in NumPy, for a wider type than the kernel's.

float64 judges the narrower types and long double judges float64. mpmath checks both.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

INF = np.inf


class Reference(NamedTuple):
    value: Callable
    slope: Callable
    range: tuple[float, float] = (-INF, INF)
    # Around a zero of the derivative: two ends, and the least magnitude that errors are scaled by.
    crossing: tuple[float, float, float] | None = None


def _step(x, is_on, off=0):
    return np.where(np.isnan(x), x, np.where(is_on, 1, off))


def _logit(x, eps=None):
    margin = np.minimum(x, 1 - x)
    margin = margin if eps is None else np.maximum(margin, eps)
    size = np.where(
        margin < 0.25, np.log1p(-margin) - np.log(margin), 2 * np.arctanh(1 - 2 * margin)
    )
    return np.where(x < 0.5, -size, size)


def _logit_slope(x, eps=None):
    outside = np.nan if eps is None else 0
    return np.where(np.minimum(x, 1 - x) < (eps or 0), outside, 1 / abs(x * (1 - x)))


def _softplus(x, threshold):
    return np.where(x > min(threshold, 100), x, np.log1p(np.exp(x)))


def _mish(x, threshold=20.0):
    soft = _softplus(x, threshold)
    return np.where(x == -INF, -0.0, x * np.tanh(soft))


def _mish_slope(x, threshold=20.0):
    x = np.clip(x, -5000, 5000)
    soft, rise = _softplus(x, threshold), np.where(x > threshold, 1, 1 / (1 + np.exp(-x)))
    return np.tanh(soft) + x * rise / np.cosh(soft) ** 2


def _leaky_relu(x, alpha=0.01):
    return np.where(x < 0, alpha * x if alpha else -0.0, x)


def _arc_slope(x):
    return 1 / np.sqrt((1 - x) * (1 + x))


def _pi(x):
    return np.arccos(x.dtype.type(-1))


def _gaussian(x, spread=1):
    """exp(-x^2 / spread), with a square that is not rounded."""
    x = np.clip(x, -200, 200)
    short = np.rint(x * 2**16) / 2**16
    return np.exp(-short * short / spread) * np.exp((short - x) * (short + x) / spread)


def _erf_near_zero(x):
    total = np.ones_like(x)
    for n in range(30, 0, -1):
        total = 1 + total * (2 * x * x) / (2 * n + 1)
    return 2 * x * total * np.exp(-x * x) / np.sqrt(_pi(x))


def _erfc(x, spread=1):
    """Of x / sqrt(spread). From 1 up it is a continued fraction."""
    size = np.minimum(abs(x), 200) / np.sqrt(x.dtype.type(spread))
    twice, fraction = 2 * np.maximum(size, 1) ** 2, 0
    for n in range(150, 0, -1):
        fraction = (2 * n - 1) * 2 * n / (twice + 4 * n + 1 - fraction)
    far = _gaussian(x, spread) * 2 * size / np.sqrt(_pi(x)) / (twice + 1 - fraction)
    tail = np.where(size < 1, 1 - _erf_near_zero(size), far)
    return np.where(x < 0, 2 - tail, tail)


def _erf(x):
    return np.where(abs(x) < 1, _erf_near_zero(x), np.copysign(1 - _erfc(abs(x)), x))


def _erf_slope(x):
    return 2 * _gaussian(x) / np.sqrt(_pi(x))


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _bell(x):
    return 1 / (2 + 2 * np.cosh(x))


def _finite(x):
    return np.clip(x, -1e306, 1e306)


def _gated(x, gate):
    return np.where(gate == 0, np.copysign(0, x), x * gate)


def _swish_slope(x, beta=1):
    z = _finite(beta * _finite(x))
    return _sigmoid(z) + z * _bell(z)


def _cubic(x, factor=1):
    x = np.clip(x, -200, 200)
    return np.sqrt(8 / _pi(x)) * (x + factor * 44715 * x**3 / 10**6)


def _gelu(x, approximate="none"):
    return _gated(x, _erfc(-x, 2) / 2 if approximate == "none" else _sigmoid(_cubic(x)))


def _gelu_slope(x, approximate="none"):
    if approximate == "none":
        return _erfc(-x, 2) / 2 + _finite(x) * _gaussian(x, 2) / np.sqrt(2 * _pi(x))
    return _sigmoid(_cubic(x)) + _cubic(x, 3) * _bell(_cubic(x))


def _scaled_softplus(x, beta=1, threshold=20):
    z = beta * x
    excess = np.log1p(np.exp(-abs(z))) / beta
    return np.where(z > threshold, x, np.where(z > 0, x + excess, excess))


def _elu(x, alpha=1):
    return np.where(x >= 0, x, alpha * np.expm1(x))


def _elu_slope(x, alpha=1):
    return np.where(x > 0, 1, alpha * np.exp(x))


def _selu(function):
    scale, alpha = "1.0507009873554804934193349852946", "1.6732632423543772848170429916717"
    return lambda x: x.dtype.type(scale) * function(x, x.dtype.type(alpha))


def _tanh_shrink(x):
    fraction = 0
    for n in range(31, 3, -2):
        fraction = x * x / (n + fraction)
    return np.where(abs(x) < 1, x**3 / (3 + fraction + x * x), x - np.tanh(x))


def _line(x, slope, offset):
    return (x + 6 * offset) / 6 if slope == 1 / 6 else slope * x + offset


def _hard_sigmoid_slope(x, slope=1 / 6, offset=0.5):
    is_inside = (_line(x, slope, offset) > 0) & (_line(x, slope, offset - 1) < 0)
    return _step(x, is_inside) * (x.dtype.type(1) / 6 if slope == 1 / 6 else slope)


def _clip(x, min=None, max=None):
    x = x if min is None else np.where(x < min, min, x)
    return x if max is None else np.where(x > max, max, x)


def _shrink_slope(x, threshold=0.5):
    return _step(x, abs(x) > threshold)


def _pow(x, exponent):
    return np.power(x, np.full_like(x, exponent))  # NumPy takes `sqrt` for a scalar 0.5.


def _flat(x):
    return _step(x, False)


REFERENCES = {
    "cos": Reference(np.cos, lambda x: -np.sin(x), range=(-1, 1)),
    "tan": Reference(np.tan, lambda x: 1 + np.tan(x) ** 2),
    "acos": Reference(np.arccos, lambda x: -_arc_slope(x), (0, np.pi)),
    "sin": Reference(np.sin, np.cos, range=(-1, 1)),
    "asin": Reference(np.arcsin, _arc_slope, (-np.pi / 2, np.pi / 2)),
    "atan": Reference(np.arctan, lambda x: 1 / (1 + x * x), range=(-np.pi / 2, np.pi / 2)),
    "sinh": Reference(np.sinh, np.cosh),
    "cosh": Reference(np.cosh, np.sinh, range=(1, INF)),
    "asinh": Reference(np.arcsinh, lambda x: 1 / np.sqrt(x * x + 1)),
    "acosh": Reference(
        np.arccosh, lambda x: 1 / np.sqrt(abs(x) - 1) / np.sqrt(abs(x) + 1), (0, INF)
    ),
    "atanh": Reference(np.arctanh, lambda x: np.where(abs(x) == 1, INF, 1 / ((1 - x) * (1 + x)))),
    "relu": Reference(lambda x: np.where(x < 0, 0, x), lambda x: _step(x, x > 0)),
    "tanh": Reference(np.tanh, lambda x: np.cosh(x) ** -2, range=(-1, 1)),
    "exp": Reference(np.exp, np.exp, range=(0, INF)),
    "expm1": Reference(np.expm1, np.exp, range=(-1, INF)),
    "softsign": Reference(
        lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + abs(x))),
        lambda x: (1 + abs(x)) ** -2,
        range=(-1, 1),
    ),
    "brelu": Reference(
        lambda x, t_min=0, t_max=24: np.minimum(np.where(x < t_min, t_min, x), t_max),
        lambda x, t_min=0, t_max=24: _step(x, (t_min < x) & (x < t_max)),
    ),
    "leaky_relu": Reference(_leaky_relu, lambda x, alpha=0.01: _step(x, x > 0, alpha)),
    "thresholded_relu": Reference(
        lambda x, threshold=1, value=0: np.where(x <= threshold, value, x),
        lambda x, threshold=1, value=0: _step(x, x > threshold),
    ),
    "logit": Reference(_logit, _logit_slope),
    "mish": Reference(_mish, _mish_slope, crossing=(-1.6, -0.9, 1 / 8)),
    "sigmoid": Reference(_sigmoid, _bell, range=(0, 1)),
    "log_sigmoid": Reference(
        lambda x: -np.logaddexp(0, -x), lambda x: _sigmoid(-x), range=(-INF, 0)
    ),
    "silu": Reference(lambda x: _gated(x, _sigmoid(x)), _swish_slope, crossing=(-1.7, -1, 1 / 8)),
    "swish": Reference(
        lambda x, beta=1: _gated(x, _sigmoid(beta * _finite(x))),
        _swish_slope,
        crossing=(-1.7, -1, 1 / 8),
    ),
    "gelu": Reference(_gelu, _gelu_slope, crossing=(-1.1, -0.5, 1 / 4)),
    "softplus": Reference(
        _scaled_softplus,
        lambda x, beta=1, threshold=20: np.where(beta * x > threshold, 1, _sigmoid(beta * x)),
    ),
    "elu": Reference(_elu, _elu_slope),
    "celu": Reference(
        lambda x, alpha=1: np.where(x >= 0, x, alpha * np.expm1(x / alpha)),
        lambda x, alpha=1: np.where(x > 0, 1, np.exp(x / alpha)),
    ),
    "selu": Reference(_selu(_elu), _selu(_elu_slope)),
    "stanh": Reference(
        lambda x, scale_a=0.67, scale_b=1.7159: scale_b * np.tanh(scale_a * x),
        lambda x, scale_a=0.67, scale_b=1.7159: scale_a * (scale_b * np.cosh(scale_a * x) ** -2),
    ),
    "tanh_shrink": Reference(_tanh_shrink, lambda x: np.tanh(x) ** 2),
    "hard_sigmoid": Reference(
        lambda x, slope=1 / 6, offset=0.5: _clip(_line(x, slope, offset), 0, 1),
        _hard_sigmoid_slope,
        range=(0, 1),
    ),
    "hard_swish": Reference(
        lambda x: _gated(x, np.clip(x + 3, 0, 6) / 6),
        lambda x: np.where(x <= -3, 0, np.where(x >= 3, 1, (x + 1.5) / 3)),
    ),
    "hard_shrink": Reference(
        lambda x, threshold=0.5: np.where(abs(x) <= threshold, 0, x), _shrink_slope
    ),
    "soft_shrink": Reference(
        lambda x, threshold=0.5: x - _clip(x, -threshold, threshold), _shrink_slope
    ),
    "relu6": Reference(lambda x: _clip(x, 0, 6), lambda x: _step(x, (x > 0) & (x < 6))),
    "clip": Reference(_clip, lambda x, min=None, max=None: _step(x, _clip(x, min, max) == x)),
    "affine": Reference(
        lambda x, scale=1, shift=0: scale * x + shift,
        lambda x, scale=1, shift=0: _step(x, False, scale),
    ),
    "log": Reference(np.log, lambda x: 1 / x),
    "log1p": Reference(np.log1p, lambda x: 1 / (1 + x)),
    "log2": Reference(np.log2, lambda x: 1 / (x * np.log(x.dtype.type(2)))),
    "log10": Reference(np.log10, lambda x: 1 / (x * np.log(x.dtype.type(10)))),
    "sqrt": Reference(np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "rsqrt": Reference(lambda x: 1 / np.sqrt(x), lambda x: -0.5 / np.sqrt(x) / x),
    "reciprocal": Reference(lambda x: 1 / x, lambda x: -1 / (x * x)),
    "square": Reference(np.square, lambda x: 2 * x),
    "pow": Reference(
        _pow,
        lambda x, exponent: (
            exponent * _pow(x, x.dtype.type(exponent) - 1) if exponent else _flat(x)
        ),
    ),
    "erf": Reference(_erf, _erf_slope, range=(-1, 1)),
    "erfc": Reference(_erfc, lambda x: -_erf_slope(x), range=(0, 2)),
    "abs": Reference(np.abs, np.sign),
    "sign": Reference(np.sign, _flat),
    "floor": Reference(np.floor, _flat),
    "ceil": Reference(np.ceil, _flat),
    "round": Reference(np.rint, _flat),
}
