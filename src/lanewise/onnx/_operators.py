"""ONNX's operators as calls of ours. Each takes a node's outputs, inputs and attributes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise._core.arrays import Array
from lanewise._ops import activations, checks, pieces, pool, unpool

_AUTO_PADS = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower", "VALID": "valid"}
_PLAIN_ACTIVATIONS = (
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Exp", "Expm1", "Mish",
    "Relu", "Sin", "Sinh", "Softsign", "Tan", "Tanh",
)  # fmt: skip


def max_pool(outputs: Sequence[str], x: Array, storage_order: int, **attributes: Any) -> Any:
    return pool.max_pool(
        x,
        **_geometry(x, **attributes),
        return_indices=any(outputs[1:]),
        index_space="tensor_colmajor" if storage_order else "tensor",
    )


def average_pool(_: Sequence[str], x: Array, count_include_pad: int, **attributes: Any) -> Any:
    # ONNX's own tests count the overhang of ceil_mode as padding too.
    divisor: Any = "size" if count_include_pad else "valid"
    return pool.avg_pool(x, **_geometry(x, **attributes), divisor=divisor)


def lp_pool(_: Sequence[str], x: Array, p: float, **attributes: Any) -> Any:
    return pool.lp_pool(x, **_geometry(x, **attributes), p=p)


def global_lp_pool(_: Sequence[str], x: Array, p: float) -> Any:
    return pool.lp_pool(x, x.shape[2:], axes=_spatial_axes(x), p=p)


def max_unpool(
    _: Sequence[str],
    y: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None,
    pads: Sequence[int] | None,
) -> Any:
    axes = _spatial_axes(y)
    if output_shape is None:
        shape = unpool.unpool_shape(
            y.shape, kernel_shape, strides or 1, axes=axes, padding=_pairs(pads, len(axes))
        )
    else:
        shape = checks.shape_of(output_shape, "output_shape")
    try:
        return unpool.max_unpool(y, indices, shape, axes=axes, index_space="tensor")
    except (IndexError, ValueError):
        if indices.shape != y.shape or len(shape) != y.ndim:
            raise
    # ONNX lets an index point into any plane, so the whole tensor becomes one.
    return unpool.max_unpool(y.ravel(), indices.ravel(), (math.prod(shape),)).reshape(shape)


def split(
    outputs: Sequence[str],
    x: Array,
    sizes: Array | None = None,
    /,
    *,
    axis: int,
    num_outputs: int | None,
    split: Sequence[int] | None = None,  # An attribute, before opset 13.
) -> Any:
    lengths = split if sizes is None else sizes.tolist()
    if lengths is None and num_outputs is None:
        return pieces.split(x, parts=len(outputs), axis=axis)
    if num_outputs is not None and lengths is None:
        length = x.shape[checks.axis_number(axis, x.ndim, "axis", axis)]
        most = -(-length // max(num_outputs, 1))
        lengths = [min(max(length - most * number, 0), most) for number in range(num_outputs)]
    if len(lengths or ()) != len(outputs) or min(lengths or [0]) < 0:
        raise ValueError(
            f"split is {checks.brief(lengths or ())}; it must hold one length, 0 or more, "
            f"for each of the {len(outputs)} outputs"
        )
    return pieces.split(x, lengths, axis=axis)


def clip(
    _: Sequence[str], x: Array, low: Any = None, high: Any = None, /, **attributes: Any
) -> Any:
    """The bounds were attributes before opset 11."""
    for name, bound in (("min", low), ("max", high)):
        if bound is not None and bound.size != 1:
            raise ValueError(f"{name} has shape {bound.shape}; it must be one number")
    low = attributes.get("min", -math.inf) if low is None else low.item()
    high = attributes.get("max", math.inf) if high is None else high.item()
    return activations.brelu(x, low, high)


def thresholded_relu(_: Sequence[str], x: Array, alpha: float) -> Any:
    y = activations.thresholded_relu(x, alpha)
    np.copyto(y, np.zeros((), y.dtype), where=np.isnan(y))  # ONNX keeps only what is above alpha.
    return y


def _activation(function: Callable[..., Any], _: Sequence[str], x: Array, **parameters: Any) -> Any:
    return function(x, **parameters)


def _global(function: Callable[..., Any], _: Sequence[str], x: Array) -> Any:
    return function(x, axes=_spatial_axes(x))


def _geometry(
    x: Array,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None,
    pads: Sequence[int] | None,
    dilations: Sequence[int] | None,
    auto_pad: str,
    ceil_mode: int,
) -> dict[str, Any]:
    axes = _spatial_axes(x)
    named = _AUTO_PADS.get(checks.one_of(auto_pad or "NOTSET", "auto_pad", ["NOTSET", *_AUTO_PADS]))
    return {
        "size": kernel_shape,
        "stride": strides or 1,
        "axes": axes,
        "padding": named or _pairs(pads, len(axes)),
        "dilation": dilations or 1,
        "ceil_mode": bool(ceil_mode) and not named,
    }


def _spatial_axes(x: Array) -> tuple[int, ...]:
    if x.ndim < 3:
        raise ValueError(f"the input has shape {x.shape}; it must have N, C and more axes")
    return tuple(range(2, x.ndim))


def _pairs(pads: Sequence[int] | None, count: int) -> Any:
    """ONNX lists all the beginnings, then all the ends."""
    if not pads:
        return 0
    if len(pads) != 2 * count:
        raise ValueError(f"pads={pads!r} must have two entries for each of {count} spatial axes")
    return list(zip(pads[:count], pads[count:], strict=True))


OPERATORS: dict[str, Callable[..., Any]] = {
    "MaxPool": max_pool,
    "AveragePool": average_pool,
    "LpPool": lp_pool,
    "GlobalMaxPool": functools.partial(_global, pool.global_max_pool),
    "GlobalAveragePool": functools.partial(_global, pool.global_avg_pool),
    "GlobalLpPool": global_lp_pool,
    "MaxUnpool": max_unpool,
    "Concat": lambda _, *arrays, axis: pieces.concat(arrays, axis),
    "Split": split,
    "Clip": clip,
    "LeakyRelu": functools.partial(_activation, activations.leaky_relu),
    "ThresholdedRelu": thresholded_relu,
    **{
        name: functools.partial(_activation, getattr(activations, name.lower()))
        for name in _PLAIN_ACTIVATIONS
    },
}
