"""Sizes the kernels that read indices.

A block builds one tile of a few planes in shared memory, with integer atomics, whose outcome does
not depend on their order. It then stores the tile, so the result is written once and never read.
Where a plane has many tiles, a first pass finds which stretch of the indices each must look at.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.dtypes import I64, DType, integer
from lanewise._core.indexed import Indexed
from lanewise._core.layout import Layout, Region
from lanewise._core.planes import Planes
from lanewise._cuda import elementwise
from lanewise._cuda.buffers import (
    GENERATORS,
    Axis,
    Buffer,
    Scratch,
    buffers_of,
    merged,
    power_above,
)
from lanewise._cuda.walk import Stride, strides_of, walk_launch
from lanewise._runtime.grid import (
    REPORT_BYTES,
    SCRATCH,
    THREADS,
    WIDEST,
    Divisor,
    Fixed,
    GridLaunch,
    Parameter,
    Place,
    Word,
    Work,
    grid_launch,
)

SURVEYED = 8  # Indices for each thread of the first pass.
_TILE_BYTES = 24 << 10  # With which shared memory does not limit how many blocks run at once.
_CACHED_READS = 4  # So many reads of an index from L2 cost less than one more from memory.
_FEW_READS = 1 << 21  # Reading so many indices again costs less than another launch.


class Numbering(NamedTuple):
    """How an index encodes a cell. Each digit is a length, a weight and a step."""

    digits: tuple[tuple[Parameter, Parameter, Parameter], ...]
    limit: Parameter  # Above every index, less its plane's first.
    origin: Parameter  # The first plane's first index.
    report: Parameter  # Where bad ones are reported, if they are.


class LookupSpec(NamedTuple):
    action: Literal["gather", "convert", "check"]
    indices: DType
    result: DType
    keeps_minus_one: bool


class ScatterSpec(NamedTuple):
    values: DType
    indices: DType
    limbs: int  # 64-bit words in a sum, or 0 if the last value wins.
    capacity: int  # Cells in a block's shared memory.
    planes: int  # In a block.
    is_interleaved: bool  # Whether neighbouring threads take planes; otherwise, cells.
    run: int  # Cells in a store.

    @property
    def surveyors(self) -> int:
        """Threads that share a stretch of indices in the first pass."""
        return max(self.planes, 8)


class Scatter(NamedTuple):
    values: Parameter
    indices: Parameter
    result: Parameter
    stretches: Parameter  # For each tile, two words that the first pass fills; or None.
    numbering: Numbering
    batch: tuple[Stride, ...]  # Of the values, the indices, the result and the first index.
    sources: tuple[Stride, ...]  # Of the values and the indices.
    cells: tuple[Stride, ...]  # Of the result.
    plane_count: Parameter
    source_count: Parameter
    cell_count: Parameter
    neighbours: Parameter  # Groups of planes whose blocks run together, as they share cache lines.
    tile: Parameter
    tiles: Parameter
    segments: Parameter  # Of a plane's indices, in the first pass.
    fill: Parameter
    units: tuple[Parameter, Parameter]  # One in a limb's fixed point, and its inverse.


def configure(operation: Indexed, outputs: Sequence[Layout | None], region: Region) -> Work:
    inputs, (result,) = buffers_of(operation, outputs)
    inputs = list(map(Buffer.crop, inputs, operation.input_regions(region)))
    planes, result = operation.planes.moved_to(region).whole_planes(), result.crop(region)
    reports = not operation.skips_invalid
    if operation.scatters:
        return _scatter(operation, planes, inputs[0], inputs[1], result)
    if operation.name == "convert_indices":
        spaces = operation.space, operation.target_space
        launch = conversion(planes, *spaces, inputs[0], result, reports=reports)
    else:
        dy, indices = inputs
        spec = LookupSpec("gather", indices.dtype, _bits(dy.dtype), False)
        place = dy.place(
            s for s, n in zip(dy.layout.strides, dy.layout.shape, strict=True) if n > 1
        )
        steps = dy.layout.strides
        launch = _lookup(
            spec, planes, operation.space, steps, place, [indices, result], reports, dy.reach
        )
    return Work([launch], REPORT_BYTES, REPORT_BYTES, True) if reports else Work([launch])


def check(operation: Indexed, region: Region) -> Work:
    """Only reads the indices, and reports a bad one."""
    indices = buffers_of(operation, ())[0][-1].crop(operation.input_regions(region)[-1])
    if not indices.layout.size:
        return Work([])
    keeps = operation.name == "convert_indices" and indices.dtype.is_signed
    spec = LookupSpec("check", indices.dtype, indices.dtype, keeps)
    planes = operation.planes.moved_to(region).whole_planes()
    launch = _lookup(spec, planes, operation.space, planes.steps("plane"), None, [indices], True, 0)
    return Work([launch], REPORT_BYTES, REPORT_BYTES, True)


def conversion(
    planes: Planes, source: str, target: str, indices: Buffer, result: Buffer, *, reports: bool
) -> GridLaunch:
    spec = LookupSpec("convert", indices.dtype, result.dtype, indices.dtype.is_signed)
    first, steps = planes.index_of_origin(target), planes.steps(target)
    return _lookup(
        spec, planes, source, steps, first, [indices, result], reports, planes.size(target)
    )


def _lookup(
    spec: LookupSpec,
    planes: Planes,
    space: str,
    steps: Sequence[int],
    base: Parameter,
    buffers: Sequence[Buffer],
    reports: bool,
    reach: int,
) -> GridLaunch:
    """Each index leads from `base`, by `steps` along every axis."""
    counters = [
        [0 if axis in planes.axes else step for axis, step in enumerate(each)]
        for each in (planes.steps(space), steps)
    ]
    own = _numbering(planes, space, steps, reports), base
    reach = max(reach, planes.size(space))
    return walk_launch("lookup", spec, own, buffers, counters=counters, most_lanes=4, reach=reach)


def _numbering(planes: Planes, space: str, steps: Sequence[int], reports: bool) -> Numbering:
    weights = planes.steps(space)
    axes = merged(planes.shape, [weights, steps], sorted(planes.axes, key=lambda a: -weights[a]))
    return Numbering(
        tuple(
            (length, Divisor(weight) if weight > 1 else Fixed(1), Fixed(1) if step == 1 else step)
            for length, (weight, step) in axes
        ),
        1 + sum((length - 1) * weight for length, (weight, _) in axes),
        planes.index_of_origin(space),
        Place(SCRATCH, 0, WIDEST) if reports else None,
    )


def _scatter(
    operation: Indexed, planes: Planes, values: Buffer, indices: Buffer, result: Buffer
) -> Work:
    if not values.layout.size:
        return Work([elementwise.fill(result, operation.fill_bits)])
    every = [buffer.layout.strides for buffer in (values, indices, result)]
    unpooled = [axis for axis in result.layout.order if axis not in planes.axes]
    batch = merged(result.layout.shape, [*every, planes.steps(operation.space)], unpooled)
    sources = merged(values.layout.shape, every[:2], planes.axes)
    cells = merged(planes.shape, every[2:], planes.axes)
    plane_count, source_count, cell_count = (
        math.prod(axis.length for axis in axes) for axes in (batch, sources, cells)
    )
    # A sum's largest term has so many bits, which leaves room for a whole plane of them.
    fraction_bits = 62 - source_count.bit_length()
    limbs = 0
    if operation.name == "max_pool_grad":
        limbs = 1 if fraction_bits >= values.dtype.mantissa_bits + 17 else 2
    spec = _scatter_spec(values.dtype, indices.dtype, limbs, batch[-1], cells, cell_count)
    tiles = pieces(cell_count, spec.capacity // spec.planes)
    groups = pieces(plane_count, spec.planes)
    neighbours = pieces(batch[-1].length, spec.planes) if spec.is_interleaved else 1

    reports = not operation.skips_invalid
    scratch = Scratch(REPORT_BYTES * reports)
    reads = tiles * (2 if limbs else 1)
    surveys = reads > _CACHED_READS and reads * indices.layout.size > _FEW_READS
    segments = pieces(source_count, SURVEYED * spec.surveyors // spec.planes)
    cell_moves = [axis.strides[0] for axis in cells[:-1]] + [spec.run * cells[-1].strides[0]]
    parameters = Scatter(
        values.place(axis.strides[0] for axis in (*batch, *sources)),
        indices.place(axis.strides[1] for axis in (*batch, *sources)),
        result.place([*(axis.strides[2] for axis in batch), *cell_moves]),
        scratch.take((groups, tiles, 2), I64).place(()) if surveys else None,
        _numbering(planes, operation.space, planes.steps("plane"), reports),
        strides_of(batch),
        strides_of(sources),
        strides_of(cells),
        plane_count,
        source_count,
        cell_count,
        Divisor(neighbours),
        Divisor(pieces(pieces(cell_count, tiles), spec.run) * spec.run),
        Divisor(tiles),
        Divisor(segments),
        Word(operation.fill_bits),
        (2.0 ** (fraction_bits - 1), 2.0 ** (1 - fraction_bits)),
    )
    reach = max(
        planes.size(operation.space),
        scratch.size,
        indices.layout.size,
        *(buffer.reach for buffer in (values, indices, result)),
    )

    def launch(generator: str, blocks: int) -> GridLaunch:
        return grid_launch(
            f"{GENERATORS}.{generator}", spec, parameters, blocks=blocks, reach=reach
        )

    rounded = pieces(groups, neighbours) * neighbours
    launches = [launch("survey", pieces(rounded * segments * spec.surveyors, THREADS))] * surveys
    return Work(
        [*launches, launch("scatter", rounded * tiles)], scratch.size, scratch.size, reports
    )


def _scatter_spec(
    values: DType, indices: DType, limbs: int, channels: Axis, cells: Sequence[Axis], count: int
) -> ScatterSpec:
    size, capacity = values.itemsize, (_TILE_BYTES // 4, 2048, 1024)[limbs]
    fitting = 1 << max(capacity // count, 1).bit_length() - 1
    is_interleaved = channels.length > 1 and abs(channels.strides[2]) < abs(cells[-1].strides[0])
    run = 1
    if is_interleaved:
        # Fewer planes make longer tiles, which look at fewer indices that are not theirs.
        planes = min(max(32 // size, 8, fitting), 32, power_above(channels.length))
    else:
        planes = min(fitting, THREADS // min(max(power_above(count // 8), 4), THREADS))
        if cells[-1].strides[0] == size:
            run = math.gcd(min(WIDEST // size, 8), cells[-1].length)
    dtype = values if limbs else _bits(values)
    return ScatterSpec(dtype, indices, limbs, capacity, planes, is_interleaved, run)


def _bits(dtype: DType) -> DType:
    return integer(dtype.bits, signed=False)
