"""Sizes `index_sweep`, which computes `max_pool_grad` in a ring of wide sums.

A pooling's indices advance steadily through their plane, so only a band of lines can still be added
to. The ring holds that band, and stays in cache. A task is some whole planes, one strip of a
plane's channels, or one section of a large plane.
"""

from __future__ import annotations

import functools
import math
import struct
from typing import NamedTuple

from lanewise._codegen.cpu.sizing import cpu_launch, even_tile, round_up
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import F32, F64, DType
from lanewise._core.layout import Layout, dense
from lanewise._core.target import Target
from lanewise._ops.unpool.operation import Indexed
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.recipe import Launch

GRAIN = 32  # The ring's length is a multiple of this, and so is each of its moves.
UNROLL = 16
_BLOCK = 512  # Indices that are checked together, and then added.
_BLOCK_CELLS = 1024
_TASK_CELLS = 1 << 15
_BUSY_STRIP, _WIDEST_STRIP = 64, 4096
_LARGEST_PLANE = 1 << 28  # Offsets into the ring, in bytes, have 32 bits.
_RING_BYTES = 8 << 20
_SPARSE_FROM = 7  # Cells for each index.
_SHARED_LINES = 4  # A guess at the overlap. If it is more, the ring grows.
_FEWEST_WHOLE_TASKS = 16  # With fewer, planes are cut into sections.
_SHORTEST_SECTION, _SECTION_BANDS = 1 << 17, 32  # In places, and in bands.


class RingSpec(NamedTuple):
    values: DType
    indices: DType
    accumulator: DType
    has_channels: bool
    has_strips: bool
    is_sparse: bool
    pairs_planes: bool  # Whether to interleave two planes, since neighbours often add to one cell.


class Sections(NamedTuple):
    """Each owns a range of a plane's places, and reads all the indices that may point there."""

    count: Parameter
    length: Parameter
    drift: Parameter  # How far an index may be from where an even sweep of the plane would be.


class RingParameters(NamedTuple):
    planes: Parameter
    in_task: Parameter  # Planes.
    together: Parameter  # Planes in a block.
    inputs: Parameter  # In a strip of a plane.
    cells: Parameter  # In a plane.
    width: Parameter  # Channels in a strip.
    strips: Parameter
    block: Parameter  # Indices.
    length: Parameter  # Of the ring at first.
    longest: Parameter
    pace: Parameter  # How far the result moves for `UNROLL` indices.
    sections: Sections | None
    table: Parameter  # A block's places in the result if all its indices were 0, as uint32.


class _Shape(NamedTuple):
    planes: int
    windows: int  # Per plane, as are the cells.
    cells: int
    channels: int
    band: int  # The cells that one line of windows is likely to reach.

    @property
    def is_sparse(self) -> bool:
        return self.cells >= _SPARSE_FROM * self.windows


def launches(operation: Indexed, result: Layout, target: Target) -> tuple[Launch | None, ...]:
    """One by sections, if planes are few and large, and one by whole planes. Arrays must be dense.

    float64 needs no wider sums, so it gains only by sections.
    """
    if not (shape := _shape_of(operation, result)):
        return None, None
    launch = functools.partial(_launch, operation, result, target, shape)
    sections = _sections(shape)
    return sections and launch(sections), None if result.dtype == F64 else launch(None)


def _sections(shape: _Shape) -> Sections | None:
    places, band = shape.cells * shape.channels, shape.band * shape.channels
    count = places // max(_SHORTEST_SECTION, _SECTION_BANDS * band)
    if count < 2 or shape.planes >= _FEWEST_WHOLE_TASKS or _strip_width(shape) < shape.channels:
        return None
    length = round_up(ceil_div(places, 1 << count.bit_length() - 1), GRAIN)
    return Sections(ceil_div(places, length), length, max(2 * band, length // 32))


def _launch(
    operation: Indexed, result: Layout, target: Target, shape: _Shape, sections: Sections | None
) -> Launch | None:
    planes, width = shape.planes, _strip_width(shape)
    inputs, outputs, strips = shape.windows * width, shape.cells * width, shape.channels // width
    if width > _WIDEST_STRIP or outputs > _LARGEST_PLANE:
        return None
    spec = RingSpec(
        result.dtype,
        operation.inputs[1].dtype,
        F32 if result.dtype.bits == 16 else F64,
        has_channels=width > 1,
        has_strips=strips > 1,
        is_sparse=shape.is_sparse,
        pairs_planes=width == 1 and outputs < 2 * inputs <= 2 * _BLOCK_CELLS,
    )
    # A block is some whole planes `together`, or else some windows of one.
    block = max(min(_BLOCK, _BLOCK_CELLS * inputs // outputs), 4 * UNROLL)
    in_task = 1 if spec.has_strips else max(_TASK_CELLS // outputs, 1)
    together = round_up(max(min(block // inputs, in_task), 1), 1 + spec.pairs_planes)
    in_task = even_tile(planes, in_task, together)
    if together > 1:
        block = together * inputs
    else:
        block = min(round_up(block, math.lcm(width, UNROLL) if width < UNROLL else width), inputs)

    needed = round_up(together * outputs, GRAIN) + GRAIN
    likely = round_up(shape.band * width + block * outputs // inputs, GRAIN) + GRAIN
    allowed = max(_RING_BYTES // spec.accumulator.itemsize, min(needed, 16 * shape.cells))
    if spec.is_sparse:
        needed, likely = (1 << (n - 1).bit_length() for n in (needed, likely))
        allowed = 1 << allowed.bit_length() - 1
    length, longest = min(likely, needed), min(allowed // GRAIN * GRAIN, needed)
    if length > longest:
        return None

    places = [n // inputs * outputs + n % width for n in range(round_up(block, 2))]
    table, pace = struct.pack(f"{len(places)}I", *places), UNROLL * outputs // inputs
    sizes = planes, in_task, together, inputs, shape.cells, width, strips, block
    parameters = RingParameters(*sizes, length, longest, pace, sections, table)
    tasks = ceil_div(planes, in_task) * (sections.count if sections else strips)
    scratch = 12 * round_up(block, GRAIN) + longest * spec.accumulator.itemsize
    work = planes * strips * (32 * inputs + outputs * result.dtype.itemsize)
    return cpu_launch(
        f"{__package__}.max_pool_grad", spec, parameters, target, tasks, work, scratch
    )


def _strip_width(shape: _Shape) -> int:
    """Channels per task: all, unless threads would lack tasks or dense sums would leave cache."""
    most = max(shape.channels * shape.planes // 4, GRAIN)
    most = most if shape.is_sparse else min(most, _BUSY_STRIP)
    width = math.gcd(shape.channels, 1 << most.bit_length() - 1)
    return width if most < shape.channels and width >= GRAIN else shape.channels


def _shape_of(operation: Indexed, result: Layout) -> _Shape | None:
    """None unless all three arrays are dense, as planes, then cells in order, then channels."""
    arrays, lengths, totals = (*operation.inputs, result), result.shape, operation.inputs[1].shape
    is_dense = all(x.size and x.is_like(dense(x.shape, x.dtype, result.order)) for x in arrays)
    order = [axis for axis in result.order if max(lengths[axis], totals[axis]) > 1]
    pooled = [axis for axis in operation.planes.axes if axis in order]
    if not (is_dense and pooled and operation.space == "plane"):
        return None
    start = order.index(pooled[0])
    if order[start : start + len(pooled)] != pooled:
        return None
    line = math.prod(lengths[axis] for axis in pooled[1:])
    return _Shape(
        planes=math.prod(lengths[axis] for axis in order[:start]),
        windows=math.prod(totals[axis] for axis in pooled),
        cells=lengths[pooled[0]] * line,
        channels=math.prod(lengths[axis] for axis in order[start + len(pooled) :]),
        band=(ceil_div(lengths[pooled[0]], totals[pooled[0]]) + _SHARED_LINES) * line,
    )
