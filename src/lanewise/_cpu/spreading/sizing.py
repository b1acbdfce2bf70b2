"""Sizes the kernels for the gradients of averages, which all give the same bits.

In the general one, each line gathers: first over the outer axes, into a line of sums with one
entry for each innermost window, and then along that line. No cell is written twice.
"""

from __future__ import annotations

import itertools
import math
from typing import Literal, NamedTuple, TypeAlias

from lanewise._core.counting import pieces
from lanewise._core.dtypes import F32, F64, DType
from lanewise._core.geometry import Windows
from lanewise._core.layout import Layout
from lanewise._core.reduction import Statistic
from lanewise._core.spreading import Spreading
from lanewise._core.target import Target
from lanewise._cpu.expanding import sizing as expanding
from lanewise._cpu.pooling.problem import FEW_CHANNELS, Axis, Problem, arrange
from lanewise._cpu.sizing import even_tile, float_word, lanes_within, round_up
from lanewise._cpu.spreading.tables import tabulate, taps_of
from lanewise._runtime.recipe import Launch, Recipe

Method: TypeAlias = Literal["channels", "phases", "masks"]
_SEGMENT_ELEMENTS = 4096
_WORK_PER_TRY = 16
_LONGEST_TABLED, _MOST_TABLED_WINDOWS = 128, 1024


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
    repeats_lines: bool  # Whether a line that has the windows of the one before is copied from it.


class WholeSpec(NamedTuple):
    dtype: DType
    accumulator: DType
    lanes: int
    batch_rank: int
    has_channels: bool


class TabledSpec(NamedTuple):
    dtype: DType
    accumulator: DType
    lanes: int
    batch_rank: int
    taps: int


def pooling_of(operation: Spreading, result: Layout, target: Target) -> Problem | None:
    """The gradient stands where the pooling's input stood."""
    (dy,) = operation.inputs
    if dy.steps is None or result.steps is None:
        return None
    axes = list(map(Axis, operation.windows, result.steps, dy.steps))
    return arrange(Statistic("avg", dy.dtype, dy.dtype), [axes[a] for a in dy.order], target)


def small_windows(operation: Spreading, problem: Problem) -> Launch | None:
    action: expanding.Action = "counted share" if operation.divisor is None else "share"
    arithmetic = expanding.Arithmetic(action, operation.inputs[0].dtype, _accumulator(operation))
    return expanding.configure(problem, arithmetic, float_word(operation.divisor or 1))


def whole_planes(operation: Spreading, problem: Problem) -> Launch | None:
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
    words = [float_word(operation.divisor or counted), channels, cells.length, cell_step]
    words += (segment, planes)
    for axis in problem.batch:
        words += (axis.windows.total, axis.source_step, axis.result_step)
    tasks = math.prod(axis.windows.total for axis in others) * pieces(batch.windows.total, planes)
    spec = WholeSpec(dtype, _accumulator(operation), lanes, len(problem.batch), channels > 1)
    return Launch(
        Recipe(f"{__package__}.whole", spec, problem.target),
        tuple(words),
        tasks * pieces(cells.length, segment),
        scratch_bytes=0,
        work=problem.planes * cells.length * channels * dtype.itemsize,
    )


def small_planes(operation: Spreading, problem: Problem) -> Launch | None:
    """Their lines are too short to repay working out each one's windows."""
    if len(problem.pooled) != 2 or problem.channels != 1:
        return None
    (outer, line_step, row_step, _), (inner, *_) = problem.pooled
    windows, dtype, wide = (
        outer.total * inner.total,
        operation.inputs[0].dtype,
        _accumulator(operation),
    )
    if max(outer.length, inner.length) > _LONGEST_TABLED or not 0 < windows <= _MOST_TABLED_WINDOWS:
        return None
    if _method(inner, 1) != "masks" or outer.dilation > 1 or outer.size * inner.size >> 24:
        return None
    rows = (outer.touching(slice(line, line + 1)) for line in range(outer.length))
    if max(each.stop - each.start for each in rows) > 2 or (
        outer.total > 1 and row_step != inner.total
    ):
        return None
    lanes = lanes_within(problem.target.lanes(wide.bits), inner.length)
    if (taps := max(taps_of(inner, lanes), 2)) > lanes + 2:
        return None

    tables = tabulate(outer, inner, operation.divisor, wide, lanes, taps)
    pairs, pitch = len(tables.pairs) // 2, round_up(inner.total + taps, lanes)
    dy_extent = windows + sum((a.windows.total - 1) * a.result_step for a in problem.batch)
    words = [dy_extent, windows, inner.total, pitch, outer.length, line_step]
    words += (pairs, len(tables.columns) // 2)
    for axis in problem.batch:
        words += (axis.windows.total, axis.source_step, axis.result_step)
    words += itertools.accumulate(map(len, tables[:-1]), initial=len(words) + len(tables))
    spec = TabledSpec(dtype, wide, lanes, len(problem.batch), taps)
    return Launch(
        Recipe(f"{__package__}.tabled", spec, problem.target),
        tuple(itertools.chain(words, *tables)),
        problem.planes,
        scratch_bytes=((pairs + 1) * pitch + windows + lanes) * wide.itemsize,
        work=problem.planes * (2 * outer.length * inner.length + 4 * windows) * wide.itemsize,
    )


def lines(operation: Spreading, problem: Problem) -> Launch | None:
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
        any(w.dilation == 1 and w.step > 2 * w.scale for w in problem.windows[-2:-1])
        and (inner.length == 1 or cell_step == channels),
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
    along = _most_windows_of_a_cell(inner)
    additions = max(min(terms, 8), terms // along + along if terms > 64 else 0)
    work = (result.size * additions + dy.size) * dy.dtype.itemsize
    # A long window is summed again for each segment, and a dilated one's taps are each tried.
    *across, tries = (_windows_tried(w) for w in problem.windows)
    vectors = pieces(segment * channels, lanes) if method == "phases" else segment
    per_task = terms // along * windows * channels + _WORK_PER_TRY * math.prod(across)
    per_task += _WORK_PER_TRY * tries * vectors * (inner.dilation > 1)
    work = max(work, tasks * per_task)
    return Launch(
        Recipe(f"{__package__}.generator", spec, target), tuple(words), tasks, scratch, work
    )


STRATEGIES = {
    "whole": whole_planes,
    "windows": small_windows,
    "planes": small_planes,
    "lines": lines,
}


def _terms(operation: Spreading) -> int:
    return math.prod(map(_most_windows_of_a_cell, operation.windows))


def _accumulator(operation: Spreading) -> DType:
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
    return min(
        pieces(windows.extent, windows.step), windows.size if windows.is_sliding else windows.extent
    )
