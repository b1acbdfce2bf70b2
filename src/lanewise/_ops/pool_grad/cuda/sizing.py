"""Sizes the gradients of averages. Each cell gathers from its windows, so none is written twice."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cuda import walk_sizing, window_sizing
from lanewise._codegen.cuda.buffers import BUSY_THREADS, buffers_of, merged, next_power_of_two
from lanewise._codegen.cuda.window_sizing import Geometry
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import F32, F64, DType
from lanewise._core.geometry import Windows
from lanewise._core.layout import Layout, Region
from lanewise._ops.pool_grad.cuda import unrolled_sizing
from lanewise._ops.pool_grad.cuda.unrolled_sizing import Line
from lanewise._ops.pool_grad.operation import AvgPoolGrad
from lanewise._runtime.grid import THREADS, WIDEST, Divisor, Fixed, grid_launch, grid_program
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Program

_MOST_UNROLLED = 16
_LOADED_WORDS = 32  # For the planes that a thread takes at once.
_MOST_PLANES = 32  # In a thread.


class GradSpec(NamedTuple):
    dtype: DType
    accumulator: DType
    lanes: int  # Channels in a thread.
    run: int  # Or cells of the innermost axis.
    planes: int  # That a thread takes at once.
    is_counted: bool  # Whether windows count differently, so that each term has its own weight.
    divides: bool  # Otherwise each term is weighted, so that their sum cannot overflow.
    is_compensated: bool


class GradAxis(NamedTuple):
    threads: Parameter
    windows: Geometry | None  # None if it is not pooled.
    tries: Parameter  # How many windows may have a tap on a cell.
    by_taps: Parameter  # 1 if it is quicker to try each tap; 0, each window that spans the cell.
    dy_stride: Parameter
    dx_stride: Parameter


class GradParameters(NamedTuple):
    dy: Parameter
    dx: Parameter
    axes: tuple[GradAxis, ...]
    items: Parameter
    planes: Parameter  # The length of the outermost axis, if a thread takes several.
    divisor: Parameter


def configure(operation: AvgPoolGrad, outputs: Sequence[Layout | None], region: Region) -> Program:
    (dy,), (dx,) = buffers_of(operation, outputs)
    # The additions' order, taken before cropping so that a thin region keeps it.
    order = dx.layout.order
    dy, dx = dy.crop(*operation.input_regions(region)), dx.crop(region)
    if not dy.layout.size:  # The region lies between windows.
        return grid_program([walk_sizing.fill(dx, 0)])
    every, size, dtype = operation.windows, dx.dtype.itemsize, dx.dtype
    terms, cells = math.prod(min(_tries(w)) for w in every), math.prod(w.size for w in every)
    divisor = operation.divisor or (cells if all(w.counts_alike for w in every) else None)
    lines = _lines(operation, region, order, dy.layout, dx.layout, divisor)
    is_ordinary = divisor is None or 1e-30 < abs(divisor) < 1e30
    searched = [every[axis] for axis in order if not _broadcasts(every[axis], divisor)]
    unrolls = is_ordinary and unrolled_sizing.unrolls(searched)
    is_short = (unrolls or terms <= (4096 if dtype.bits == 16 else 14)) and cells < 1 << 24
    accumulator = F32 if dtype != F64 and is_short and is_ordinary else F64
    if unrolls:
        return grid_program([unrolled_sizing.launch(lines, dy, dx, accumulator, divisor)])

    wholes = iter(searched)
    axes = [_axis(x, x.windows and next(wholes), terms <= _MOST_UNROLLED) for x in lines]
    inner, lanes, run = axes[-1], 1, 1
    if inner.dx_stride == size:
        vector = math.gcd(WIDEST // size, inner.threads)
        if inner.windows is None and inner.dy_stride == size:
            lanes, inner = vector, inner._replace(dy_stride=Fixed(size))
        elif terms <= _MOST_UNROLLED:
            run = math.gcd(vector, 8 if terms <= 4 else 4)
    if inner.dy_stride == 0:
        inner = inner._replace(dy_stride=Fixed(0))
    axes[-1] = inner._replace(threads=inner.threads // (lanes * run))
    length, each = axes[0].threads, _planes(axes)
    words = lanes * run * accumulator.itemsize // 4 * min(max(terms, 4), _MOST_UNROLLED)
    planes = min(each, next_power_of_two(_LOADED_WORDS // words + 1) // 2 or 1)
    axes[0] = axes[0]._replace(threads=ceil_div(length, each))
    items = math.prod(axis.threads for axis in axes)
    parameters = GradParameters(
        dy.place([*(axis.dy_stride for axis in axes[:-1]), lanes * inner.dy_stride]),
        dx.place([*(axis.dx_stride for axis in axes[:-1]), lanes * run * inner.dx_stride]),
        tuple(axis._replace(threads=Divisor(axis.threads)) for axis in axes),
        items,
        length if each > 1 else None,
        float(divisor or 1),
    )
    reach = max(dy.reach, dx.reach, *(window_sizing.reach(every[axis]) for axis in operation.axes))
    divides = divisor is not None and (unrolled_sizing.divides(dtype, terms) or not is_ordinary)
    is_compensated = dtype == F64 and not is_short
    spec = GradSpec(
        dtype, accumulator, lanes, run, planes, divisor is None, divides, is_compensated
    )
    blocks = ceil_div(items, THREADS)
    launch = grid_launch(f"{__package__}.spread", spec, parameters, blocks=blocks, reach=reach)
    return grid_program([launch])


def _planes(axes: Sequence[GradAxis]) -> int:
    """Planes per thread: several, since finding a cell's windows costs more than adding them."""
    if len(axes) == 1 or axes[0].windows:
        return 1
    spare = math.prod(axis.threads for axis in axes) // (2 * BUSY_THREADS)
    return 1 << max(min(_MOST_PLANES, axes[0].threads, spare), 1).bit_length() - 1


def _broadcasts(windows: Windows, divisor: float | None) -> bool:
    return windows.is_identity or (windows.is_whole and divisor is not None)


def _lines(
    operation: AvgPoolGrad,
    region: Region,
    order: Sequence[int],
    dy: Layout,
    dx: Layout,
    divisor: float | None,
) -> list[Line]:
    """The axes in memory order. Those that are not pooled, or are one window, are merged."""
    every, lines = operation.windows, list[Line]()
    dy_strides = [stride * (w.total > 1) for w, stride in zip(every, dy.strides, strict=True)]
    for is_plain, group in itertools.groupby(order, lambda n: _broadcasts(every[n], divisor)):
        if is_plain:
            joined = merged(dx.shape, [dy_strides, dx.strides], group)
            lines += (Line(length, None, *each) for length, each in joined if length > 1)
            continue
        for axis in group:
            part = every[axis].around(region[axis])
            lines.append(Line(part.length, part, dy_strides[axis], dx.strides[axis]))
    return lines or [Line(1, None, 0, 0)]


def _axis(line: Line, whole: Windows | None, bakes: bool) -> GradAxis:
    if not (line.windows and whole):
        return GradAxis(line.length, None, None, None, *line[2:])
    windows, taps = _tries(whole)
    tries = Fixed(min(windows, taps)) if bakes else min(windows, taps)
    shape = window_sizing.geometry(line.windows)
    return GradAxis(line.length, shape, tries, Fixed(taps < windows), *line[2:])


def _tries(windows: Windows) -> tuple[int, int]:
    """How many candidates a cell has: by the windows that span it, and by their taps."""
    spanning = min(ceil_div(windows.extent, windows.step), windows.total)
    return spanning, windows.size if windows.dilation > 1 else spanning
