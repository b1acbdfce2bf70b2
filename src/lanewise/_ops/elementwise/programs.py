"""An expression as a program on any device, for the operators that are composed of kernels."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._core.layout import Layout
from lanewise._core.lazy import imported
from lanewise._core.target import Target
from lanewise._ops.elementwise.cpu.sizing import configure
from lanewise._ops.elementwise.expression import Expression
from lanewise._runtime.program import Program, Slot


def elementwise(
    expression: Expression, layouts: Sequence[Layout], slots: Sequence[Slot], target: Target
) -> Program:
    """`layouts` are the inputs' and then the results'. The only parameter, if any, is zero."""
    if target.device == "cpu":
        return Program((configure(expression, layouts, slots, [0], target),))
    buffer = imported("lanewise._codegen.cuda.buffers").Buffer
    buffers = [buffer(slot.array, x, slot.offset) for slot, x in zip(slots, layouts, strict=True)]
    sizing = imported("lanewise._ops.elementwise.cuda.sizing")
    return Program((sizing.expression_step(expression, buffers, [0]),))
