"""Sizes the kernel for the gradients of averages.

Each line of the gradient gathers: first over the outer axes, into a line of sums with one entry
for each innermost window, and then along that line. No cell is written twice.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias

from lanewise._core.dtypes import F32, F64, DType
from lanewise._core.geometry import Windows
from lanewise._core.layout import Layout
from lanewise._core.reduction import Statistic
from lanewise._core.spreading import Spreading
from lanewise._core.target import Target
from lanewise._cpu.pooling.problem import FEW_CHANNELS, Axis, arrange
from lanewise._cpu.sizing import even_tile, float_word, lanes_within, pieces
from lanewise._runtime.recipe import Launch, Recipe

Method: TypeAlias = Literal["channels", "whole", "phases", "masks"]
_SEGMENT_ELEMENTS = 4096


class Spec(NamedTuple):
    dtype: DType
    accumulator: DType
    method: Method
    lanes: int  # Of the stores.
    batch_rank: int
    rank: int
    channels: int  # 0 where they are not baked in, and so for the stride.
    stride: int
    is_counted: bool
    is_dilated: bool


def configure(operation: Spreading, result: Layout, target: Target) -> Launch | None:
    (dy,) = operation.inputs
    if dy.steps is None or result.steps is None:
        return None
    # The gradient stands where the pooling's input stood.
    axes = list(map(Axis, operation.windows, result.steps, dy.steps))
    problem = arrange(Statistic("avg", dy.dtype, dy.dtype), [axes[a] for a in dy.order], target)
    if problem is None:
        return None
    (inner, _, window_step, _), channels = problem.pooled[-1], problem.channels
    if inner.total > 1 and window_step != channels:
        return None

    divisor = operation.divisor
    terms = math.prod(map(_most_windows_of_a_cell, operation.windows))
    cells = math.prod(windows.size for windows in operation.windows)
    is_short = terms <= (4096 if dy.dtype.bits == 16 else 14) and cells < 1 << 24
    is_ordinary = divisor is None or 1e-30 < abs(divisor) < 1e30
    accumulator = F32 if dy.dtype != F64 and is_short and is_ordinary else F64
    lanes = target.lanes(max(dy.dtype.bits, 32))
    method = _method(inner, channels, lanes)
    if method == "channels":
        lanes = lanes_within(lanes, channels)
    baked = (0, 0) if method == "channels" else (channels, inner.step * (method == "phases"))
    spec = Spec(
        dy.dtype,
        accumulator,
        method,
        lanes,
        len(problem.batch),
        len(problem.pooled),
        *baked,
        divisor is None,
        any(windows.dilation > 1 for windows in problem.windows),
    )

    # Few cells where each has many windows; many where they share long ones.
    cells_at_once = _SEGMENT_ELEMENTS // channels * min(inner.step, inner.scale) // inner.scale
    segment = even_tile(inner.length, max(cells_at_once, inner.span(1) * (inner.dilation > 1)))
    # Phases reach a group of windows past each end; the others stop at the last real one.
    windows = pieces(segment * inner.scale + inner.extent, inner.step) + 1
    windows = (windows if method == "phases" else min(windows, inner.total)) + (
        4 * lanes if baked[0] else 0
    )
    elements = windows * channels + 4 * target.lanes(32)
    dy_extent = channels + sum(
        (a.windows.total - 1) * a.result_step for a in (*problem.batch, *problem.pooled)
    )
    words = [float_word(divisor or 1), dy_extent, channels, segment, windows, elements]
    for axis in problem.batch:
        words += (axis.windows.total, axis.source_step, axis.result_step)
    for axis in problem.pooled:
        words += (*axis.windows, *axis[1:])
    tasks = (
        pieces(inner.length, segment)
        * problem.planes
        * math.prod(w.length for w in problem.windows[:-1])
    )
    scratch = 2 * elements * accumulator.itemsize + 16 * (windows + segment + 1)
    work = (result.size * min(terms, 8) + dy.size) * dy.dtype.itemsize
    return Launch(
        Recipe(f"{__package__}.generator", spec, target), tuple(words), tasks, scratch, work
    )


def _method(inner: Windows, channels: int, lanes: int) -> Method:
    if channels > FEW_CHANNELS:
        return "channels"
    if inner.is_whole and lanes % channels == 0 and inner.length * channels >= lanes:
        return "whole"
    if inner.is_sliding and inner.step <= 4 and inner.extent <= 1 << 16:
        return "phases"
    return "masks" if inner.dilation == 1 else "channels"


def _most_windows_of_a_cell(windows: Windows) -> int:
    return min(
        pieces(windows.extent, windows.step), windows.size if windows.is_sliding else windows.extent
    )
