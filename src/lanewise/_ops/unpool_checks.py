"""Checks the arguments of the functions that undo a pooling, and infers their results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise._core.dtypes import BOOL, FLOATS, INTEGERS, NUMBERS, DType
from lanewise._core.geometry import Windows
from lanewise._core.indexed import Indexed
from lanewise._core.layout import Layout
from lanewise._core.planes import Planes
from lanewise._core.spreading import Spreading
from lanewise._ops import checks
from lanewise._ops.pool_checks import check_divisor
from lanewise._ops.windows import (
    adaptive_windows,
    padding_per_axis,
    positive_per_axis,
    sliding_windows,
)
from lanewise._plan.calls import Call


def unpooling(call: Call, fill: Any, **arguments: Any) -> Indexed:
    checks.takes("y", call.inputs[0], (*NUMBERS, BOOL), call.name)
    return replace(_scatter(call, "y", **arguments), fill_bits=_bits_of(fill, call.inputs[0].dtype))


def scattered_sum(call: Call, **arguments: Any) -> Indexed:
    checks.takes("dy", call.inputs[0], FLOATS, call.name)
    return _scatter(call, "dy", **arguments)


def gathering(call: Call, axes: Any, layout: Any, index_space: Any, invalid: Any) -> Indexed:
    dy, _ = call.inputs
    checks.takes("dy", dy, (*NUMBERS, BOOL), call.name)
    return _indexed(call, _planes(call, dy.shape, "dy's shape", axes, layout), index_space, invalid)


def conversion(call: Call, shape: Any, axes: Any, layout: Any, source: Any, target: Any) -> Indexed:
    planes, dtype = (
        _planes(call, _whole_shape(call, shape), "shape", axes, layout),
        call.inputs[0].dtype,
    )
    spaces = (
        checks.index_space(source, "source", planes),
        checks.index_space(target, "target", planes),
    )
    checks.holds_indices(dtype, f"the dtype of indices, {dtype},", planes, spaces[1])
    return Indexed(call.name, call.inputs, planes, spaces[0], target_space=spaces[1])


def sliding_spread(
    call: Call,
    shape: Any,
    size: Any,
    stride: Any,
    axes: Any,
    layout: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    divisor: Any,
) -> Spreading:
    lengths, divisor = _whole_shape(call, shape), check_divisor(divisor)
    pooled = checks.pooled_axes(lengths, axes, layout, size, "shape")
    counted, number = (divisor, None) if isinstance(divisor, str) else ("valid", divisor)
    windows = sliding_windows(lengths, pooled, size, stride, padding, dilation, ceil_mode, counted)
    return _spread(call, windows, pooled, number)


def adaptive_spread(call: Call, shape: Any, axes: Any, layout: Any) -> Spreading:
    (dy,), lengths = call.inputs, _whole_shape(call, shape)
    pooled = checks.pooled_axes(lengths, axes, layout, None, "shape")
    if not all(dy.shape[axis] for axis in pooled):
        raise ValueError(
            f"dy has shape {dy.shape}, which shape={shape!r} cannot pool to: it has no bins"
        )
    return _spread(
        call, adaptive_windows(lengths, pooled, [dy.shape[axis] for axis in pooled]), pooled, None
    )


def smallest_shape(
    shape: Any, size: Any, stride: Any, axes: Any, layout: Any, padding: Any
) -> tuple[int, ...]:
    lengths = list(checks.shape_of(shape, "shape"))
    pooled = checks.pooled_axes(lengths, axes, layout, size, "shape")
    sizes = positive_per_axis(size, "size", len(pooled))
    strides = sizes if stride is None else positive_per_axis(stride, "stride", len(pooled))
    for axis, k, s, pads in zip(
        pooled, sizes, strides, padding_per_axis(padding, len(pooled)), strict=True
    ):
        if pads in ("same", "same_lower"):
            raise ValueError(
                f"padding={padding!r} depends on the length that is sought; pass numbers"
            )
        padded = (0 if pads == "valid" else k - 1) if isinstance(pads, str) else sum(pads)
        pooled_length, lengths[axis] = lengths[axis], (lengths[axis] - 1) * s + k - padded
        if min(pooled_length, lengths[axis]) < 1:
            raise ValueError(
                f"no length pools to axis {axis} of shape={shape!r} with size={size!r} and "
                f"padding={padding!r}; check them"
            )
    return tuple(lengths)


def _whole_shape(call: Call, shape: Any) -> tuple[int, ...]:
    lengths, pooled = checks.shape_of(shape, "shape"), call.inputs[0].shape
    if len(lengths) != len(pooled):
        raise ValueError(
            f"shape={shape!r} must be the whole shape of the array that was pooled, "
            f"with as many axes as the pooled shape {pooled}"
        )
    return lengths


def _scatter(
    call: Call, name: str, shape: Any, axes: Any, layout: Any, index_space: Any, invalid: Any
) -> Indexed:
    values, indices = call.inputs
    if indices.shape != values.shape:
        raise ValueError(
            f"indices has shape {indices.shape}; it must have that of {name}, {values.shape}"
        )
    planes = _planes(call, _whole_shape(call, shape), "shape", axes, layout)
    scatter = _indexed(call, planes, index_space, invalid)
    checks.allocatable(scatter.outputs[0])
    return scatter


def _indexed(call: Call, planes: Planes, space: Any, invalid: Any) -> Indexed:
    skips = checks.one_of(invalid, "invalid", ("raise", "skip")) == "skip"
    return Indexed(
        call.name, call.inputs, planes, checks.index_space(space, "index_space", planes), skips
    )


def _planes(call: Call, shape: tuple[int, ...], name: str, axes: Any, layout: Any) -> Planes:
    indices = call.inputs[-1]
    checks.takes("indices", indices, INTEGERS, call.name)
    pooled = checks.pooled_axes(shape, axes, layout, None, name)
    pairs = enumerate(zip(shape, indices.shape, strict=False))
    if len(shape) != len(indices.shape) or any(
        n != m for axis, (n, m) in pairs if axis not in pooled
    ):
        raise ValueError(
            f"{name} is {shape}, but indices has shape {indices.shape}; it must be the whole "
            f"shape of the array that was pooled, differing only along axes {pooled}"
        )
    if not all(shape[axis] for axis in pooled) or math.prod(shape) >= 1 << 63:
        raise ValueError(
            f"{name} is {shape}; its planes must not be empty, nor its size 2**63 or more"
        )
    return Planes(shape, tuple(sorted(pooled)), (0,) * len(shape))


def _spread(
    call: Call, windows: tuple[Windows, ...], axes: Sequence[int], divisor: float | None
) -> Spreading:
    dy: Layout = call.inputs[0]
    checks.takes("dy", dy, FLOATS, call.name)
    if dy.shape != (pooled := tuple(along.total for along in windows)):
        shape = tuple(along.length for along in windows)
        raise ValueError(
            f"dy has shape {dy.shape}, but shape={shape} pools to {pooled}; "
            "pass the pooling's own arguments"
        )
    spreading = Spreading(call.name, call.inputs, windows, tuple(sorted(axes)), divisor)
    checks.allocatable(spreading.outputs[0])
    return spreading


def _bits_of(fill: Any, dtype: DType) -> int:
    number = fill.item() if isinstance(fill, np.generic) else fill
    if not isinstance(number, int | float):
        raise TypeError(f"fill={fill!r} must be a real number")
    if dtype.is_float:
        with np.errstate(over="ignore"):
            cell = np.array(checks.real_number(+number, "fill")).astype(dtype.to_numpy())
        fits = math.isinf(cell.item()) == math.isinf(number)
    else:
        fits = dtype.lowest <= number <= dtype.highest and number % 1 == 0
        cell = np.array(int(number) if fits else 0, dtype.to_numpy())
    if not fits:
        raise ValueError(f"fill={fill!r} is not a value of {dtype}; pass one that is")
    return int(cell.view(f"i{dtype.itemsize}"))
