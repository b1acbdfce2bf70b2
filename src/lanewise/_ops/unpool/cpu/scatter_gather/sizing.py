"""Sizes the kernels that read indices.

Three arrays meet: the `indices`; the `values` that go with them, one for one; and the `planes`
that they point into. All steps are in bytes, and may be anything.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from lanewise._codegen.cpu.sizing import cpu_launch, even_tile
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import F32, F64, DType
from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._ops.unpool.operation import Indexed
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.recipe import Launch

# "place" is "add" without accumulators. It returns status 1 if two values meet in one cell.
Action: TypeAlias = Literal["store", "place", "add", "gather", "convert", "check"]
_ACTIONS: dict[str, Action] = {
    "max_unpool": "store",
    "max_pool_grad": "add",
    "max_unpool_grad": "gather",
    "convert_indices": "convert",
}
UNROLL = 4
FILL_AHEAD_BYTES = 4096
_RUN = 1 << 14  # Indices in one task, where a task need not be whole planes.
_ACCUMULATOR_BYTES = 8 << 20  # Large, because splitting the channels halves the speed.
_SLACK = 256  # Accumulators are read a whole vector at a time.


class IndexSpec(NamedTuple):
    action: Action
    values: DType
    indices: DType
    accumulator: DType | None  # If sums are kept in scratch memory.
    runs_over_channels: bool  # The innermost loop is over channels; otherwise, over cells.
    is_dense: bool  # Whether that loop takes consecutive indices and values.
    is_linear: bool  # Whether an index, less its plane's first, is just a number of steps.
    skips_invalid: bool
    keeps_minus_one: bool
    counts_from_zero: bool  # Whether each plane's first index is 0.


class Walk(NamedTuple):
    """An axis that is walked. Along pooled ones, only the indices and the values move."""

    length: Parameter
    index_step: Parameter
    value_step: Parameter
    plane_step: Parameter = 0  # For "convert", what it adds to the new index.
    first_index_step: Parameter = 0  # What it adds to a plane's first index.


class Digit(NamedTuple):
    """A pooled axis, as an index encodes it."""

    length: Parameter
    weight: Parameter
    plane_step: Parameter


class FillAxis(NamedTuple):
    """A pooled axis of the result, in memory order."""

    length: Parameter
    result_step: Parameter
    plane_step: Parameter  # The accumulators', if there are any.


class IndexParameters(NamedTuple):
    fill: Parameter
    first_index: Parameter
    first_converted: Parameter  # The same cell's index in the target space.
    chunk: Parameter
    lead: Parameter  # Bytes of the planes to prefetch ahead.
    pace: Parameter  # Bytes of the planes that go by for `UNROLL` indices.
    run: Walk
    batch: Sequence[Walk]
    cells: Sequence[Walk]
    digits: Sequence[Digit]
    fills: Sequence[FillAxis]


Mergeable = TypeVar("Mergeable", Walk, Digit, FillAxis)


class _Loops(NamedTuple):
    """A task is one place in `batch`, and one `chunk` of the `run`, for all of `cells`."""

    batch: list[Walk]
    cells: list[Walk]
    run: Walk
    chunk: int
    over_channels: bool


class _Targets(NamedTuple):
    """What the indices point into: the planes themselves, or their accumulators in scratch."""

    steps: Sequence[int]  # For each axis.
    fills: Sequence[FillAxis] = ()
    accumulator: DType | None = None
    scratch_bytes: int = 0


def configure(
    operation: Indexed, result: Layout, target: Target, variant: Action | None = None
) -> Launch | None:
    """None if an array is byte-swapped, or if a scatter could not fill the result by vectors."""
    if any(layout.is_swapped for layout in (*operation.inputs, result)):
        return None
    indices, planes, action = operation.inputs[-1], operation.planes, _ACTIONS[operation.name]
    if operation.scatters:
        innermost = [axis for axis in result.order if result.shape[axis] > 1][-1:]
        if any(result.strides[axis] != result.dtype.itemsize for axis in innermost):
            return None
        loops, targets = _scatter(operation, result, adds=action == "add" and variant != "place")
    else:
        strides = operation.inputs[0].strides
        targets = _Targets(planes.steps(operation.target_space) if action == "convert" else strides)
        loops = _lookup_loops(operation, result, targets.steps)

    weights = planes.steps(operation.space)
    run = loops.run
    element = targets.accumulator or result.dtype
    by_weight = sorted(planes.axes, key=lambda axis: -weights[axis])
    digits = _merged([Digit(planes.shape[a], weights[a], targets.steps[a]) for a in by_weight])
    digits = digits or [Digit(1, 1, element.itemsize)]
    is_dense = run[1:3] == (indices.dtype.itemsize, result.dtype.itemsize)
    is_dense = is_dense and not run.first_index_step
    if loops.over_channels and action != "convert":
        is_dense = is_dense and run.plane_step == element.itemsize
    if variant == "check":
        targets = _Targets(targets.steps)
    batch = loops.batch or [Walk(1, 0, 0)]

    spec = IndexSpec(
        variant or action,
        result.dtype,
        indices.dtype,
        targets.accumulator,
        runs_over_channels=loops.over_channels,
        is_dense=is_dense,
        is_linear=len(digits) == 1 and digits[0].weight == 1,
        skips_invalid=operation.skips_invalid,
        counts_from_zero=operation.space == "plane",
        keeps_minus_one=action == "convert" and indices.dtype.is_signed,
    )
    first, converted = map(planes.index_of_origin, (operation.space, operation.target_space))
    lead, pace = _read_ahead(operation, loops, result)
    axes = run, batch, loops.cells, digits, targets.fills
    parameters = IndexParameters(
        operation.fill_bits, first, converted, loops.chunk, lead, pace, *axes
    )
    tasks = math.prod(axis.length for axis in batch) * max(ceil_div(run.length, loops.chunk), 1)
    work = 32 * indices.size + result.size * result.dtype.itemsize
    module = f"{__package__}.scatter_gather"
    return cpu_launch(module, spec, parameters, target, tasks, work, targets.scratch_bytes)


def is_sparse_sum(operation: Indexed, result: Layout) -> bool:
    """Whether clearing and rounding whole planes of accumulators would be most of the work."""
    is_widened = operation.name == "max_pool_grad" and result.dtype != F64
    return is_widened and result.size >= 5 * operation.inputs[-1].size


def _loops(
    operation: Indexed,
    values: Layout,
    plane_steps: Sequence[int],
    order: Sequence[int],
    pooled: Sequence[int],
) -> _Loops:
    indices, weights = operation.inputs[-1], operation.planes.steps(operation.space)

    def walk(axis: int) -> Walk:
        along = Walk(indices.shape[axis], indices.strides[axis], values.strides[axis])
        return along if axis in pooled else Walk(*along[:3], plane_steps[axis], weights[axis])

    batch = _merged([walk(a) for a in order if a not in pooled])
    cells = _merged(list(map(walk, pooled)))
    over_channels = bool(order) and order[-1] not in pooled
    run = batch.pop() if over_channels else cells.pop() if cells else Walk(1, 0, 0)
    return _Loops(batch, cells, run, max(run.length, 1), over_channels)


def _lookup_loops(operation: Indexed, result: Layout, plane_steps: Sequence[int]) -> _Loops:
    """Loops for a gather or a conversion: in memory order, with tasks along any axis."""
    order = [axis for axis in operation.inputs[-1].order if result.shape[axis] > 1]
    pooled = [axis for axis in order if axis in operation.planes.axes]
    loops = _loops(operation, result, plane_steps, order, pooled)
    in_tasks = len(loops.cells) - bool(loops.batch and loops.cells)
    batch, cells = loops.batch + loops.cells[:in_tasks], loops.cells[in_tasks:]
    return loops._replace(batch=batch, cells=cells, chunk=even_tile(loops.run.length, _RUN))


def _scatter(operation: Indexed, result: Layout, adds: bool) -> tuple[_Loops, _Targets]:
    planes, dtype = operation.planes, result.dtype
    order = [axis for axis in result.order if result.shape[axis] > 1]
    in_memory = [axis for axis in order if axis in planes.axes]
    # The last of equal indices wins, so the walk is row-major, wherever that leads in memory.
    loops = _loops(operation, operation.inputs[0], result.strides, order, planes.axes)
    if loops.over_channels:
        samples = math.prod(axis.length for axis in loops.batch)
        loops = loops._replace(chunk=_channel_chunk(loops.run.length, samples, dtype.itemsize))

    steps, accumulator, scratch = list(result.strides), None, 0
    if adds and dtype != F64:
        accumulator = F64 if dtype == F32 else F32
        scratch = accumulator.itemsize
        if loops.over_channels:
            fitting = max(_ACCUMULATOR_BYTES // (planes.size("plane") * accumulator.itemsize), 16)
            chunk = min(loops.chunk, even_tile(loops.run.length, fitting, 16), loops.run.length)
            run = loops.run._replace(plane_step=accumulator.itemsize)
            loops = loops._replace(run=run, chunk=chunk)
            scratch *= chunk
        for axis in reversed(in_memory):
            steps[axis], scratch = scratch, scratch * result.shape[axis]
        scratch += _SLACK
    fills = _merged([FillAxis(result.shape[a], result.strides[a], steps[a]) for a in in_memory])
    one_cell = FillAxis(1, dtype.itemsize, (accumulator or dtype).itemsize)
    return loops, _Targets(steps, fills or [one_cell], accumulator, scratch)


def _read_ahead(operation: Indexed, loops: _Loops, result: Layout) -> tuple[int, int]:
    """How far to prefetch the planes, and how many bytes of them go by for `UNROLL` indices.

    A pooling's indices sweep their plane at an even pace, but too unevenly for the hardware to see.
    """
    planes = result if operation.scatters else operation.inputs[0]
    if loops.over_channels and loops.chunk < loops.run.length:
        return 0, 0
    indices = operation.inputs[-1]
    pace = UNROLL * planes.size * planes.dtype.itemsize // max(indices.size, 1)
    channels = loops.run.length if loops.over_channels else 1
    in_a_line = indices.shape[operation.planes.axes[-1]] * channels
    return min(in_a_line * pace // UNROLL, 128 << 10) + 2 * FILL_AHEAD_BYTES, pace


def _channel_chunk(channels: int, samples: int, itemsize: int) -> int:
    """Channels per task: all, unless threads would lack tasks, but at least two cache lines."""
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
