"""Sizes the GPU's elementwise kernel."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._codegen.cuda.buffers import Buffer, buffers_of
from lanewise._codegen.cuda.walk_sizing import walk_launch
from lanewise._core.layout import Layout, Region
from lanewise._ops.elementwise.expression import Expression
from lanewise._ops.elementwise.operation import Activation
from lanewise._ops.elementwise.quantized import QuantizedTable
from lanewise._runtime.grid import WIDEST, Word
from lanewise._runtime.program import Program, Slot, Step


def configure(activation: Activation, outputs: Sequence[Layout | None], region: Region) -> Program:
    inputs, results = buffers_of(activation, outputs)
    buffers = [buffer.crop(region) for buffer in (*inputs, *results)]
    table = QuantizedTable(activation) if activation.quantization else None
    return Program((expression_step(activation.expression, buffers, activation.words, table),))


def expression_step(
    expression: Expression,
    buffers: Sequence[Buffer],
    words: Sequence[int],
    table: QuantizedTable | None = None,
) -> Step:
    """`buffers` are the inputs and then the results, all of one shape."""
    parameters, room = list(map(Word, words)), bytes(256 if table else 0)
    # The widest value may be in no array, and each of its lanes takes registers.
    lanes = 2 * WIDEST // max(term.dtype.itemsize for term in expression.terms)
    launch = walk_launch(
        f"{__package__}.elementwise", expression, parameters, buffers, most_lanes=lanes, table=room
    )
    return Step(launch, tuple(map(Slot, launch.slots)), table=table)
