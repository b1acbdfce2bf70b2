"""Sizes the gradients of averages. Each cell gathers from its windows, so none is written twice."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.dtypes import F32, F64, DType
from lanewise._core.geometry import Windows
from lanewise._core.layout import Layout, Region
from lanewise._core.spreading import Spreading
from lanewise._cuda import elementwise, geometry
from lanewise._cuda.buffers import BUSY_THREADS, GENERATORS, buffers_of, merged
from lanewise._cuda.geometry import Geometry
from lanewise._runtime.grid import THREADS, WIDEST, Divisor, Fixed, Parameter, Work, grid_launch

_MOST_UNROLLED = 16
_LOADED_WORDS = 64  # For all of a thread's planes.


class Spec(NamedTuple):
    dtype: DType
    accumulator: DType
    lanes: int  # Channels in a thread.
    run: int  # Or cells of the innermost axis.
    planes: int  # In a thread.
    is_counted: bool  # Whether windows count differently, so that each term has its own weight.
    is_compensated: bool


class SpreadAxis(NamedTuple):
    threads: Parameter
    windows: Geometry | None  # None if it is not pooled.
    tries: Parameter  # How many windows may have a tap on a cell.
    by_taps: Parameter  # 1 if it is quicker to try each tap; 0, each window that spans the cell.
    dy_stride: Parameter
    dx_stride: Parameter


class Parameters(NamedTuple):
    dy: Parameter
    dx: Parameter
    axes: tuple[SpreadAxis, ...]
    items: Parameter
    planes: Parameter  # The length of the outermost axis.
    divisor: Parameter


def configure(operation: Spreading, outputs: Sequence[Layout | None], region: Region) -> Work:
    (dy,), (dx,) = buffers_of(operation, outputs)
    dy, dx = dy.crop(*operation.input_regions(region)), dx.crop(region)
    if not dy.layout.size:  # The region lies between windows.
        return Work([elementwise.fill(dx, 0)])
    every, size, dtype = operation.windows, dx.dtype.itemsize, dx.dtype
    terms, cells = math.prod(min(_tries(w)) for w in every), math.prod(w.size for w in every)
    divisor = operation.divisor or (cells if all(w.counts_alike for w in every) else None)
    is_short = terms <= (4096 if dtype.bits == 16 else 14) and cells < 1 << 24
    is_ordinary = divisor is None or 1e-30 < abs(divisor) < 1e30
    accumulator = F32 if dtype != F64 and is_short and is_ordinary else F64

    axes = _axes(operation, region, dy.layout, dx.layout, divisor, terms <= _MOST_UNROLLED)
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
    length, planes = axes[0].threads, _planes(axes, lanes * run * accumulator.itemsize // 4, terms)
    axes[0] = axes[0]._replace(threads=pieces(length, planes))
    items = math.prod(axis.threads for axis in axes)
    parameters = Parameters(
        dy.place([*(axis.dy_stride for axis in axes[:-1]), lanes * inner.dy_stride]),
        dx.place([*(axis.dx_stride for axis in axes[:-1]), lanes * run * inner.dx_stride]),
        tuple(axis._replace(threads=Divisor(axis.threads)) for axis in axes),
        items,
        length,
        float(divisor or 1),
    )
    reach = max(dy.reach, dx.reach, *(geometry.reach(every[axis]) for axis in operation.axes))
    spec = Spec(
        dtype, accumulator, lanes, run, planes, divisor is None, dtype == F64 and not is_short
    )
    blocks = pieces(items, THREADS)
    return Work([grid_launch(f"{GENERATORS}.spread", spec, parameters, blocks=blocks, reach=reach)])


def _planes(axes: Sequence[SpreadAxis], words: int, terms: int) -> int:
    """Finding a cell's windows costs more than adding them, so a thread takes several planes."""
    if len(axes) == 1 or axes[0].windows:
        return 1
    spare = math.prod(axis.threads for axis in axes) // BUSY_THREADS
    fitting = _LOADED_WORDS // (words * min(max(terms, 4), _MOST_UNROLLED))
    most = min(8, fitting, axes[0].threads, spare)
    return 1 << max(most, 1).bit_length() - 1


def _axes(
    operation: Spreading, region: Region, dy: Layout, dx: Layout, divisor: float | None, bakes: bool
) -> list[SpreadAxis]:
    """Those that are not pooled, or are one window, only broadcast `dy`, and are merged."""
    every, axes = operation.windows, list[SpreadAxis]()
    dy_strides = [stride * (w.total > 1) for w, stride in zip(every, dy.strides, strict=True)]

    def broadcasts(axis: int) -> bool:
        return every[axis].is_identity or (every[axis].is_whole and divisor is not None)

    for is_plain, group in itertools.groupby(dx.order, broadcasts):
        if is_plain:
            joined = merged(dx.shape, [dy_strides, dx.strides], group)
            axes += (SpreadAxis(n, None, None, None, *each) for n, each in joined if n > 1)
            continue
        for axis in group:
            part, (windows, taps) = every[axis].around(region[axis]), _tries(every[axis])
            shape, tries = geometry.geometry(part), min(windows, taps)
            if bakes and part.is_sliding and part.step <= 4 and part.extent <= 16:
                # With these baked in, neighbouring cells can be seen to share their windows.
                offset = Fixed(part.offset) if abs(part.offset) < 16 else part.offset
                shape = shape._replace(
                    step=Fixed(part.step), extent=Fixed(part.extent), offset=offset
                )
            strides = dy_strides[axis], dx.strides[axis]
            tries = Fixed(tries) if bakes else tries
            axes.append(SpreadAxis(part.length, shape, tries, Fixed(taps < windows), *strides))
    return axes or [SpreadAxis(1, None, None, None, 0, 0)]


def _tries(windows: Windows) -> tuple[int, int]:
    """To find a cell's windows: from those that span it, and from their taps."""
    spanning = min(pieces(windows.extent, windows.step), windows.total)
    return spanning, windows.size if windows.dilation > 1 else spanning
