"""ONNX's operators as calls of ours. Each takes a node's outputs, inputs and attributes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lanewise as lw
from lanewise._arrays.host import Array, layout_of
from lanewise._core import checks
from lanewise._dispatch.operators import prepare
from lanewise.onnx._activations import ACTIVATIONS

_AUTO_PADS = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower", "VALID": "valid"}


def max_pool(outputs: Sequence[str], x: Array, storage_order: int, **attributes: Any) -> Any:
    return lw.max_pool(
        x,
        **_geometry(x, **attributes),
        return_indices=any(outputs[1:]),
        index_space="tensor_colmajor" if storage_order else "tensor",
    )


def average_pool(_: Sequence[str], x: Array, count_include_pad: int, **attributes: Any) -> Any:
    # ONNX's own tests count the overhang of ceil_mode as padding too.
    divisor: Any = "size" if count_include_pad else "valid"
    return lw.avg_pool(x, **_geometry(x, **attributes), divisor=divisor)


def lp_pool(_: Sequence[str], x: Array, p: float, **attributes: Any) -> Any:
    return lw.lp_pool(x, **_geometry(x, **attributes), p=p)


def global_lp_pool(_: Sequence[str], x: Array, p: float) -> Any:
    return lw.lp_pool(x, x.shape[2:], axes=_spatial_axes(x), p=p)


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
        shape = lw.unpool_shape(
            y.shape, kernel_shape, strides or 1, axes=axes, padding=_pairs(pads, len(axes))
        )
    else:
        shape = checks.shape_of(output_shape, "output_shape")
    try:
        return lw.max_unpool(y, indices, shape, axes=axes, index_space="tensor")
    except (IndexError, ValueError):
        if indices.shape != y.shape or len(shape) != y.ndim:
            raise
    # ONNX lets an index point into any plane, so the whole tensor becomes one.
    return lw.max_unpool(y.ravel(), indices.ravel(), (math.prod(shape),)).reshape(shape)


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
        return lw.split(x, parts=len(outputs), axis=axis)
    if num_outputs is not None and lengths is None:
        length = x.shape[checks.axis_number(axis, x.ndim, "axis", axis)]
        most = -(-length // max(num_outputs, 1))
        lengths = [min(max(length - most * number, 0), most) for number in range(num_outputs)]
    if len(lengths or ()) != len(outputs) or min(lengths or [0]) < 0:
        raise ValueError(
            f"split is {checks.brief(lengths or ())}; it must hold one length, 0 or more, "
            f"for each of the {len(outputs)} outputs"
        )
    return lw.split(x, lengths, axis=axis)


def prelu(_: Sequence[str], x: Array, slope: Array) -> Any:
    if x.dtype.kind not in "iu":
        return lw.prelu(x, slope)
    prepare("prelu", [layout_of(x, "x"), layout_of(slope, "slope")], {})  # For its errors.
    return np.where(x < 0, x * slope, x)  # ONNX keeps integers, which float64 could not hold.


def _prelu_by_channel(outputs: Sequence[str], x: Array, slope: Array) -> Any:
    is_by_channel = slope.ndim == 1 and x.ndim > 2 and slope.size == x.shape[1]
    return prelu(outputs, x, slope.reshape(-1, *[1] * (x.ndim - 2)) if is_by_channel else slope)


def _over_trailing_axes(function: Callable[..., Any], _: Sequence[str], x: Array, axis: int) -> Any:
    first = checks.axis_number(axis, x.ndim, "axis", axis)
    rows = x.reshape(math.prod(x.shape[:first]), math.prod(x.shape[first:]))
    return function(rows).reshape(x.shape)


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
    "GlobalMaxPool": functools.partial(_global, lw.global_max_pool),
    "GlobalAveragePool": functools.partial(_global, lw.global_avg_pool),
    "GlobalLpPool": global_lp_pool,
    "MaxUnpool": max_unpool,
    "Concat": lambda _, *arrays, axis: lw.concat(arrays, axis),
    "Split": split,
    "Softmax": functools.partial(_activation, lw.softmax),
    "LogSoftmax": functools.partial(_activation, lw.log_softmax),
    "PRelu": prelu,
    **ACTIVATIONS,
}
# Those that meant something else before an opset.
FORMER: dict[str, tuple[int, Callable[..., Any]]] = {
    "Softmax": (13, functools.partial(_over_trailing_axes, lw.softmax)),
    "LogSoftmax": (13, functools.partial(_over_trailing_axes, lw.log_softmax)),
    "PRelu": (7, _prelu_by_channel),
}
