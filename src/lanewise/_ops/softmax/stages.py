"""Cuts a call into launches. A *row* is the elements that are normalised together.

A row that fits in the cache is done "whole". A longer one takes three stages: a "partial" summary
of each chunk, a "merge" of those, and a "finish" of each chunk from the row's summary.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from lanewise._core.dtypes import DType
from lanewise._core.layout import Axis, Layout, dense, merged
from lanewise._ops.elementwise.expression import working_type
from lanewise._ops.softmax.operation import Softmax
from lanewise._runtime.program import SCRATCH, Slot

Part: TypeAlias = Literal["whole", "partial", "merge", "finish"]


class StageSpec(NamedTuple):
    """A stage's arrays are its inputs, its result if it has one, and then its summaries."""

    op: str
    part: Part
    inputs: tuple[DType, ...]
    result: DType

    @property
    def working(self) -> DType:
        return working_type(self.result)

    @property
    def elements(self) -> tuple[DType, ...]:
        """The types of the arrays that have a whole row, and not one number for it."""
        return (*self.inputs, *[self.result] * (self.part in ("whole", "finish")))


class Stage(NamedTuple):
    spec: StageSpec
    slots: tuple[Slot, ...]
    rows: list[Axis]  # The axes that count rows. Summaries are dense along a call's last one.
    along: Axis


class _Array(NamedTuple):
    slot: Slot
    rows: Sequence[int]  # Strides, as are the next two.
    chunk: int
    along: int = 0


def whole_stage(operation: Softmax, layouts: Sequence[Layout], slots: Sequence[Slot]) -> Stage:
    """`layouts` are the inputs' and the result's."""
    shape, axis, strides = layouts[0].shape, operation.axis, [x.strides for x in layouts]
    dtypes = tuple(x.dtype for x in operation.inputs)
    return Stage(
        StageSpec(operation.name, "whole", dtypes, operation.result),
        tuple(slots),
        merged(shape, strides, [a for a in layouts[-1].order if a != axis]),
        Axis(shape[axis], tuple(each[axis] for each in strides)),
    )


def in_chunks(whole: Stage, chunk: int, *, is_contiguous: bool) -> tuple[list[Stage], int]:
    """The three stages, and their bytes of scratch. The last chunk takes the remainder too."""
    spec, lengths = whole.spec, [axis.length for axis in whole.rows]
    count, size = whole.along.length // chunk, spec.working.itemsize
    numbers, total_bytes = range(1 if spec.op.endswith("_grad") else 2), math.prod(lengths) * size
    steps = dense(lengths, spec.working, range(len(lengths))).strides
    totals = [_Array(Slot(SCRATCH, n * (count + 1) * total_bytes), steps, 0) for n in numbers]
    place = ([step * count for step in steps], size) if is_contiguous else (steps, total_bytes)
    partials = [_Array(total.slot.plus(total_bytes), *place) for total in totals]
    *inputs, result = (
        _Array(slot, [axis.strides[n] for axis in whole.rows], chunk * stride, stride)
        for n, (slot, stride) in enumerate(zip(whole.slots, whole.along.strides, strict=True))
    )

    def stage(part: Part, arrays: Sequence[_Array], chunks: range, length: int) -> Stage:
        rows = list(map(Axis, lengths, zip(*(x.rows for x in arrays), strict=True)))
        rows.insert(len(rows) * is_contiguous, Axis(len(chunks), tuple(x.chunk for x in arrays)))
        dtypes = (spec.working,) * len(numbers) if part == "merge" else spec.inputs
        return Stage(
            spec._replace(part=part, inputs=dtypes),
            tuple(x.slot.plus(chunks.start * x.chunk) for x in arrays),
            rows,
            Axis(length, tuple(x.along for x in arrays)),
        )

    last = whole.along.length - (count - 1) * chunk
    runs = [(range(count - 1), chunk), (range(count - 1, count), last)]
    runs = [(range(count), chunk)] if last == chunk else runs
    stages = [
        *(stage("partial", [*inputs, *partials], *run) for run in runs),
        stage("merge", [*(x._replace(along=x.chunk) for x in partials), *totals], range(1), count),
        *(stage("finish", [*inputs, result, *totals], *run) for run in runs),
    ]
    return stages, len(numbers) * (count + 1) * total_bytes
