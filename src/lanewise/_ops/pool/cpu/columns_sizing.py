"""Sizes `pool_columns`: whole planes shorter than a vector are transposed, and become channels."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS
from lanewise._codegen.cpu.tiling import ScratchPlan
from lanewise._core.layout import dense
from lanewise._dispatch import staging
from lanewise._dispatch.binding import program_for
from lanewise._dispatch.registry import Request
from lanewise._ops.pool.operation import Pooling
from lanewise._runtime.program import Program, Slot, sequence

_LEAST_PLANES = 1024


def bind(request: Request) -> Program | None:
    pooling: Pooling = request.operation
    x, options = pooling.inputs[0], pooling.options
    if len(pooling.inputs) > 1 or not all(pooling.windows[a].is_whole for a in pooling.axes):
        return None
    cells = math.prod(x.shape[axis] for axis in pooling.axes)
    moving = [axis in pooling.axes for axis in x.order if x.shape[axis] > 1]
    if cells < 2 or x.size < _LEAST_PLANES * cells or moving != sorted(moving):
        return None
    fewest = 2 if options.index_type else FEW_CHANNELS + 1  # `pool_rows` takes shorter ones.
    most = 16 if options.index_type else min(request.target.lanes(x.dtype.bits), 16) - 1
    return staging.program(request, _transposed) if fewest <= cells <= most else None


def _transposed(request: Request) -> Program:
    pooling: Pooling = request.operation
    (x,), scratch = pooling.inputs, ScratchPlan()
    columns = dense(x.shape, x.dtype, sorted(x.order, key=lambda axis: axis not in pooling.axes))
    place, results = scratch.reserve(columns), [Slot(1 + n) for n in range(len(request.outputs))]
    pooled = program_for(replace(pooling, inputs=(columns,)), request.outputs, request.target)
    transposing = staging.copy(x, Slot(0), columns, place, request.target)
    return sequence([transposing, pooled.placed([place, *results], scratch.size)])
