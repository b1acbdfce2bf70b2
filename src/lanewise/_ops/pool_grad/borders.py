"""Sizes `spread_extended`: the gradient of an average whose padding holds cells.

The plain gradient goes to scratch memory, in the padded shape. Then, one axis at a time, each cell
of the padding is added to the cell that it copies. 16-bit floats are rounded once, at the end.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from lanewise._codegen.cpu.sizing import round_up
from lanewise._codegen.cpu.tiling import ScratchPlan
from lanewise._core.counting import ceil_div
from lanewise._core.extension import Extension
from lanewise._core.layout import Layout, Region, dense, whole
from lanewise._dispatch import staging
from lanewise._dispatch.binding import BoundKernel
from lanewise._dispatch.registry import Request
from lanewise._ops.elementwise.expression import Terms, working_type
from lanewise._ops.elementwise.programs import elementwise
from lanewise._ops.pool_grad.operation import AvgPoolGrad
from lanewise._runtime.program import Program, Slot, sequence


def bind(request: Request) -> Program:
    is_tiled = request.target.device == "cpu"
    return staging.program(request, _bind_tile) if is_tiled else _bind_tile(request)


def _bind_tile(request: Request) -> Program:
    operation: AvgPoolGrad = request.operation
    (dy,), region = operation.inputs, request.region or whole(operation.shape)
    wide, at_wide = dy, Slot(0)
    scratch, steps = ScratchPlan(), []

    def apply(op: str, *arrays: tuple[Layout, Slot]) -> None:
        """The last array is the result."""
        terms, (layouts, slots) = Terms(), zip(*arrays, strict=True)
        inputs = [terms.add("input", x.dtype, (), n) for n, x in enumerate(layouts[:-1])]
        expression = terms.expression([terms.add(op, layouts[-1].dtype, inputs)])
        steps.append(elementwise(expression, layouts, slots, request.target))

    if dy.dtype.bits == 16:
        wide = dense(dy.shape, working_type(dy.dtype), dy.order)
        at_wide = scratch.reserve(wide)
        if dy.size:
            apply("cast", (dy, Slot(0)), (wide, at_wide))
    plain = replace(operation, inputs=(wide,), extensions=())
    (padded,), box = plain.outputs, list(operation.padded_region(region))
    at_padded = scratch.reserve(padded)
    spread = BoundKernel(Request(plain, (padded,), request.target)).region_program(tuple(box))
    steps.append(spread.placed([at_wide, at_padded], scratch.size))

    for axis in padded.order:
        if extension := operation.extensions[axis]:
            for start, to, count, step in _folds(extension, padded.shape[axis]):
                box[axis] = slice(to, to + count)
                sums = _part(padded, at_padded, tuple(box))
                # Of a mirrored run, the copies are the ones that are read backwards.
                box[axis] = slice(start, start + count)
                copies, at = _part(padded, at_padded, tuple(box))
                strides = [s * step if a == axis else s for a, s in enumerate(copies.strides)]
                apply("add", sums, (copies._replace(strides=tuple(strides)), at), sums)
            box[axis] = slice(-extension.origin, extension.length - extension.origin)
    apply("cast", _part(padded, at_padded, tuple(box)), _part(request.result, Slot(1), region))
    return sequence(steps)


def _part(layout: Layout, at: Slot, region: Region) -> tuple[Layout, Slot]:
    return layout.crop(region), at.plus(layout.offset_of(region))


def _folds(extension: Extension, padded: int) -> Iterator[tuple[int, int, int, int]]:
    """Additions along the padded axis: the first cells read and added to, a count, and a step.

    A border of several periods is first halved onto itself, so even a long one takes few.
    """
    before = -extension.origin
    end = before + extension.length
    period = 1 if extension.mode == "edge" or extension.length == 1 else extension.period
    for is_before, width in ((True, before), (False, padded - end)):
        while width > period:
            kept = round_up(ceil_div(width, 2), period)
            start, shift = (before - width, kept) if is_before else (end + kept, -kept)
            yield start, start + shift, width - kept, 1
            width = kept
        start = before - width if is_before else end
        for first, count, step in extension.runs(slice(start, start + width)):
            back = count - 1 if step < 0 else 0
            yield start + back, before + first - back, count, step
            start += count
