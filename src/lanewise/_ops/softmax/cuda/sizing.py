"""Sizes the softmaxes on a GPU: a team of threads for each row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cuda.buffers import buffers_of, next_power_of_two
from lanewise._codegen.cuda.walk_sizing import Stride, strides_of
from lanewise._core.counting import ceil_div
from lanewise._core.layout import Layout, Region
from lanewise._ops.softmax.operation import Softmax
from lanewise._ops.softmax.stages import Stage, StageSpec, in_chunks, whole_stage
from lanewise._runtime.grid import THREADS, WIDEST, GridLaunch, Place, grid_launch, grid_program
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Program, Slot

UNROLL = 4  # Loads that a thread has in flight.
_WARP = 32
_LONGEST_SHARE = 128  # A row that gives a thread more elements is cut into chunks of half that.


class TeamSpec(NamedTuple):
    stage: StageSpec
    size: int
    is_contiguous: bool  # Whether neighbouring threads share a row.


class TeamParameters(NamedTuple):
    places: tuple[Parameter, ...]
    rows: tuple[Stride, ...]
    count: Parameter
    along: Parameter  # An `Axis`.


def configure(operation: Softmax, outputs: Sequence[Layout | None], region: Region) -> Program:
    inputs, results = buffers_of(operation, outputs)
    buffers = [buffer.crop(region) for buffer in (*inputs, *results)]
    slots = [Slot(buffer.slot, buffer.offset) for buffer in buffers]
    whole = whole_stage(operation, [buffer.layout for buffer in buffers], slots)
    # Judged on the whole array, so that a region's sums are taken in the same order.
    x = operation.inputs[0]
    is_contiguous = all(x.shape[a] == 1 for a in x.order[x.order.index(operation.axis) + 1 :])
    largest = THREADS if is_contiguous else THREADS // _WARP
    stages, scratch_bytes = [whole], 0
    if whole.along.length > largest * _LONGEST_SHARE:
        chunk = largest * _LONGEST_SHARE // 2
        stages, scratch_bytes = in_chunks(whole, chunk, is_contiguous=is_contiguous)
    reach = max(scratch_bytes, *(buffer.reach for buffer in buffers))
    return grid_program([_launch(s, largest, is_contiguous, reach) for s in stages], scratch_bytes)


def _launch(stage: Stage, largest: int, is_contiguous: bool, reach: int) -> GridLaunch:
    share = UNROLL if is_contiguous else 8 * UNROLL
    size = min(next_power_of_two(ceil_div(stage.along.length, share)), largest)
    count, axes = math.prod(axis.length for axis in stage.rows), [*stage.rows, stage.along]
    places = tuple(
        Place(array, offset, math.gcd(WIDEST, offset, *(axis.strides[n] for axis in axes)))
        for n, (array, offset) in enumerate(stage.slots)
    )
    return grid_launch(
        f"{__package__}.softmax",
        TeamSpec(stage.spec, size, is_contiguous),
        TeamParameters(places, strides_of(stage.rows), count, stage.along),
        blocks=ceil_div(count, THREADS // size),
        reach=reach,
    )
