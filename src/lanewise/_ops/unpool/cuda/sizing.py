"""Sizes the kernels that read indices.

A block builds one tile of a few planes in shared memory, with integer atomics, whose outcome does
not depend on their order. It then stores the tile, so the result is written once and never read.
Where a plane has many tiles, a first pass finds which range of the indices each must look at.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from lanewise._codegen.cuda import walk_sizing
from lanewise._codegen.cuda.buffers import (
    Axis,
    Buffer,
    Scratch,
    buffers_of,
    merged,
    next_power_of_two,
)
from lanewise._codegen.cuda.walk_sizing import Stride, strides_of, walk_launch
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import I64, DType, integer
from lanewise._core.layout import Layout, Region
from lanewise._core.planes import Planes
from lanewise._ops.unpool.operation import BadIndex, Indexed
from lanewise._runtime.grid import (
    REPORT_BYTES,
    THREADS,
    WIDEST,
    Divisor,
    Fixed,
    GridLaunch,
    Place,
    Word,
    grid_launch,
    grid_program,
)
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import SCRATCH, Program

SURVEYED = 8  # Indices for each thread of the first pass.
_TILE_BYTES = 24 << 10  # Small enough that shared memory does not limit occupancy.
_CACHED_READS = 4  # This many reads of an index from L2 cost less than a first pass.
_FEW_READS = 1 << 21  # Rereading this many indices costs less than another launch.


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
        """Threads that share a range of indices in the first pass."""
        return max(self.planes, 8)


class ScatterParameters(NamedTuple):
    values: Parameter
    indices: Parameter
    result: Parameter
    ranges: Parameter  # For each tile, two words that the first pass fills; or None.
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


def configure(operation: Indexed, outputs: Sequence[Layout | None], region: Region) -> Program:
    check = None if operation.skips_invalid else _check(operation, region)
    return _configure(operation, outputs, region)._replace(check=check)


def _configure(operation: Indexed, outputs: Sequence[Layout | None], region: Region) -> Program:
    inputs, (result,) = buffers_of(operation, outputs)
    inputs = list(map(Buffer.crop, inputs, operation.input_regions(region)))
    planes, result = operation.planes.whole_planes_at(region), result.crop(region)
    reports = not operation.skips_invalid
    if operation.scatters:
        return _scatter(operation, planes, inputs[0], inputs[1], result)
    if operation.name == "convert_indices":
        spaces = operation.space, operation.target_space
        launch = conversion(planes, *spaces, inputs[0], result, reports=reports)
    else:
        dy, indices = inputs
        spec = LookupSpec("gather", indices.dtype, _bits(dy.dtype), False)
        steps = dy.layout.strides
        place = dy.place(s for s, n in zip(steps, dy.layout.shape, strict=True) if n > 1)
        launch = _lookup(
            spec, planes, operation.space, steps, place, [indices, result], reports, dy.reach
        )
    if reports:
        return grid_program([launch], REPORT_BYTES, REPORT_BYTES, BadIndex(operation))
    return grid_program([launch])


def _check(operation: Indexed, region: Region) -> Program:
    """Only reads the indices, and reports a bad one."""
    indices = buffers_of(operation, ())[0][-1].crop(operation.input_regions(region)[-1])
    if not indices.layout.size:
        return Program()
    keeps = operation.name == "convert_indices" and indices.dtype.is_signed
    spec = LookupSpec("check", indices.dtype, indices.dtype, keeps)
    planes = operation.planes.whole_planes_at(region)
    launch = _lookup(spec, planes, operation.space, planes.steps("plane"), None, [indices], True, 0)
    return grid_program([launch], REPORT_BYTES, REPORT_BYTES, BadIndex(operation))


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
    """Size a walk in which each index selects an offset from `base`, by `steps` on each axis."""
    counters = [
        [0 if axis in planes.axes else step for axis, step in enumerate(each)]
        for each in (planes.steps(space), steps)
    ]
    own = _numbering(planes, space, steps, reports), base
    reach = max(reach, planes.size(space))
    generator = f"{__package__}.lookup"
    return walk_launch(generator, spec, own, buffers, counters=counters, most_lanes=4, reach=reach)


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
) -> Program:
    if not values.layout.size:
        return grid_program([walk_sizing.fill(result, operation.fill_bits)])
    every = [buffer.layout.strides for buffer in (values, indices, result)]
    unpooled = [axis for axis in result.layout.order if axis not in planes.axes]
    batch = merged(result.layout.shape, [*every, planes.steps(operation.space)], unpooled)
    sources = merged(values.layout.shape, every[:2], planes.axes)
    cells = merged(planes.shape, every[2:], planes.axes)
    plane_count, source_count, cell_count = (
        math.prod(axis.length for axis in axes) for axes in (batch, sources, cells)
    )
    # Give the largest term this many bits, which leaves room to add a whole plane of them.
    fraction_bits = 62 - source_count.bit_length()
    limbs = 0
    if operation.name == "max_pool_grad":
        limbs = 1 if fraction_bits >= values.dtype.mantissa_bits + 17 else 2
    spec = _scatter_spec(values.dtype, indices.dtype, limbs, batch[-1], cells, cell_count)
    tiles = ceil_div(cell_count, spec.capacity // spec.planes)
    groups = ceil_div(plane_count, spec.planes)
    neighbours = ceil_div(batch[-1].length, spec.planes) if spec.is_interleaved else 1

    reports = not operation.skips_invalid
    scratch = Scratch(REPORT_BYTES * reports)
    reads = tiles * (2 if limbs else 1)
    surveys = reads > _CACHED_READS and reads * indices.layout.size > _FEW_READS
    segments = ceil_div(source_count, SURVEYED * spec.surveyors // spec.planes)
    cell_moves = [axis.strides[0] for axis in cells[:-1]] + [spec.run * cells[-1].strides[0]]
    parameters = ScatterParameters(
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
        Divisor(ceil_div(ceil_div(cell_count, tiles), spec.run) * spec.run),
        Divisor(tiles),
        Divisor(segments),
        Word(operation.fill_bits),
        (2.0 ** (fraction_bits - 1), 2.0 ** (1 - fraction_bits)),
    )
    reaches = [buffer.reach for buffer in (values, indices, result)]
    reach = max(planes.size(operation.space), scratch.size, indices.layout.size, *reaches)

    def launch(generator: str, blocks: int) -> GridLaunch:
        return grid_launch(
            f"{__package__}.{generator}", spec, parameters, blocks=blocks, reach=reach
        )

    rounded = ceil_div(groups, neighbours) * neighbours
    launches = [launch("survey", ceil_div(rounded * segments * spec.surveyors, THREADS))] * surveys
    launches.append(launch("scatter", rounded * tiles))
    return grid_program(
        launches, scratch.size, scratch.size, BadIndex(operation) if reports else None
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
        planes = min(max(32 // size, 8, fitting), 32, next_power_of_two(channels.length))
    else:
        planes = min(fitting, THREADS // min(max(next_power_of_two(count // 8), 4), THREADS))
        if cells[-1].strides[0] == size:
            run = math.gcd(min(WIDEST // size, 8), cells[-1].length)
    dtype = values if limbs else _bits(values)
    return ScatterSpec(dtype, indices, limbs, capacity, planes, is_interleaved, run)


def _bits(dtype: DType) -> DType:
    return integer(dtype.bits, signed=False)
