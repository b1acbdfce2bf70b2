"""Sizes the kernels that read indices.

Three arrays meet: the `indices`; the `values` that go with them, one for one; and the `planes`
that they point into. All steps are in bytes, and may be anything.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from lanewise._core.dtypes import F32, F64, DType
from lanewise._core.indexed import Indexed
from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._cpu.sizing import even_tile, pieces
from lanewise._runtime.recipe import Launch, Recipe

Action: TypeAlias = Literal["store", "add", "gather", "convert", "check"]
_ACTIONS: dict[str, Action] = {
    "max_unpool": "store",
    "max_pool_grad": "add",
    "max_unpool_grad": "gather",
    "convert_indices": "convert",
}
_RUN = 1 << 14  # Indices in one task, where a task need not be whole planes.
_ACCUMULATOR_BYTES = 512 << 10


class Spec(NamedTuple):
    action: Action
    values: DType
    indices: DType
    accumulator: DType | None  # If sums are kept in scratch memory.
    ranks: tuple[int, int, int, int]  # Of `batch`, `cells`, `digits` and `fills`.
    runs_over_channels: bool  # The innermost loop is over channels; otherwise, over cells.
    is_dense: bool  # Whether that loop takes consecutive indices and values.
    is_linear: bool  # Whether an index, less its plane's first, is just a number of steps.
    skips_invalid: bool
    keeps_minus_one: bool


class Walk(NamedTuple):
    """An axis that is walked. Along pooled ones, only the indices and the values move."""

    length: int
    index_step: int
    value_step: int
    plane_step: int = 0  # For "convert", what it adds to the new index.
    first_index_step: int = 0  # What it adds to a plane's first index.


class Digit(NamedTuple):
    """A pooled axis, as an index encodes it."""

    length: int
    weight: int
    plane_step: int


class Fill(NamedTuple):
    """A pooled axis of the result, in memory order."""

    length: int
    result_step: int
    plane_step: int  # The accumulators', if there are any.


Mergeable = TypeVar("Mergeable", Walk, Digit, Fill)


def configure(
    operation: Indexed, result: Layout, target: Target, *, checks_only: bool = False
) -> Launch | None:
    """None if an array is byte-swapped, or if a scatter could not fill the result by vectors."""
    indices, planes, action = operation.inputs[-1], operation.planes, _ACTIONS[operation.name]
    if any(layout.is_swapped for layout in (*operation.inputs, result)):
        return None
    values = operation.inputs[0] if operation.scatters else result
    plane_steps = list((result if operation.scatters else operation.inputs[0]).strides)
    if action == "convert":
        plane_steps = list(planes.steps(operation.target_space))
    weights, size = planes.steps(operation.space), values.dtype.itemsize

    def walk(axis: int) -> Walk:
        along = Walk(indices.shape[axis], indices.strides[axis], values.strides[axis])
        return along if axis in planes.axes else Walk(*along[:3], plane_steps[axis], weights[axis])

    order = [a for a in (result if operation.scatters else indices).order if result.shape[a] > 1]
    batch = _merged([walk(axis) for axis in order if axis not in planes.axes])
    over_channels = bool(order) and order[-1] not in planes.axes
    # The last of equal indices wins, so a scatter goes in row-major order, wherever that leads.
    pooled = planes.axes if operation.scatters else [a for a in order if a in planes.axes]
    cells = _merged([walk(axis) for axis in pooled])
    run = batch.pop() if over_channels else cells.pop() if cells else Walk(1, 0, 0)
    if not operation.scatters:
        batch, cells = (batch, cells) if over_channels and batch else (batch + cells, [])
    chunk = (
        run.length or 1 if operation.scatters and not over_channels else even_tile(run.length, _RUN)
    )

    accumulator, fills, scratch = None, [], 0
    if operation.scatters:
        fills = _merged(
            [Fill(result.shape[a], *[plane_steps[a]] * 2) for a in order if a in planes.axes]
        )
        contiguous = run.plane_step if over_channels else fills[-1].result_step if fills else size
        if contiguous != size:
            return None
        fills = fills or [Fill(1, size, size)]
        if over_channels:
            chunk = _channel_chunk(run.length, math.prod(axis.length for axis in batch), size)
        if action == "add" and values.dtype != F64:
            accumulator, plane_cells = F64 if values.dtype == F32 else F32, planes.size("plane")
            if over_channels:
                fitting = _ACCUMULATOR_BYTES // (plane_cells * accumulator.itemsize)
                chunk = min(chunk, even_tile(run.length, max(fitting, 16), 16))
                run = run._replace(plane_step=accumulator.itemsize)
            scratch = accumulator.itemsize * (chunk if over_channels else 1)
            for axis in reversed([a for a in order if a in planes.axes]):
                plane_steps[axis], scratch = scratch, scratch * result.shape[axis]
            fills = _merged(
                [
                    Fill(result.shape[a], result.strides[a], plane_steps[a])
                    for a in order
                    if a in planes.axes
                ]
            )
            fills = fills or [Fill(1, size, accumulator.itemsize)]

    by_weight = sorted(planes.axes, key=lambda axis: -weights[axis])
    digits = _merged([Digit(planes.shape[a], weights[a], plane_steps[a]) for a in by_weight])
    digits = digits or [Digit(1, 1, fills[0].plane_step if fills else 0)]
    is_linear = len(digits) == 1 and digits[0].weight == 1
    is_dense = run[1:3] == (indices.dtype.itemsize, size) and not run.first_index_step
    if over_channels and action != "convert":
        is_dense = is_dense and run.plane_step == (accumulator or values.dtype).itemsize
    keeps_minus_one = action == "convert" and indices.dtype.is_signed
    batch = batch or [Walk(1, 0, 0)]
    if checks_only:
        action, accumulator, fills, scratch = "check", None, [], 0

    ranks = (len(batch), len(cells), len(digits), len(fills))
    flags = (over_channels, is_dense, is_linear, operation.skips_invalid, keeps_minus_one)
    spec = Spec(action, values.dtype, indices.dtype, accumulator, ranks, *flags)
    words = [
        operation.fill_bits,
        planes.index_of_origin(operation.space),
        planes.index_of_origin(operation.target_space),
        chunk,
    ]
    words += [word for record in (run, *batch, *cells, *digits, *fills) for word in record]
    tasks = math.prod(axis.length for axis in batch) * max(pieces(run.length, chunk), 1)
    work = 32 * indices.size + result.size * size
    return Launch(
        Recipe(f"{__package__}.generator", spec, target), tuple(words), tasks, scratch + 256, work
    )


def _channel_chunk(channels: int, samples: int, itemsize: int) -> int:
    """All of them, unless threads would lack tasks. Then at least two cache lines each."""
    line = 64 // itemsize
    return even_tile(channels, max(channels * samples // 4, 2 * line), line)


def _merged(axes: Sequence[Mergeable]) -> list[Mergeable]:
    """Drops axes of length 1, and joins neighbours along which everything moves evenly."""
    merged: list[Mergeable] = []
    for axis in (axis for axis in axes if axis.length != 1):
        if merged and merged[-1][1:] == tuple(axis.length * step for step in axis[1:]):
            merged[-1] = axis._replace(length=merged[-1].length * axis.length)
        else:
            merged.append(axis)
    return merged
