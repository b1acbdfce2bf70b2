"""Sizes one stage of a pooling. Nothing that is chosen here changes the order of additions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise._codegen.cuda import patch_sizing, window_sizing
from lanewise._codegen.cuda.buffers import Buffer
from lanewise._codegen.cuda.patch_sizing import Access, Patches, PatchPlanner, Registers, SafeRange
from lanewise._codegen.cuda.window_sizing import Counting, Geometry, geometry
from lanewise._core.counting import ceil_div
from lanewise._core.geometry import Windows, unpooled
from lanewise._ops.pool.cuda.stages import COPIED_BYTES, Line, Stage, Teams, planes_in_block
from lanewise._ops.pool.reduction import AccumulatorSpec
from lanewise._runtime.grid import THREADS, WIDEST, Divisor, Fixed, GridLaunch, grid_launch
from lanewise._runtime.parameters import Parameter

_STATE_BYTES = 64  # For the lanes of one thread.


class Arrays(NamedTuple):
    """A stage's arrays, all with its axes. States take one array for each of their parts."""

    sources: Sequence[Buffer]
    results: Sequence[Buffer]
    addends: Sequence[Buffer]
    index_steps: Sequence[int]
    first_index: int
    index_limit: int


class StageSpec(NamedTuple):
    reduction: AccumulatorSpec
    reads_cells: bool  # Otherwise states.
    finishes: bool  # Otherwise it writes states.
    lanes: int  # Channels in a thread.
    is_ordered: bool  # Whether a window's cells are read in the order of their indices.


class PoolAxis(NamedTuple):
    counting: Counting | None  # Of the operation's own windows, if an average counts them.
    source_stride: Parameter
    index_step: Parameter
    strides: tuple[Parameter, ...]  # Of the results, and then of the addends.


class TeamAxis(NamedTuple):
    teams: Parameter
    windows: Geometry | None  # None if it is not pooled.
    loads: Parameter  # In a window.


class Copy(NamedTuple):
    """How a block copies its planes to shared memory."""

    vectors: Parameter  # For each thread.
    windows: Parameter  # In a plane.
    plane_bytes: Parameter


class TeamParameters(NamedTuple):
    axes: tuple[TeamAxis, ...]
    items: Parameter
    loads: Parameter  # In a window.
    size: Parameter
    width: Parameter
    unroll: Parameter
    by_lines: Parameter
    is_split: Parameter  # Whether the outermost axis counts blocks that share a window.
    copy: Copy | None


class StageParameters(NamedTuple):
    sources: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    addends: tuple[Parameter, ...]
    axes: tuple[PoolAxis, ...]
    sharing: Any  # How threads share the work: `Patches`, or `TeamParameters`.
    first_index: Parameter
    numbers: tuple[Parameter, ...]


class _Axis(NamedTuple):
    windows: Windows
    taps: int  # 0 if it is not pooled.
    counted: Windows | None
    strides: tuple[int, ...]  # Of the source, the index, the results and the addends.


def stage_launch(
    stage: Stage,
    reduction: AccumulatorSpec,
    numbers: Sequence[Parameter],
    arrays: Arrays,
    finishes: Sequence[Line] | None,
) -> GridLaunch:
    """Size one stage. The last one gets the operation's own lines as `finishes`."""
    sides, size = [*arrays.results, *arrays.addends], arrays.sources[0].dtype.itemsize
    axes = _axes(stage, arrays, finishes if reduction.divisor == "counted" else None)
    inner, teams = axes[-1], stage.teams
    is_dense = inner.strides[2:] == tuple(side.dtype.itemsize for side in sides)
    lanes = 1
    if not inner.taps and is_dense and inner.strides[:2] == (size, 0) and not inner.counted:
        most = min(WIDEST // size, _STATE_BYTES // reduction.state_bytes)
        most = most if reduction.is_cheap else 1
        lanes = math.gcd(1 << most.bit_length() - 1, inner.windows.total)
    sharing: Patches | TeamParameters
    full: list[SafeRange | None] = [None] * len(axes)
    if teams:
        sharing = _team_parameters(teams, axes, lanes, arrays.sources[0])
        threads, stored = sharing.items * teams.size, 1
    else:
        planner = _patch_planner(axes, lanes, reduction, arrays, is_dense)
        lanes = planner.lanes
        sharing, threads, stored = planner.parameters(), planner.items, planner.stored
        for number, axis in enumerate(axes):
            if axis.counted and axis.counted.is_sliding:
                bounds = window_sizing.full_windows(axis.counted)
                full[number] = planner.results_within(number, *bounds)

    def place(buffer: Buffer, column: int, vector: int) -> Parameter:
        outer = (axis.strides[column] for axis in axes[:-1])
        return buffer.place([*outer, lanes * vector * inner.strides[column]])

    sized = list(map(_sized, axes, full))
    if inner.strides[0] == size:
        sized[-1] = sized[-1]._replace(source_stride=Fixed(size))
    places = [place(side, column, stored) for column, side in enumerate(sides, 2)]
    parameters = StageParameters(
        tuple(place(source, 0, sharing.width) for source in arrays.sources),
        tuple(places[: len(arrays.results)]),
        tuple(places[len(arrays.results) :]),
        tuple(sized),
        sharing,
        arrays.first_index,
        tuple(numbers),
    )
    steps = [axis.strides[1] for axis in axes if axis.taps]
    is_ordered = steps == sorted(steps, reverse=True)
    positions = [window_sizing.reach(w) for axis in axes for w in (axis.windows, axis.counted) if w]
    if teams:  # Its last round counts on past the window's end.
        positions += (16 * (axis.windows.extent + axis.windows.dilation) for axis in axes)
    padded = sum(_cells_reached(axis) * abs(axis.strides[0]) for axis in axes)
    cells = math.prod(axis.taps or 1 for axis in axes)
    return grid_launch(
        f"{__package__}.{'pool_teams' if teams else 'pool_unrolled'}",
        StageSpec(reduction, stage.source < 0, finishes is not None, lanes, is_ordered),
        parameters,
        blocks=ceil_div(threads, THREADS),
        reach=max(padded, 8 * cells, arrays.index_limit, *positions, *(s.reach for s in sides)),
    )


def _axes(stage: Stage, arrays: Arrays, counted: Sequence[Line] | None) -> list[_Axis]:
    """The stage's axes, with unpooled ones dropped or merged."""
    axes: list[_Axis] = []
    is_split = bool(stage.teams and stage.teams.splits > 1)
    for number, line in enumerate(stage.lines):
        sides = (side.layout.strides[number] for side in (*arrays.results, *arrays.addends))
        strides = (arrays.sources[0].layout.strides[number], arrays.index_steps[number], *sides)
        original = counted[number] if counted else None
        axis = _Axis(
            line.part,
            (line.taps if stage.teams else line.full.size) if line.is_pooled else 0,
            original.part if original and original.is_pooled else None,
            strides,
        )
        if is_split and number == 0:
            assert stage.teams
            # Each of its blocks starts from the same cell, even if the axis is pooled.
            axes.append(_Axis(unpooled(stage.teams.splits), 0, None, (0, 0, *strides[2:])))
            if not axis.taps:
                continue
        if not (axis.taps or axis.counted):
            total = axis.windows.total
            if total == 1 and number < len(stage.lines) - 1:
                continue
            joins = len(axes) > is_split and not (axes[-1].taps or axes[-1].counted)
            if joins and axes[-1].strides == tuple(total * stride for stride in strides):
                axis = axis._replace(windows=unpooled(axes.pop().windows.total * total))
        axes.append(axis)
    return axes


def _patch_planner(
    axes: Sequence[_Axis], lanes: int, reduction: AccumulatorSpec, arrays: Arrays, stores_runs: bool
) -> PatchPlanner:
    *outer, inner = axes
    patterns = [
        patch_sizing.pooling_pattern(a.windows)
        if a.taps
        else patch_sizing.plain_pattern(a.windows.total)
        for a in axes
    ]
    if not inner.taps:
        patterns[-1] = patch_sizing.plain_pattern(inner.windows.total, lanes)
    size, widest = arrays.sources[0].dtype.itemsize, 0
    if inner.strides[0] == size and inner.windows.dilation == 1:
        moves = (axis.strides[0] // size for axis in outer)
        widest = math.gcd(WIDEST // size, inner.windows.length, *moves)
    stored = sum(result.dtype.itemsize for result in arrays.results)
    source, wide = Access(size * len(arrays.sources), widest), reduction.accumulator
    # Only 16-bit floats that are never widened stay two to a register.
    least = 2 if wide.is_float and wide.bits == 16 else 4
    registers = Registers(max(source.itemsize, least), max(reduction.state_bytes, 2))
    return PatchPlanner(patterns, source, Access(stored, stores_runs), registers)


def _sized(axis: _Axis, full: SafeRange | None) -> PoolAxis:
    source_stride, index_step, *strides = axis.strides
    return PoolAxis(
        axis.counted and window_sizing.counting(axis.counted, full),
        source_stride,
        Fixed(index_step) if index_step <= 1 else index_step,
        tuple(strides),
    )


def _cells_reached(axis: _Axis) -> int:
    """A bound on the cells whose offsets are computed, padding included, so that none wraps."""
    windows = axis.windows
    return windows.span(windows.total + 8) + abs(windows.start(0)) if axis.taps else windows.total


def _team_parameters(
    teams: Teams, axes: Sequence[_Axis], lanes: int, source: Buffer
) -> TeamParameters:
    counts = [axis.windows.total for axis in axes]
    loads = [axis.taps for axis in axes]
    counts[-1] //= lanes
    loads[-1] //= teams.width
    return TeamParameters(
        tuple(
            TeamAxis(Divisor(count), *((geometry(s.windows), Divisor(n)) if n else (None, None)))
            for s, count, n in zip(axes, counts, loads, strict=True)
        ),
        math.prod(counts),
        math.prod(filter(None, loads)),
        Fixed(teams.size),
        Fixed(teams.width),
        Fixed(teams.unroll),
        Fixed(teams.by_lines),
        Fixed(teams.splits > 1),
        _copy(teams, axes, source) if teams.copies_planes else None,
    )


def _copy(teams: Teams, axes: Sequence[_Axis], source: Buffer) -> Copy | None:
    """Size the copy. None if the planes are too far apart; they are then read in place."""
    batch, *plane = axes
    if batch.taps or not all(axis.taps for axis in plane) or min(s.strides[0] for s in axes) <= 0:
        return None
    windows = math.prod(axis.windows.total for axis in plane)
    size = (
        sum((axis.windows.length - 1) * axis.strides[0] for axis in plane) + source.dtype.itemsize
    )
    spanned = (planes_in_block(teams.size, windows) - 1) * batch.strides[0] + size + 2 * WIDEST
    if spanned > COPIED_BYTES:
        return None
    return Copy(Fixed(ceil_div(spanned, WIDEST * THREADS)), Divisor(windows), size)
