"""Checks the arguments of the functions that read indices, and infers their results."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise._core import checks
from lanewise._core.dtypes import BOOL, FLOATS, INTEGERS, NUMBERS, DType
from lanewise._core.planes import Planes
from lanewise._core.windows import padding_modes, padding_per_axis, positive_per_axis
from lanewise._dispatch.operators import Call
from lanewise._ops.unpool.operation import Indexed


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
    planes, dtype = _unpooled_planes(call, shape, axes, layout), call.inputs[0].dtype
    source = checks.index_space(source, "source", planes)
    target = checks.index_space(target, "target", planes)
    checks.holds_indices(dtype, f"the dtype of indices, {dtype},", planes, target)
    return Indexed(call.name, call.inputs, planes, source, target_space=target)


def smallest_shape(
    shape: Any, size: Any, stride: Any, axes: Any, layout: Any, padding: Any, padding_mode: Any
) -> tuple[int, ...]:
    lengths = list(checks.shape_of(shape, "shape"))
    pooled = checks.pooled_axes(lengths, axes, layout, size, "shape")
    sizes = positive_per_axis(size, "size", len(pooled))
    strides = sizes if stride is None else positive_per_axis(stride, "stride", len(pooled))
    paddings = padding_per_axis(padding, len(pooled))
    padding_modes(padding_mode, len(pooled))
    for axis, k, s, pads in zip(pooled, sizes, strides, paddings, strict=True):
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


def _scatter(
    call: Call, name: str, shape: Any, axes: Any, layout: Any, index_space: Any, invalid: Any
) -> Indexed:
    values, indices = call.inputs
    if indices.shape != values.shape:
        raise ValueError(
            f"indices has shape {indices.shape}; it must have that of {name}, {values.shape}"
        )
    scatter = _indexed(call, _unpooled_planes(call, shape, axes, layout), index_space, invalid)
    checks.allocatable(scatter.outputs[0])
    return scatter


def _indexed(call: Call, planes: Planes, space: Any, invalid: Any) -> Indexed:
    skips = checks.one_of(invalid, "invalid", ("raise", "skip")) == "skip"
    space = checks.index_space(space, "index_space", planes)
    return Indexed(call.name, call.inputs, planes, space, skips)


def _unpooled_planes(call: Call, shape: Any, axes: Any, layout: Any) -> Planes:
    return _planes(call, checks.unpooled_shape(shape, call.inputs[0].shape), "shape", axes, layout)


def _planes(call: Call, shape: tuple[int, ...], name: str, axes: Any, layout: Any) -> Planes:
    indices = call.inputs[-1]
    checks.takes("indices", indices, INTEGERS, call.name)
    pooled = checks.pooled_axes(shape, axes, layout, None, name)
    pairs = enumerate(zip(shape, indices.shape, strict=False))
    if len(shape) != len(indices.shape) or any(n != m for a, (n, m) in pairs if a not in pooled):
        raise ValueError(
            f"{name} is {shape}, but indices has shape {indices.shape}; it must be the whole "
            f"shape of the array that was pooled, differing only along axes {pooled}"
        )
    if not all(shape[axis] for axis in pooled) or math.prod(shape) >= 1 << 63:
        raise ValueError(
            f"{name} is {shape}; its planes must not be empty, nor its size 2**63 or more"
        )
    return Planes(shape, tuple(sorted(pooled)), (0,) * len(shape))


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
