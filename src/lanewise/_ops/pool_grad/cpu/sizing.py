"""Sizes the kernels for `avg_pool_grad` that add windows in order, and so give the same bits.

In the general one, each line gathers: first over the outer axes, into a line of sums with one entry
for each innermost window, and then along that line. No cell is written twice.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from lanewise._codegen.cpu.arrangement import (
    FEW_CHANNELS,
    Arrangement,
    Axis,
    BatchAxis,
    arrange_axes,
)
from lanewise._codegen.cpu.expansion import sizing as expansion
from lanewise._codegen.cpu.sizing import cpu_launch, even_tile, lanes_within, round_up
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import F32, F64, DType
from lanewise._core.geometry import Windows
from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._ops.pool_grad.cpu.planes_sizing import Tables, tabulate, taps_of
from lanewise._ops.pool_grad.operation import AvgPoolGrad
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.recipe import Launch

Method: TypeAlias = Literal["channels", "phases", "masks"]
_GENERATOR = f"{__package__}.avg_grad_"
_SEGMENT_ELEMENTS = 4096
_WORK_PER_TRY = 16
_LONGEST_TABLED, _MOST_TABLED_WINDOWS = 128, 1024


class LinesSpec(NamedTuple):
    dtype: DType
    accumulator: DType
    method: Method
    lanes: int  # Of the stores.
    channels: int  # 0 if given at run time. The stride is then 0 too.
    stride: int
    is_counted: bool
    is_dilated: bool
    repeats_lines: bool  # Whether a line that has the windows of the one before is copied from it.


class LinesParameters(NamedTuple):
    divisor: Parameter
    dy_extent: Parameter  # Elements from its first to past its last.
    channels: Parameter
    segment: Parameter  # Cells of a line in one task.
    most_windows: Parameter  # That touch a segment.
    elements: Parameter  # In a line of sums.
    batch: Sequence[BatchAxis]
    pooled: Sequence[Axis]


class WholeSpec(NamedTuple):
    dtype: DType
    accumulator: DType
    lanes: int
    has_channels: bool


class WholeParameters(NamedTuple):
    divisor: Parameter
    channels: Parameter
    cells: Parameter
    cell_step: Parameter
    segment: Parameter  # Cells in a task.
    planes: Parameter  # In a task.
    batch: Sequence[BatchAxis]


class PlanesSpec(NamedTuple):
    dtype: DType
    accumulator: DType
    lanes: int
    taps: int


class PlanesParameters(NamedTuple):
    dy_extent: Parameter
    windows: Parameter  # In a plane.
    row: Parameter  # Windows in a row.
    pitch: Parameter  # Of a row of sums.
    height: Parameter  # Lines of cells.
    line_step: Parameter
    pair_count: Parameter
    column_count: Parameter
    batch: Sequence[BatchAxis]
    starts: Tables  # Where each table starts, in bytes.
    tables: Parameter


def pooling_of(operation: AvgPoolGrad, result: Layout, target: Target) -> Arrangement | None:
    """Arrange the forward pooling's axes: the result is its input, and `dy` its output."""
    (dy,) = operation.inputs
    if dy.steps is None or result.steps is None:
        return None
    axes = list(map(Axis, operation.windows, result.steps, dy.steps))
    return arrange_axes([axes[a] for a in dy.order], target)


def small_windows(operation: AvgPoolGrad, problem: Arrangement) -> Launch | None:
    action: expansion.Action = "counted share" if operation.divisor is None else "share"
    arithmetic = expansion.Arithmetic(action, operation.inputs[0].dtype, _accumulator(operation))
    return expansion.configure(
        _GENERATOR + "windows", problem, arithmetic, float(operation.divisor or 1)
    )


def whole_planes(operation: AvgPoolGrad, problem: Arrangement) -> Launch | None:
    dtype, channels, (*others, batch) = operation.inputs[0].dtype, problem.channels, problem.batch
    (cells, cell_step, *_), *more = problem.pooled
    if more or not cells.is_whole or 1 < channels <= FEW_CHANNELS:
        return None
    lanes = lanes_within(
        problem.target.lanes(dtype.bits), channels if channels > 1 else cells.length
    )
    counted = min(cells.counted_stop, cells.length) - max(cells.counted_start, 0)
    segment = even_tile(cells.length, 4 * _SEGMENT_ELEMENTS // channels)
    planes = even_tile(batch.windows.total, 4 * _SEGMENT_ELEMENTS // (segment * channels))
    sizes = channels, cells.length, cell_step, segment, planes
    divisor = float(operation.divisor or counted)
    parameters = WholeParameters(divisor, *sizes, BatchAxis.of(problem.batch))
    tasks = math.prod(axis.windows.total for axis in others) * ceil_div(batch.windows.total, planes)
    spec = WholeSpec(dtype, _accumulator(operation), lanes, channels > 1)
    tasks *= ceil_div(cells.length, segment)
    work = problem.planes * cells.length * channels * dtype.itemsize
    return cpu_launch(_GENERATOR + "whole", spec, parameters, problem.target, tasks, work)


def small_planes(operation: AvgPoolGrad, problem: Arrangement) -> Launch | None:
    """Use tables for small planes, whose lines are too short to repay finding their windows."""
    if len(problem.pooled) != 2 or problem.channels != 1:
        return None
    (outer, line_step, row_step, _), (inner, *_) = problem.pooled
    windows = outer.total * inner.total
    dtype = operation.inputs[0].dtype
    wide = _accumulator(operation)
    if max(outer.length, inner.length) > _LONGEST_TABLED or not 0 < windows <= _MOST_TABLED_WINDOWS:
        return None
    if _method(inner, 1) != "masks" or outer.dilation > 1 or outer.size * inner.size >> 24:
        return None
    rows = (outer.touching(slice(line, line + 1)) for line in range(outer.length))
    is_dense = outer.total <= 1 or row_step == inner.total
    if max(each.stop - each.start for each in rows) > 2 or not is_dense:
        return None
    lanes = lanes_within(problem.target.lanes(wide.bits), inner.length)
    if (taps := max(taps_of(inner, lanes), 2)) > lanes + 2:
        return None

    tables = tabulate(outer, inner, operation.divisor, wide, lanes, taps)
    pairs, pitch = len(tables.pairs) // 16, round_up(inner.total + taps, lanes)
    dy_extent = windows + sum((a.windows.total - 1) * a.result_step for a in problem.batch)
    sizes = windows, inner.total, pitch, outer.length, line_step, pairs, len(tables.columns) // 16
    starts = Tables(*itertools.accumulate(map(len, tables[:-1]), initial=0))
    batch = BatchAxis.of(problem.batch)
    parameters = PlanesParameters(dy_extent, *sizes, batch, starts, b"".join(tables))
    spec = PlanesSpec(dtype, wide, lanes, taps)
    scratch, tasks = ((pairs + 1) * pitch + windows + lanes) * wide.itemsize, problem.planes
    work = tasks * (2 * outer.length * inner.length + 4 * windows) * wide.itemsize
    return cpu_launch(_GENERATOR + "planes", spec, parameters, problem.target, tasks, work, scratch)


def lines(operation: AvgPoolGrad, problem: Arrangement) -> Launch | None:
    (dy,), (result,), target = operation.inputs, operation.outputs, problem.target
    (inner, cell_step, window_step, _), channels = problem.pooled[-1], problem.channels
    if inner.total > 1 and window_step != channels:
        return None

    divisor, accumulator, terms = operation.divisor, _accumulator(operation), _terms(operation)
    lanes = target.lanes(max(dy.dtype.bits, 32))
    method = _method(inner, channels)
    if method == "channels":
        lanes = lanes_within(lanes, channels)
    baked = (0, 0) if method == "channels" else (channels, inner.step * (method == "phases"))
    spec = LinesSpec(
        dy.dtype,
        accumulator,
        method,
        lanes,
        *baked,
        divisor is None,
        any(windows.dilation > 1 for windows in problem.windows),
        any(w.dilation == 1 and w.step > 2 * w.scale for w in problem.windows[-2:-1])
        and (inner.length == 1 or cell_step == channels),
    )

    # Use short segments where each cell has many windows, and long ones for dilated windows.
    cells_at_once = _SEGMENT_ELEMENTS // channels * min(inner.step, inner.scale) // inner.scale
    segment = even_tile(inner.length, max(cells_at_once, inner.span(1) * (inner.dilation > 1)))
    # "phases" reads a group of windows past each end. The other methods stop at the last one.
    windows = ceil_div(segment * inner.scale + inner.extent, inner.step) + 1
    windows = windows if method == "phases" else min(windows, inner.total)
    windows += 4 * lanes if baked[0] else 0
    elements = windows * channels + 4 * target.lanes(32)
    axes = (*problem.batch, *problem.pooled)
    dy_extent = channels + sum((a.windows.total - 1) * a.result_step for a in axes)
    sizes, batch = (dy_extent, channels, segment, windows, elements), BatchAxis.of(problem.batch)
    parameters = LinesParameters(float(divisor or 1), *sizes, batch, problem.pooled)
    outer_lines = problem.planes * math.prod(w.length for w in problem.windows[:-1])
    tasks = ceil_div(inner.length, segment) * outer_lines
    scratch = 2 * elements * accumulator.itemsize + 16 * (windows + segment + 1)
    along = _most_windows_of_a_cell(inner)
    additions = max(min(terms, 8), terms // along + along if terms > 64 else 0)
    work = (result.size * additions + dy.size) * dy.dtype.itemsize
    # A long window is summed again for each segment, and a dilated one's taps are each tried.
    *across, tries = (_windows_tried(w) for w in problem.windows)
    vectors = ceil_div(segment * channels, lanes) if method == "phases" else segment
    per_task = terms // along * windows * channels + _WORK_PER_TRY * math.prod(across)
    per_task += _WORK_PER_TRY * tries * vectors * (inner.dilation > 1)
    work = max(work, tasks * per_task)
    return cpu_launch(_GENERATOR + "lines", spec, parameters, target, tasks, work, scratch)


def _terms(operation: AvgPoolGrad) -> int:
    return math.prod(map(_most_windows_of_a_cell, operation.windows))


def _accumulator(operation: AvgPoolGrad) -> DType:
    dtype, divisor = operation.inputs[0].dtype, operation.divisor
    cells = math.prod(windows.size for windows in operation.windows)
    is_short = _terms(operation) <= (4096 if dtype.bits == 16 else 14) and cells < 1 << 24
    is_ordinary = divisor is None or 1e-30 < abs(divisor) < 1e30
    return F32 if dtype != F64 and is_short and is_ordinary else F64


def _method(inner: Windows, channels: int) -> Method:
    if channels > FEW_CHANNELS:
        return "channels"
    if inner.is_sliding and inner.step <= 4 and inner.extent <= 1 << 16:
        return "phases"
    return "masks" if inner.dilation == 1 else "channels"


def _windows_tried(windows: Windows) -> int:
    return windows.size if windows.dilation > 1 else _most_windows_of_a_cell(windows)


def _most_windows_of_a_cell(windows: Windows) -> int:
    most = windows.size if windows.is_sliding else windows.extent
    return min(ceil_div(windows.extent, windows.step), most)
