"""Turns a pooling into launches: its stages, and then what empty windows and indices need."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise._codegen.cuda import walk_sizing
from lanewise._codegen.cuda.buffers import Buffer, Scratch, buffers_of
from lanewise._core.geometry import sliding, unpooled
from lanewise._core.layout import Layout, Region, shape_of, whole
from lanewise._ops.pool.cuda.stage_sizing import Arrays, stage_launch
from lanewise._ops.pool.cuda.stages import Line, Stage, Traits, plan_stages
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.pool.reduction import AccumulatorSpec, GapParameters, Workload, choose_reduction
from lanewise._ops.unpool.cuda import sizing as indexed
from lanewise._runtime.grid import GridLaunch, Word, grid_program
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Program

_UNIT = Line(unpooled(1), unpooled(1))


class Problem:
    """The whole operation's axes in memory order, with whole planes as one axis."""

    def __init__(self, pooling: Pooling) -> None:
        (source,), options = pooling.inputs, pooling.options
        self.pooling, self.axes = pooling, list[int]()
        planes = pooling.planes
        self.index_steps = planes.steps("plane") if planes else [0] * len(source.shape)
        self.windows = list(pooling.windows)
        for axis in source.order:
            windows = self.windows[axis]
            if windows.is_identity and windows.total == 1:
                continue
            if self.axes and self._joins(self.axes[-1], axis):
                both = self.windows[self.axes.pop()].length * windows.length
                self.windows[axis] = sliding(both, both, both)
            self.axes.append(axis)
        self.axes = self.axes or [0]
        is_dense = source.strides[self.axes[-1]] == source.dtype.itemsize
        reduction = choose_reduction(options, Workload(1, 1, 1, False), assume_no_nan=False)
        costs = reduction.is_cheap, bool(reduction.missing)
        self.traits = Traits(source.dtype.itemsize, is_dense, options.is_adaptive, *costs)

    def lines(self, region: Region) -> list[Line]:
        """The axes for a region, which is given in the input's axes and has no empty window."""
        lines = [_UNIT]
        for axis in self.axes:
            full, side = self.windows[axis], region[axis]
            lines.append(Line(full, full.restrict(side.start, side.stop)))
        return lines

    @property
    def is_unrolled(self) -> bool:
        """Whether the first stage unrolls its windows."""
        if not all(w.length for w in self.windows):
            return False
        lines = [_UNIT, *(Line(self.windows[axis], self.windows[axis]) for axis in self.axes)]
        return plan_stages(lines, self.traits)[0].teams is None

    def reduction(self, stages: Sequence[Stage]) -> tuple[AccumulatorSpec, list[Parameter]]:
        """Choose the accumulator, and the numbers that its reducer takes at run time."""
        options, windows = self.pooling.options, self.pooling.windows
        is_alike = all(w.counts_alike for w in windows)
        count = math.prod(w.size for w in windows) if is_alike else None
        bakes = len(stages) == 1 and stages[0].teams is None
        cells = math.prod(w.size if bakes else min(w.size, w.length) for w in windows)
        load = Workload(cells, sum(stage.depth for stage in stages), count, bakes)
        reduction = choose_reduction(options, load, assume_no_nan=False)
        gaps = reduction.missing and GapParameters(*map(Word, GapParameters.of(options)))
        return reduction, [*options.run_time_numbers(count), gaps]

    def _joins(self, outer: int, inner: int) -> bool:
        first, second = self.windows[outer], self.windows[inner]
        if not all(w.is_whole and w.counts_alike for w in (first, second)):
            return False
        every = self.pooling.inputs[0].strides, self.index_steps
        return all(steps[outer] == second.length * steps[inner] for steps in every)


def configure(pooling: Pooling, outputs: Sequence[Layout | None], region: Region) -> Program:
    (source,), results = buffers_of(pooling, outputs)
    region = pooling.restore_axes(region, slice(0, 1))
    results = [
        y.seen_as(*map(pooling.restore_axes, y.layout[:3:2], (1, 0))).crop(region) for y in results
    ]
    # Only ceil_mode="keep" leaves an empty window, and only as the last of its axis.
    pairs = zip(pooling.windows, region, strict=True)
    pooled = tuple(slice(side.start, side.stop - w.is_empty(side.stop - 1)) for w, side in pairs)
    totals, scratch, launches = shape_of(pooled), Scratch(), []
    if all(totals):
        held = [result.crop(whole(totals)) for result in results]
        launches = _pool(Problem(pooling), pooled, source, held, scratch)
    for axis, total in enumerate(totals):
        slab = list(whole(shape_of(region)))
        slab[axis] = slice(total, slab[axis].stop)
        for result, value in zip(results, (pooling.options.identity, -1), strict=False):
            if (empty := result.crop(tuple(slab))).layout.size:
                launches.append(walk_sizing.fill(empty, result.dtype.bits_of(value)))
    if pooling.planes and pooling.index_space != "plane":
        planes, indices = pooling.planes.whole_planes_at(region), results[1]
        spaces = "plane", pooling.index_space
        launches.append(indexed.conversion(planes, *spaces, indices, indices, reports=False))
    return grid_program(launches, scratch.size)


def _pool(
    problem: Problem, region: Region, source: Buffer, results: Sequence[Buffer], scratch: Scratch
) -> list[GridLaunch]:
    pooling, lines = problem.pooling, problem.lines(region)
    stages = plan_stages(lines, problem.traits)
    reduction, numbers = problem.reduction(stages)
    reads = tuple(w.cells(s.start, s.stop) for w, s in zip(pooling.windows, region, strict=True))

    def arranged(buffer: Buffer, lengths: Sequence[int]) -> Buffer:
        return buffer.seen_as(lengths, [0, *(buffer.layout.strides[a] for a in problem.axes)])

    states = {-1: [arranged(source.crop(reads), [line.part.length for line in lines])]}
    index_steps = [0, *(problem.index_steps[axis] for axis in problem.axes)]
    planes, launches = pooling.planes and pooling.planes.moved_to(reads), []
    for number, stage in enumerate(stages):
        totals = [line.part.total for line in stage.lines]
        totals[0] = stage.teams.splits if stage.teams else 1
        is_last, is_first = number == len(stages) - 1, stage.source < 0
        states[number] = (
            [arranged(result, totals) for result in results]
            if is_last
            else [scratch.take(totals, reduction.accumulator) for _ in range(reduction.parts)]
        )
        arrays = Arrays(
            states[stage.source],
            states[number],
            [] if stage.addend is None else states[stage.addend],
            index_steps if is_first else [0] * len(lines),
            planes.index_of_origin("plane") if planes else 0,
            planes.size("plane") if planes else 0,
        )
        launches.append(stage_launch(stage, reduction, numbers, arrays, lines if is_last else None))
    return launches
