"""Sizes the softmaxes' CPU kernels.

The order of a row's additions follows from its length and strides alone, so a region has the bits
of the whole call.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from lanewise._codegen.cpu.sizing import cpu_launch
from lanewise._core.counting import ceil_div
from lanewise._core.layout import Axis
from lanewise._core.target import Target
from lanewise._dispatch.registry import Request
from lanewise._ops.softmax.stages import Stage, StageSpec, in_chunks, whole_stage
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Program, Step, in_order

VECTORS_IN_FLIGHT = 4
_SHORTEST_ROW = 32  # Shorter ones are transposed. It must be at least a vector.
_LONGEST_ROW_BYTES, _ROW_CHUNK = 1 << 20, 8192  # A longer row is cut into chunks of this length.
_LONGEST_COLUMN, _COLUMN_CHUNK = 8192, 512
_GROUP_BYTES = 8 << 10  # Rows that share their final shuffles stay in L1 between passes.
_WIDE_TILE_BYTES = 256 << 10  # A larger tile of columns is only one vector wide.
_FEWEST_COLUMNS = 4  # Fewer would leave a vector nearly empty.
_RANK = 3  # Fewer axes of rows are padded to so many, so that one kernel serves most ranks.


class RowsSpec(NamedTuple):
    stage: StageSpec
    is_ragged: bool  # Whether a row ends in part of a vector.


class ColumnsSpec(NamedTuple):
    stage: StageSpec
    access: Literal["dense", "interleaved", "transposed", "scattered"]
    vectors: int  # Across a tile.
    length: int  # Of an interleaved row; otherwise 0.


class Parameters(NamedTuple):
    rows: Parameter  # An `Axis` each.
    along: Parameter
    group: Parameter  # Rows in a task, which are neighbours on the last axis.


def by_rows(request: Request) -> Program | None:
    """Lanes lie along contiguous rows."""
    whole = _whole(request)
    if not (whole and _is_dense(whole, whole.along)) or whole.along.length < _SHORTEST_ROW:
        return None
    stages, scratch_bytes = [whole], 0
    if whole.along.length * whole.spec.working.itemsize > _LONGEST_ROW_BYTES:
        stages, scratch_bytes = in_chunks(whole, _ROW_CHUNK, is_contiguous=True)
    return _program(_rows_step, stages, scratch_bytes, request.target)


def by_columns(request: Request) -> Program | None:
    """Each lane has a row of its own."""
    if not (whole := _whole(request)):
        return None
    rows, last = whole.rows, whole.rows[-1]
    if last.length < _FEWEST_COLUMNS:
        rows.append(rows.pop(max(range(len(rows)), key=lambda number: rows[number].length)))
    stages, scratch_bytes = [whole], 0
    if whole.along.length > _LONGEST_COLUMN:
        stages, scratch_bytes = in_chunks(whole, _COLUMN_CHUNK, is_contiguous=False)
    return _program(_columns_step, stages, scratch_bytes, request.target)


def _whole(request: Request) -> Stage | None:
    """None if the arrays are contiguous along no common axis, and so are better staged."""
    layouts = (*request.operation.inputs, request.result)
    sizes = tuple(x.dtype.itemsize for x in layouts)
    strides = zip(*(x.strides for x in layouts), strict=True)
    if sizes not in strides or any(x.is_swapped for x in layouts):
        return None
    return whole_stage(request.operation, layouts, in_order(len(layouts)))


def _is_dense(stage: Stage, axis: Axis, length: int = 1) -> bool:
    pairs = zip(stage.spec.elements, axis.strides, strict=False)
    return all(stride == length * dtype.itemsize for dtype, stride in pairs)


def _program(
    step: Callable[[Stage, Target], Step], stages: list[Stage], scratch_bytes: int, target: Target
) -> Program:
    return Program(tuple(step(stage, target) for stage in stages), scratch_bytes)


def _rows_step(stage: Stage, target: Target) -> Step:
    spec, length = stage.spec, stage.along.length
    lanes, row_bytes = target.lanes(spec.working.bits), length * spec.working.itemsize
    group = max(min(_GROUP_BYTES // row_bytes, lanes), 1) if spec.part == "whole" else 1
    scratch_bytes = group * row_bytes * (spec.result != spec.working)
    return _step("rows", RowsSpec(spec, length % lanes > 0), stage, group, scratch_bytes, target)


def _columns_step(stage: Stage, target: Target) -> Step:
    spec, across, length = stage.spec, stage.rows[-1], stage.along.length
    lanes, tile_bytes = target.lanes(spec.working.bits), len(spec.inputs) * length * target.lanes(8)
    is_wide = across.length > 2 * lanes and tile_bytes * VECTORS_IN_FLIGHT <= _WIDE_TILE_BYTES
    vectors = VECTORS_IN_FLIGHT if is_wide else 1
    own = ColumnsSpec(spec, "dense" if _is_dense(stage, across) else "scattered", vectors, 0)
    if own.access != "dense" and _is_dense(stage, stage.along):
        if length <= 4 and _is_dense(stage, across, length):
            own = own._replace(access="interleaved", length=length)
        elif length * spec.working.bits >= 128:
            own = own._replace(access="transposed")
    return _step("columns", own, stage, vectors * lanes, vectors * tile_bytes, target)


def _step(
    name: str, spec: object, stage: Stage, group: int, scratch_bytes: int, target: Target
) -> Step:
    rows = [*[Axis(1, (0,) * len(stage.slots))] * (_RANK - len(stage.rows)), *stage.rows]
    *outer, last = (axis.length for axis in rows)
    tasks = math.prod(outer) * ceil_div(last, group)
    filled = group if name == "columns" else min(group, last)
    work = 6 * tasks * filled * stage.along.length * stage.spec.working.itemsize
    parameters = Parameters(rows, stage.along, group)
    launch = cpu_launch(
        f"{__package__}.softmax_{name}", spec, parameters, target, tasks, work, scratch_bytes
    )
    return Step(launch, stage.slots)
