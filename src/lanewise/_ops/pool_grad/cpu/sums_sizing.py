"""Sizes `spread_sums`: the gradient of long, overlapping windows as a pooling.

Each window's share is put in the cell where the window starts, with zeros between. A cell's
gradient is then a sum at stride 1, which pooling scans at any length, and without subtracting.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise._codegen.cpu.sizing import cpu_launch, lanes_within
from lanewise._codegen.cpu.tiling import ScratchPlan
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import F64, DType
from lanewise._core.geometry import Windows
from lanewise._core.layout import Layout, dense
from lanewise._core.target import Target
from lanewise._dispatch import staging
from lanewise._dispatch.binding import program_for
from lanewise._dispatch.operators import prepare
from lanewise._dispatch.registry import Request
from lanewise._ops.pool_grad.operation import AvgPoolGrad
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Program, Slot, Step, sequence
from lanewise._runtime.recipe import Launch

# With fewer windows over a cell along each axis, `spread_lines` adds them. With a stride most
# shares are zeros, so the least overlap is multiplied by it, up to `_ENOUGH_OVERLAP`.
_LEAST_OVERLAP, _ENOUGH_OVERLAP = 6, 32
_MOST_CELLS = 1 << 22  # In a window. Scratch holds the shares of several.


class SharesSpec(NamedTuple):
    dtype: DType
    lanes: int
    is_counted: bool
    has_gaps: bool  # Whether some cells start no window.


class SharesAxis(NamedTuple):
    windows: Parameter
    cells: Parameter
    dy_stride: Parameter  # In bytes.
    stride: Parameter


class SharesParameters(NamedTuple):
    divisor: Parameter
    axes: Parameter


def bind(request: Request) -> Program | None:
    windows: tuple[Windows, ...] = request.operation.windows
    overlap = max((min(w.extent // w.step, w.total) for w in windows), default=0)
    least = min(_LEAST_OVERLAP * max((w.step for w in windows), default=1), _ENOUGH_OVERLAP)
    if (overlap < least and not request.force) or not all(map(_fits, windows)):
        return None
    cells = math.prod(min(w.extent, w.length - w.offset) for w in windows)
    return staging.program(request, _bind_tile) if cells <= _MOST_CELLS else None


def _fits(w: Windows) -> bool:
    leaves_no_holes = w.is_sliding and w.dilation == 1 and w.step <= w.extent
    starts_near = w.step == 1 or -w.offset <= w.length  # Or the zeros would outnumber the cells.
    return leaves_no_holes and starts_near and -w.extent < w.offset <= 0 < w.total


def _bind_tile(request: Request) -> Program:
    operation: AvgPoolGrad = request.operation
    (dy,), windows, axes = operation.inputs, operation.windows, operation.axes
    # Far enough for the last window that touches a cell, and for the last cell to have a term.
    ends = [w.length - w.offset for w in windows]
    shape = [
        max(min((w.total - 1) * w.step + 1, end), end - w.extent + 1, 1)
        for w, end in zip(windows, ends, strict=True)
    ]
    shares, scratch = dense(shape, F64, dy.order), ScratchPlan()
    place = scratch.reserve(shares)
    dividing = Step(_dividing(operation, shares, request.target), (Slot(0), place))
    arguments = {
        "size": [windows[a].extent for a in axes],
        "stride": 1,
        "padding": [(windows[a].offset + windows[a].extent - 1, ends[a] - shape[a]) for a in axes],
        "axes": axes,
        "dtype": dy.dtype.to_numpy(),
    }
    adding = program_for(prepare("sum_pool", [shares], arguments), request.outputs, request.target)
    return sequence([Program((dividing,)), adding.placed([place, Slot(1)], scratch.size)])


def _dividing(operation: AvgPoolGrad, shares: Layout, target: Target) -> Launch:
    (dy,), axes = operation.inputs, []
    for a in sorted(dy.order, key=lambda axis: shares.shape[axis] > 1):
        windows, cells = operation.windows[a], shares.shape[a]
        windows = windows._replace(total=min(windows.total, ceil_div(cells, windows.step)))
        axes.append(SharesAxis(windows, cells, dy.strides[a], shares.strides[a]))
    inner = axes[-1]
    is_dense = inner.windows.step == 1 and inner.dy_stride == dy.dtype.itemsize
    lanes = lanes_within(target.lanes(32), max(inner.windows.total, 1)) if is_dense else 1
    has_gaps = any(axis.cells > axis.windows.total for axis in axes)
    return cpu_launch(
        f"{__package__}.avg_grad_shares",
        SharesSpec(dy.dtype, lanes, operation.divisor is None, has_gaps),
        SharesParameters(float(operation.divisor or 1), axes),
        target,
        tasks=math.prod(axis.cells for axis in axes[:-1]),
        work=2 * shares.nbytes,
    )
