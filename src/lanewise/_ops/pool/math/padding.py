"""Which cell of the input a cell of the padded axis copies."""

from __future__ import annotations

from collections.abc import Callable

from lanewise._ir import Value, maximum, minimum, select
from lanewise._ops.pool.extend_sizing import ExtendedAxis


def source_offset(axis: ExtendedAxis, cell: Value, phase_of: Callable[[Value], Value]) -> Value:
    """In bytes. `phase_of` takes a cell's number modulo the period, as suits the device."""
    phase = phase_of(maximum(minimum(cell + axis.origin, axis.highest), axis.lowest))
    copied = select(phase < axis.length, phase, axis.mirror - phase)
    offset: Value = (copied - axis.skipped) * axis.stride
    return offset
