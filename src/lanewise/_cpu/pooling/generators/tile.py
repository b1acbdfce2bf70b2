"""Generates the walk over a tile's outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.table import WindowTable
from lanewise._ir import Value


class Output(NamedTuple):
    number: Value  # In the tile's row-major order.
    offset: Value  # From the start of the result's plane, in elements.
    counted: Value


@contextmanager
def each_output(frame: Frame, tables: Sequence[WindowTable]) -> Iterator[Output]:
    b = frame.b
    number, offset, counted = b.constant(0), b.constant(0), b.constant(1)
    with ExitStack() as loops:
        for table in tables:
            output = loops.enter_context(b.loop(0, table.outputs))
            number = number * table.outputs + output
            offset += (table.first + output) * table.axis.result_step
            counted *= table[output].counted
        yield Output(number, offset, counted)
