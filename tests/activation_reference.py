"""The activations and their derivatives in NumPy, for a wider type than the kernel's.

float64 judges the narrower types and long double judges float64. mpmath checks both.
"""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

INF = np.inf


class Reference(NamedTuple):
    value: Callable
    slope: Callable
    domain: tuple[float, float] = (-INF, INF)
    range: tuple[float, float] = (-INF, INF)
    ulps: float = 2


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


REFERENCES = {
    "cos": Reference(np.cos, lambda x: -np.sin(x), range=(-1, 1)),
    "tan": Reference(np.tan, lambda x: 1 + np.tan(x) ** 2),
    "acos": Reference(np.arccos, lambda x: -_arc_slope(x), (-1, 1), (0, np.pi)),
    "sin": Reference(np.sin, np.cos, range=(-1, 1)),
    "asin": Reference(np.arcsin, _arc_slope, (-1, 1), (-np.pi / 2, np.pi / 2)),
    "atan": Reference(np.arctan, lambda x: 1 / (1 + x * x), range=(-np.pi / 2, np.pi / 2)),
    "sinh": Reference(np.sinh, np.cosh),
    "cosh": Reference(np.cosh, np.sinh, range=(1, INF)),
    "asinh": Reference(np.arcsinh, lambda x: 1 / np.sqrt(x * x + 1)),
    "acosh": Reference(
        np.arccosh, lambda x: 1 / np.sqrt(abs(x) - 1) / np.sqrt(abs(x) + 1), (1, INF), (0, INF)
    ),
    "atanh": Reference(
        np.arctanh, lambda x: np.where(abs(x) == 1, INF, 1 / ((1 - x) * (1 + x))), (-1, 1)
    ),
    "relu": Reference(lambda x: np.where(x < 0, 0, x), lambda x: _step(x, x > 0), ulps=0),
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
        ulps=0,
    ),
    "leaky_relu": Reference(_leaky_relu, lambda x, alpha=0.01: _step(x, x > 0, alpha)),
    "thresholded_relu": Reference(
        lambda x, threshold=1: np.where(x <= threshold, 0, x),
        lambda x, threshold=1: _step(x, x > threshold),
        ulps=0,
    ),
    "logit": Reference(_logit, _logit_slope, (0, 1)),
    "mish": Reference(_mish, _mish_slope, ulps=3.5),
}
GRADIENT_ULPS = 4
HALF_ULPS = 0.51


def widen(x):
    with np.errstate(invalid="ignore"):
        return x.astype(np.longdouble if x.dtype == np.float64 else np.float64)


@np.errstate(all="ignore")
def ulp_errors(result, exact, scale=None):
    """Errors in units of the spacing at the exact value, or at `scale` where that is larger.

    An infinity counts as the power of two after the largest float. A wrong NaN is infinitely wrong.
    """
    info, wide = ml_dtypes.finfo(result.dtype), exact.dtype.type
    top = np.ldexp(wide(1), info.maxexp)
    got, wanted = np.clip(result.astype(wide), -top, top), np.clip(exact, -top, top)
    size = abs(wanted) if scale is None else np.maximum(abs(wanted), scale)
    exponent = np.frexp(np.clip(size, wide(info.smallest_normal), wide(info.max)))[1]
    errors = np.ldexp(abs(got - wanted), info.nmant + 1 - exponent)
    errors[np.isnan(errors)] = INF
    errors[np.isnan(got) & np.isnan(wanted)] = 0
    return errors


@np.errstate(all="ignore")
def value_errors(name, x, result, **parameters):
    """A zero of the wrong sign is infinitely wrong too."""
    exact = REFERENCES[name].value(widen(x), **parameters)
    errors = ulp_errors(result, exact)
    errors[(exact == 0) & (np.signbit(exact) != np.signbit(result))] = INF
    return errors


@np.errstate(all="ignore")
def gradient_errors(name, dy, x, result, **parameters):
    dy, x, scale = widen(dy), widen(x), None
    if name == "mish":
        # Its derivative crosses zero at -1.19, where two terms of 0.26 cancel.
        scale = np.where((x > -1.6) & (x < -0.9), abs(dy) / 8, 0)
    return ulp_errors(result, dy * REFERENCES[name].slope(x, **parameters), scale)


def sample(name, dtype, count, rng):
    """Inputs of the domain: any bits, moderate magnitudes, the usual span, and its ends."""
    dtype, (low, high) = np.dtype(dtype), REFERENCES[name].domain
    part, digits = count // 6, ml_dtypes.finfo(dtype).nmant
    signs = rng.choice([-1.0, 1.0], part)
    with np.errstate(all="ignore"):
        kinds = [
            np.frombuffer(rng.bytes(part * dtype.itemsize), dtype),
            signs * 2 ** rng.uniform(-12, 11, part),
            signs * 2 ** rng.uniform(-3, 35 if high == INF else 0, part),
            rng.uniform(max(low, -6), min(high, 6), part),
            rng.uniform(max(low, -2), min(high, 2), part),
            rng.choice([0.5, 1.0], part) + signs * 2 ** rng.uniform(-digits - 1, 0, part),
        ]
        return np.concatenate([kind.astype(dtype) for kind in kinds])
