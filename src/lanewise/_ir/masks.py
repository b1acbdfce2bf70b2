"""Operations on comparison results, which AVX-512 keeps in mask registers and others in vectors."""

from __future__ import annotations

import functools
import operator

from lanewise._core.dtypes import integer
from lanewise._ir.arithmetic import select
from lanewise._ir.shuffle import split
from lanewise._ir.values import Value


def any_lane(mask: Value, bits: int) -> Value:
    """Whether any lane is set, in a comparison of several registers of `bits`-wide lanes.

    The registers' masks are ORed first, because LLVM would pack them into one by shuffles.
    """
    builder, lanes = mask.builder, mask.builder.target.lanes(bits)
    if builder.target.has_masks:
        return functools.reduce(operator.or_, split(mask, lanes)).any()
    ones = builder.constant(-1, integer(bits, signed=True), mask.lanes)
    parts = [part.fenced() for part in split(select(mask, ones, 0).fenced(), lanes)]
    return (functools.reduce(operator.or_, parts) < 0).any()


def either(first: Value, second: Value, bits: int) -> Value:
    """`first | second`, for comparisons of `bits`-wide lanes, with none of those shuffles."""
    if first.builder.target.has_masks or first.builder.target.device != "cpu":
        return first | second
    ones = first.builder.constant(-1, integer(bits, signed=True), first.lanes)
    return (select(first, ones, 0).fenced() | select(second, ones, 0).fenced()) < 0


def decrement_where(mask: Value, value: Value) -> Value:
    """Subtract 1 from the lanes that are set, in one instruction."""
    if value.builder.target.has_masks:  # The fence keeps it one masked subtraction.
        return select(mask, (value - 1).fenced(), value)
    return value + select(mask, value.constant(-1), 0)
