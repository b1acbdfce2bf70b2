"""ONNX's elementwise operators as calls of ours. Each takes outputs, inputs and attributes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lanewise as lw
from lanewise._arrays.host import Array

_SAME_NAMES = (
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Celu", "Cos", "Cosh", "Elu",
    "Erf", "Exp", "Expm1", "Floor", "Gelu", "Log", "Mish", "Reciprocal", "Relu", "Round", "Sigmoid",
    "Sign", "Sin", "Sinh", "Softsign", "Sqrt", "Tan", "Tanh",
)  # fmt: skip
_SELU = tuple(np.array([1.6732632423543772, 1.0507009873554805], np.float32).tolist())


def clip(
    _: Sequence[str], x: Array, low: Any = None, high: Any = None, /, **attributes: Any
) -> Any:
    """The bounds were attributes before opset 11."""
    for name, bound in (("min", low), ("max", high)):
        if bound is not None and bound.size != 1:
            raise ValueError(f"{name} has shape {bound.shape}; it must be one number")
    low = attributes.get("min", -math.inf) if low is None else low.item()
    high = attributes.get("max", math.inf) if high is None else high.item()
    return lw.brelu(x, low, high)


def thresholded_relu(_: Sequence[str], x: Array, alpha: float) -> Any:
    y = lw.thresholded_relu(x, alpha)
    np.copyto(y, np.zeros((), y.dtype), where=np.isnan(y))  # ONNX keeps only what is above alpha.
    return y


def selu(x: Array, alpha: float, gamma: float) -> Any:
    return lw.selu(x) if (alpha, gamma) == _SELU else _scaled_elu(x, alpha, gamma)


@lw.fuse
def _scaled_elu(x: Any, alpha: float, gamma: float) -> Any:
    return (lw.elu(x, alpha) * gamma).astype(x.dtype)


@lw.fuse
def shrink(x: Any, bias: float, lambd: float) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)).astype(x.dtype)


def power(x: Array, y: Array) -> Any:
    """The result has the type of x."""
    if x.dtype.kind in "iu":
        is_natural = y.dtype.kind in "iu" and y.min(initial=0) >= 0 and y.max(initial=0) < 1 << 32
        return _array_power(x, y.astype(np.uint32 if is_natural else np.float64))
    return lw.pow(x, y.item()) if y.size == 1 and y.ndim <= x.ndim else _array_power(x, y)


@lw.fuse
def _array_power(x: Any, y: Any) -> Any:
    return (x**y).astype(x.dtype)


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(_: Sequence[str], *inputs: Array, **attributes: Any) -> Any:
        # Erf once took integers, and kept their type.
        return function(*inputs, **attributes).astype(inputs[0].dtype, copy=False)

    return run


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(lw, name.lower()) for name in _SAME_NAMES},
    "HardSigmoid": lambda x, alpha, beta: lw.hard_sigmoid(x, alpha, beta),
    "HardSwish": lw.hard_swish,
    "LeakyRelu": lw.leaky_relu,
    "Pow": power,
    "Selu": selu,
    "Shrink": shrink,
    "Softplus": lambda x: lw.softplus(x, threshold=math.inf),
    "Swish": lambda x, alpha: lw.swish(x, alpha),
}
ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "Clip": clip,
    "ThresholdedRelu": thresholded_relu,
    **{name: _operator(function) for name, function in _FUNCTIONS.items()},
}
