"""Sizes a median or a mode: a thread for each window, in the result's memory order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cuda import window_sizing
from lanewise._codegen.cuda.buffers import buffers_of
from lanewise._codegen.cuda.window_sizing import Geometry
from lanewise._core.counting import ceil_div
from lanewise._core.layout import Layout, Region
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.pool.statistic import Gaps, Statistic
from lanewise._runtime.grid import THREADS, Divisor, Fixed, Word, grid_launch, grid_program
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Program

_MOST_COMPARED = 27  # Cells that are compared in registers.
# A thread reads its window once for each label of a mode, or at most for each bit of a median.
_MOST_CELLS = {"mode": 1 << 12, "median": 1 << 18}


class GpuOrderSpec(NamedTuple):
    statistic: Statistic
    compares: bool


class OrderAxis(NamedTuple):
    total: Parameter
    windows: Geometry | None  # None if it is not pooled.
    taps: Parameter  # If they are compared.
    source_stride: Parameter
    result_stride: Parameter


class GpuOrderParameters(NamedTuple):
    source: Parameter
    result: Parameter
    axes: tuple[OrderAxis, ...]
    items: Parameter
    gaps: Gaps


def configure(pooling: Pooling, outputs: Sequence[Layout | None], region: Region) -> Program:
    cells = math.prod(min(w.size, ceil_div(w.length, w.dilation)) for w in pooling.windows)
    options = pooling.options
    if cells > (most := _MOST_CELLS[options.kind]):
        raise ValueError(
            f"size gives windows of {cells} cells, and on a GPU {pooling.name} takes up to "
            f"{most}; pass a smaller size, or move the array to the CPU"
        )
    (source,), (result,) = buffers_of(pooling, outputs)
    source, result = source.crop(*pooling.input_regions(region)), result.crop(region)
    compares = math.prod(w.size for w in pooling.windows) <= _MOST_COMPARED
    axes, reach = list[OrderAxis](), max(source.reach, result.reach)
    for axis in result.layout.order:
        full, side = pooling.windows[axis], region[axis]
        if full.is_identity and full.total == 1 and axes:
            continue
        part = full.restrict(side.start, side.stop)
        shape = None if full.is_identity else window_sizing.geometry(part)
        taps = Fixed(full.size) if compares else None
        strides = source.layout.strides[axis], result.layout.strides[axis]
        axes.append(OrderAxis(Divisor(part.total), shape, taps, *strides))
        reach = max(reach, window_sizing.reach(part))
    items = result.layout.size
    parameters = GpuOrderParameters(
        source.place(axis.source_stride for axis in axes),
        result.place(axis.result_stride for axis in axes),
        tuple(axes),
        items,
        Gaps._make(map(Word, Gaps.of(options, cells))),
    )
    spec, blocks = GpuOrderSpec(Statistic.of(options), compares), ceil_div(items, THREADS)
    launch = grid_launch(f"{__package__}.order", spec, parameters, blocks=blocks, reach=reach)
    return grid_program([launch])
