"""Sizes `mode_pool`: a thread for each window, in the result's memory order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.dtypes import DType
from lanewise._core.layout import Layout, Region
from lanewise._core.pooling import Pooling
from lanewise._cuda import geometry
from lanewise._cuda.buffers import GENERATORS, buffers_of
from lanewise._cuda.geometry import Geometry
from lanewise._runtime.grid import THREADS, Divisor, Fixed, Parameter, Work, grid_launch

_MOST_COMPARED = 27  # Cells, every pair of which is compared in registers.
_MOST_CELLS = 4096  # A thread reads its window once for each label in it.


class Spec(NamedTuple):
    dtype: DType
    compares: bool


class ModeAxis(NamedTuple):
    total: Parameter
    windows: Geometry | None  # None if it is not pooled.
    taps: Parameter  # If they are compared.
    source_stride: Parameter
    result_stride: Parameter


class Parameters(NamedTuple):
    source: Parameter
    result: Parameter
    axes: tuple[ModeAxis, ...]
    items: Parameter


def configure(pooling: Pooling, outputs: Sequence[Layout | None], region: Region) -> Work:
    cells = math.prod(min(w.size, pieces(w.length, w.dilation)) for w in pooling.windows)
    if cells > _MOST_CELLS:
        raise ValueError(
            f"size gives windows of {cells} cells, and on a GPU mode_pool takes up to "
            f"{_MOST_CELLS}; pass a smaller size, or move the array to the CPU"
        )
    (source,), (result,) = buffers_of(pooling, outputs)
    source, result = source.crop(*pooling.input_regions(region)), result.crop(region)
    compares = math.prod(w.size for w in pooling.windows) <= _MOST_COMPARED
    axes, reach = list[ModeAxis](), max(source.reach, result.reach)
    for axis in result.layout.order:
        full, side = pooling.windows[axis], region[axis]
        if full.is_identity and full.total == 1 and axes:
            continue
        part = full.restrict(side.start, side.stop)
        shape = None if full.is_identity else geometry.geometry(part)
        taps = Fixed(full.size) if compares else None
        strides = source.layout.strides[axis], result.layout.strides[axis]
        axes.append(ModeAxis(Divisor(part.total), shape, taps, *strides))
        reach = max(reach, geometry.reach(part))
    items = result.layout.size
    parameters = Parameters(
        source.place(axis.source_stride for axis in axes),
        result.place(axis.result_stride for axis in axes),
        tuple(axes),
        items,
    )
    spec, blocks = Spec(source.dtype, compares), pieces(items, THREADS)
    return Work([grid_launch(f"{GENERATORS}.mode", spec, parameters, blocks=blocks, reach=reach)])
