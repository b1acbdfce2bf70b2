"""Checks the arguments of the gradients of averages, and infers their results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._core import checks
from lanewise._core.dtypes import FLOATS
from lanewise._core.extension import Extension
from lanewise._core.geometry import Windows
from lanewise._core.layout import Layout
from lanewise._core.windows import adaptive_windows, extended_windows
from lanewise._dispatch.operators import Call
from lanewise._ops.pool_grad.operation import AvgPoolGrad


def sliding(
    call: Call, shape: Any, size: Any, axes: Any, layout: Any, divisor: Any, **geometry: Any
) -> AvgPoolGrad:
    lengths, divisor = checks.unpooled_shape(shape, call.inputs[0].shape), checks.divisor(divisor)
    pooled = checks.pooled_axes(lengths, axes, layout, size, "shape")
    counted, number = (divisor, None) if isinstance(divisor, str) else ("valid", divisor)
    windows, extensions = extended_windows(lengths, pooled, size, counted=counted, **geometry)
    by_axis = tuple(map(extensions.get, range(len(windows)))) if extensions else ()
    return _gradient(call, windows, pooled, number, by_axis)


def adaptive(call: Call, shape: Any, axes: Any, layout: Any) -> AvgPoolGrad:
    (dy,), lengths = call.inputs, checks.unpooled_shape(shape, call.inputs[0].shape)
    pooled = checks.pooled_axes(lengths, axes, layout, None, "shape")
    if not all(dy.shape[axis] for axis in pooled):
        raise ValueError(
            f"dy has shape {dy.shape}, which shape={shape!r} cannot pool to: it has no bins"
        )
    windows = adaptive_windows(lengths, pooled, [dy.shape[axis] for axis in pooled])
    return _gradient(call, windows, pooled, None)


def _gradient(
    call: Call,
    windows: tuple[Windows, ...],
    axes: Sequence[int],
    divisor: float | None,
    extensions: tuple[Extension | None, ...] = (),
) -> AvgPoolGrad:
    dy: Layout = call.inputs[0]
    checks.takes("dy", dy, FLOATS, call.name)
    gradient = AvgPoolGrad(
        call.name, call.inputs, windows, tuple(sorted(axes)), divisor, extensions
    )
    if dy.shape != (pooled := tuple(along.total for along in windows)):
        raise ValueError(
            f"dy has shape {dy.shape}, but shape={gradient.shape} pools to {pooled}; "
            "pass the pooling's own arguments"
        )
    checks.allocatable(gradient.outputs[0])
    return gradient
