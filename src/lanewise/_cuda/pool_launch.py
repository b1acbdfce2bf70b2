"""Sizes one stage of a pooling. Nothing that is chosen here changes the order of additions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.geometry import Windows, unpooled
from lanewise._core.reduction import Reduction
from lanewise._cuda import geometry
from lanewise._cuda.buffers import BUSY_THREADS, GENERATORS, Buffer
from lanewise._cuda.geometry import Geometry
from lanewise._cuda.stages import Line, Stage, Teams
from lanewise._runtime.grid import (
    THREADS,
    WIDEST,
    Divisor,
    Fixed,
    GridLaunch,
    Parameter,
    grid_launch,
)

_LOADED_WORDS = 64  # What a thread may hold of its input, to share it among several windows.
_STATE_BYTES = 64  # For the lanes of one thread.


class Arrays(NamedTuple):
    """All have the stage's axes. States take one array for each of their parts."""

    sources: Sequence[Buffer]
    results: Sequence[Buffer]
    addends: Sequence[Buffer]
    index_steps: Sequence[int]
    first_index: int
    index_limit: int


class Spec(NamedTuple):
    reduction: Reduction
    reads_cells: bool  # Otherwise states.
    finishes: bool  # Otherwise it writes states.
    lanes: int  # Channels in a thread.
    width: int  # Neighbouring cells of the innermost axis in a load.
    stores_runs: bool  # Whether a thread's windows along that axis are one store.
    is_ordered: bool  # Whether a window's cells are read in the order of their indices.
    team: int = 1
    unroll: int = 1
    is_split: bool = False  # Whether the outermost axis counts blocks that share a window.


class PoolAxis(NamedTuple):
    threads: Parameter
    run: Parameter  # Windows, or channels, in a thread.
    total: Parameter  # If the last thread has fewer.
    windows: Geometry | None  # None if it is not pooled.
    taps: Parameter
    phase: Parameter  # Where in a load the first window starts.
    guards: Parameter  # 1 if a tap can lie before the input, plus 2 if one can lie after it.
    counted: Geometry | None  # The operation's own windows, if an average counts them.
    source_stride: Parameter
    index_step: Parameter
    strides: tuple[Parameter, ...]  # Of the results, and then of the addends.


class Parameters(NamedTuple):
    sources: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    addends: tuple[Parameter, ...]
    axes: tuple[PoolAxis, ...]
    items: Parameter
    loads: Parameter  # In a window that is not unrolled.
    first_index: Parameter
    numbers: tuple[Parameter, ...]


class _Axis(NamedTuple):
    windows: Windows
    taps: int  # 0 if it is not pooled.
    counted: Windows | None
    strides: tuple[int, ...]  # Of the source, the index, the results and the addends.


def stage_launch(
    stage: Stage,
    reduction: Reduction,
    numbers: Sequence[float],
    arrays: Arrays,
    finishes: Sequence[Line] | None,
) -> GridLaunch:
    """The last stage is given the operation's own lines, as `finishes`."""
    sides, size = [*arrays.results, *arrays.addends], arrays.sources[0].dtype.itemsize
    axes = _axes(stage, arrays, finishes if reduction.divisor == "counted" else None)
    inner, teams = axes[-1], stage.teams
    is_dense = inner.strides[2:] == tuple(side.dtype.itemsize for side in sides)
    lanes, width, runs = 1, teams.width if teams else 1, [1] * len(axes)
    if not inner.taps and is_dense and inner.strides[:2] == (size, 0) and not inner.counted:
        most = (
            min(WIDEST // size, _STATE_BYTES // reduction.state_bytes) if reduction.is_light else 1
        )
        lanes = runs[-1] = math.gcd(1 << most.bit_length() - 1, inner.windows.total)
    if not teams:
        width = _choose_runs(axes, runs, lanes, size, len(arrays.sources))
    stores_runs = is_dense and lanes == 1 and inner.windows.total % runs[-1] == 0
    steps = [axis.strides[1] for axis in axes if axis.taps]
    spec = Spec(
        reduction,
        stage.source < 0,
        finishes is not None,
        lanes,
        width,
        stores_runs,
        steps == sorted(steps, reverse=True),
    )
    if teams:
        spec = spec._replace(team=teams.size, unroll=teams.unroll, is_split=teams.splits > 1)

    def place(buffer: Buffer, column: int, vector: int) -> Parameter:
        outer = (axis.strides[column] for axis in axes[:-1])
        return buffer.place([*outer, vector * inner.strides[column]])

    sized = [_sized(axis, run, teams, 1) for axis, run in zip(axes[:-1], runs, strict=False)]
    sized.append(_sized(inner, runs[-1], teams, width))
    if inner.strides[0] == size:
        sized[-1] = sized[-1]._replace(source_stride=Fixed(size))
    stored = runs[-1] if stores_runs else lanes
    places = [place(side, column, stored) for column, side in enumerate(sides, 2)]
    items = math.prod(axis.threads for axis in sized)
    loads = math.prod(axis.taps or 1 for axis in axes) // width
    parameters = Parameters(
        tuple(place(source, 0, lanes * width) for source in arrays.sources),
        tuple(places[: len(arrays.results)]),
        tuple(places[len(arrays.results) :]),
        tuple(sized),
        items,
        loads,
        arrays.first_index,
        tuple(numbers),
    )
    positions = [geometry.reach(w) for axis in axes for w in (axis.windows, axis.counted) if w]
    padded = sum(_cells_reached(axis) * abs(axis.strides[0]) for axis in axes)
    return grid_launch(
        f"{GENERATORS}.{'pool_teams' if teams else 'pool_unrolled'}",
        spec,
        parameters,
        blocks=pieces(items * spec.team, THREADS),
        reach=max(padded, 2 * loads, arrays.index_limit, *positions, *(s.reach for s in sides)),
    )


def _axes(stage: Stage, arrays: Arrays, counted: Sequence[Line] | None) -> list[_Axis]:
    """Drops and joins those that are not pooled."""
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


def _choose_runs(axes: Sequence[_Axis], runs: list[int], lanes: int, size: int, parts: int) -> int:
    """Gives a thread several windows, which share loads. Returns the cells in a load."""
    inner, width = axes[-1].windows, 1

    def cells() -> int:
        pairs = zip(axes, runs, strict=True)
        return math.prod(min(a.windows.span(n), a.taps * n) for a, n in pairs if a.taps)

    def fits() -> bool:
        return cells() * parts * pieces(lanes * size, 4) <= _LOADED_WORDS

    if axes[-1].taps and axes[-1].strides[0] == size and inner.dilation == 1 and inner.step <= 8:
        moves = (axis.strides[0] // size for axis in axes[:-1])
        width = math.gcd(WIDEST // size, inner.length, *moves)
        runs[-1] = width // math.gcd(width, inner.step)
        while runs[-1] > 1 and (runs[-1] > 8 or not fits()):
            width //= 2
            runs[-1] = width // math.gcd(width, inner.step)

    threads = math.prod(axis.windows.total for axis in axes) // math.prod(runs)
    for number in reversed(range(len(axes) - 1)):
        windows = axes[number].windows
        while axes[number].taps and runs[number] < 4 and threads >= BUSY_THREADS // 2:
            is_short = cells() * lanes * size < 32
            if not (is_short or (windows.extent > windows.step and windows.dilation == 1)):
                break
            runs[number] *= 2
            if not fits() or math.prod(runs) > 32 or 2 * runs[number] > windows.total:
                runs[number] //= 2
                break
            threads //= 2
    return width


def _sized(axis: _Axis, run: int, teams: Teams | None, width: int) -> PoolAxis:
    windows, threads = axis.windows, pieces(axis.windows.total, run)
    source_stride, index_step, *strides = axis.strides
    shape = geometry.geometry(windows) if axis.taps else None
    if shape and not teams:
        shape = shape._replace(step=Fixed(windows.step), dilation=Fixed(windows.dilation))
    overhangs = windows.stop(threads * run - 1) > windows.length
    return PoolAxis(
        Divisor(threads),
        Fixed(run),
        windows.total if windows.total % run else None,
        shape,
        Divisor(axis.taps // width) if teams and axis.taps else Fixed(axis.taps),
        Fixed(windows.offset % width),
        Fixed(0 if teams else (windows.offset < 0) + 2 * overhangs),
        axis.counted and geometry.geometry(axis.counted),
        source_stride,
        Fixed(index_step) if index_step <= 1 else index_step,
        tuple(strides),
    )


def _cells_reached(axis: _Axis) -> int:
    """Offsets are computed for padding too, and must not wrap."""
    windows = axis.windows
    return windows.span(windows.total + 8) + abs(windows.start(0)) if axis.taps else windows.total
