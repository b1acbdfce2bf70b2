"""Generates the first step of `spread_sums`: it divides each window's gradient by its count."""

from __future__ import annotations

from lanewise._codegen.cpu.tasks import Kernel
from lanewise._core.dtypes import F64
from lanewise._ir import Value, convert, maximum, minimum, store_first
from lanewise._ops.pool_grad.cpu.sums_sizing import SharesAxis, SharesParameters, SharesSpec


@Kernel.generator
def generate(k: Kernel, spec: SharesSpec) -> None:
    p: SharesParameters = k.read(k.slots)
    (*outer, inner), lanes = p.axes, spec.lanes
    with k.tasks([k.constant(1), *(axis.cells for axis in outer)]) as (_, *cells):
        dy, shares, divisor = k.array(0), k.array(1), p.divisor
        has_windows = inner.windows.total > 0
        for axis, cell in zip(outer, cells, strict=True):
            window = cell // axis.windows.step
            has_windows &= (window * axis.windows.step).equals(cell) & (window < axis.windows.total)
            dy, shares = dy + window * axis.dy_stride, shares + cell * axis.stride
            divisor *= _count(axis, convert(cell, F64)) if spec.is_counted else 1
        if spec.has_gaps:
            zeros = k.constant(0, F64, k.target.lanes(64))
            with k.loop(0, inner.cells, zeros.lanes) as cell:
                store_first(shares + 8 * cell, zeros, inner.cells - cell)
        total = inner.windows.total
        with k.when(has_windows), k.overlapping_loop(0, total, lanes, total - lanes) as window:
            cell = window * inner.windows.step
            if spec.is_counted:
                divisor *= _count(inner, k.iota(F64, lanes) + convert(cell, F64))
            gradient = convert((dy + window * inner.dy_stride).load(spec.dtype, lanes), F64)
            (shares + 8 * cell).store(gradient / divisor)


def _count(axis: SharesAxis, cell: Value) -> Value:
    """Of the window whose share is in this cell."""
    w = axis.windows
    offset, extent, low, high = (
        convert(each, F64) for each in (w.offset, w.extent, w.counted_start, w.counted_stop)
    )
    return minimum(cell + (offset + extent), high) - maximum(cell + offset, low)
