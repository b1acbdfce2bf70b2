"""Binds a pooling strategy to a request, or to a region of one.

After the strategy's kernel, a program may fill empty windows and renumber indices.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS, Axis
from lanewise._codegen.cpu.sizing import cpu_launch
from lanewise._codegen.cpu.tiling import ScratchPlan
from lanewise._core.dtypes import integer
from lanewise._core.geometry import unpooled
from lanewise._core.layout import Layout, Region, dense, shape_of, whole, within
from lanewise._core.lazy import imported
from lanewise._core.target import Target
from lanewise._dispatch import staging
from lanewise._dispatch.registry import Request
from lanewise._ops.pool.cpu.problem import Problem, arrange
from lanewise._ops.pool.cpu.strategies import Strategy
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.unpool.operation import renumbering
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import SCRATCH, Program, Slot, Step, sequence
from lanewise._runtime.recipe import Launch

_LEAST_MIRRORED_STRIDE = 128


class FillParameters(NamedTuple):
    bits: Parameter
    lengths: Parameter
    strides: Parameter


class _Part:
    """One region of a pooling's result, over all the input of the same planes."""

    def __init__(self, request: Request, region: Region, outputs: list[Layout]) -> None:
        self.pooling: Pooling = request.operation
        self.target, self.outputs = request.target, outputs
        self.region = self.pooling.restore_axes(region, slice(0, 1))
        sides = list(zip(self.pooling.windows, self.region, strict=True))
        self.reads = tuple(side if w.is_identity else slice(0, w.length) for w, side in sides)
        # Only ceil_mode="keep" leaves an empty window, and only as the last of its axis.
        self.totals = [side.stop - side.start - w.is_empty(side.stop - 1) for w, side in sides]
        # Kernels read forwards, so they take an axis that runs backwards from its other end.
        (source,) = self.pooling.inputs
        self.mirrored = [a for a, s in enumerate(source.strides) if s < 0 and source.shape[a] > 1]
        self.problem = self._arrange() if all(self.totals) else None

    def program(self, strategy: Strategy, results: list[Slot], taken: int = 0) -> Program:
        """Reads the call's whole input, and writes the region to `results`.

        The first `taken` bytes of scratch are the caller's.
        """
        pooling, steps = self.pooling, []
        if problem := self.problem:
            slots = self._origins(results)
            retries = [problem._replace(assume_no_nan=False)] if problem.assume_no_nan else []
            first, *exact = map(strategy.configure, (problem, *retries))
            steps.append(Step(first, slots, tuple(exact)))
            if strategy.then:
                (second, size), slots = strategy.then(problem), (*slots, Slot(SCRATCH, taken))
                steps, taken = [steps[0]._replace(slots=slots), Step(second, slots)], taken + size
        identities = (pooling.options.identity, -1)
        for output, slot, identity in zip(self.outputs, results, identities, strict=False):
            for axis, total in enumerate(self.totals):
                if total < shape_of(self.region)[axis]:
                    last = slot.plus(total * output.strides[axis])
                    fill = _fill(output, axis, identity, self.target)
                    steps.append(Step(fill, (last,)))
        if pooling.planes and pooling.index_space != "plane":
            strides = pooling.restore_axes(self.outputs[1].strides, 0)
            indices = Layout(shape_of(self.region), self.outputs[1].dtype, strides)
            planes = pooling.planes.whole_planes_at(self.reads)
            conversion = renumbering(indices, planes, pooling.index_space)
            sizing = imported("lanewise._ops.unpool.cpu.scatter_gather.sizing")
            convert = sizing.configure(conversion, indices, self.target)
            steps.append(Step(convert, (results[1], results[1])))
        return Program(tuple(steps), taken)

    def _origins(self, results: list[Slot]) -> tuple[Slot, ...]:
        (source,) = self.pooling.inputs
        start, result = Slot(0, source.offset_of(self.reads)), results[0]
        for axis in self.mirrored:
            strides = self.pooling.restore_axes(self.outputs[0].strides, 0)
            start = start.plus((shape_of(self.reads)[axis] - 1) * source.strides[axis])
            result = result.plus((self.totals[axis] - 1) * strides[axis])
        return start, result, *results[1:]

    def _arrange(self) -> Problem | None:
        pooling, (source,) = self.pooling, self.pooling.inputs
        source_steps = source.signed_steps
        result_steps = {output.signed_steps for output in self.outputs}
        if source_steps is None or len(result_steps) > 1 or (steps := result_steps.pop()) is None:
            return None
        if pooling.planes and (self.mirrored or min(steps, default=0) < 0):
            return None  # Of equal cells, the first must win.
        windows = (
            unpooled(total) if w.is_identity else w.select(side.start, side.start + total)
            for w, side, total in zip(pooling.windows, self.region, self.totals, strict=True)
        )
        planes = pooling.planes and pooling.planes.moved_to(self.reads)
        index_steps = planes.steps("plane") if planes else (0,) * len(source.shape)
        axes = list(map(Axis, windows, source_steps, pooling.restore_axes(steps, 0), index_steps))
        for axis in self.mirrored:
            along, source_step, result_step, _ = axes[axis]
            # Small planes are better copied, since `pool_planes` needs their results in order.
            is_short = axis in pooling.axes and -source.strides[axis] < _LEAST_MIRRORED_STRIDE
            if is_short or not along.is_sliding:
                return None
            axes[axis] = Axis(along.mirrored(), -source_step, -result_step)
        problem = arrange(pooling.options, [axes[axis] for axis in source.order], self.target)
        return problem and problem._replace(
            first_index=planes.index_of_origin("plane") if planes else 0
        )


# Each strategy in turn is asked about the same request.
_latest: tuple[Request | None, _Part | None] = None, None


def bind(strategy: Strategy, request: Request) -> Program | None:
    global _latest
    outputs = [layout for layout in request.outputs if layout]
    asked, part = _latest
    if not part or asked is not request:
        part = _Part(request, whole(request.operation.shape), outputs)
        _latest = request, part
    if request.region is not None:
        return _bind_region(strategy, request, part, request.region)
    problem = part.problem
    if not all(part.totals):
        # Nothing is pooled, but filling and renumbering must reach the outputs.
        if any(layout.is_swapped for layout in outputs):
            return None
    elif not (problem and strategy.fits(problem) and (request.force or strategy.suits(problem))):
        return None
    return part.program(strategy, [Slot(1 + number) for number in range(len(outputs))])


def _bind_region(
    strategy: Strategy, request: Request, everything: _Part, region: Region
) -> Program:
    """The bits are those of one run only if the same strategy sees the same axes.

    Where a region is too thin for that, a wider one is computed in scratch memory.
    """
    pooling = everything.pooling

    def is_alike(part: _Part) -> bool:
        ours, theirs = part.problem, everything.problem
        if not (ours and theirs):
            return not all(part.totals)
        channels = {min(problem.channels, FEW_CHANNELS + 1) for problem in (ours, theirs)}
        return len(channels) == 1 and len(ours.pooled) == len(theirs.pooled) and strategy.fits(ours)

    outputs = [y.crop(region) for y in everything.outputs]
    results = [Slot(1 + number, y.offset_of(region)) for number, y in enumerate(outputs)]
    if is_alike(part := _Part(request, region, outputs)):
        return part.program(strategy, results)
    for wider in _widenings(pooling, region):
        layouts = [dense(shape_of(wider), y.dtype, y.order) for y in pooling.outputs]
        if is_alike(part := _Part(request, wider, layouts)):
            break
    scratch, kept = ScratchPlan(), within(region, wider)
    staged = list(map(scratch.reserve, layouts))
    copies = (
        staging.copy(wide.crop(kept), at.plus(wide.offset_of(kept)), output, to, request.target)
        for wide, at, output, to in zip(layouts, staged, outputs, results, strict=True)
    )
    return sequence([part.program(strategy, staged, scratch.size), *copies])


def _widenings(pooling: Pooling, region: Region) -> Iterator[Region]:
    """Ever wider regions: innermost axis first, each to a few vectors and then to its length."""
    sides = list(region)
    yield region
    for least in (128, max(pooling.shape, default=0)):
        for axis in reversed(pooling.order):
            length = pooling.shape[axis]
            start = max(min(sides[axis].start, length - least), 0)
            sides[axis] = slice(start, min(max(sides[axis].stop, start + least), length))
            yield tuple(sides)


def _fill(result: Layout, axis: int, value: float, target: Target) -> Launch:
    """Fills one entry of an axis, at any strides. Each task is a line of the innermost axis."""
    others = [a for a in result.order if a != axis and result.shape[a] > 1]
    lengths = [1, 1, *(result.shape[a] for a in others)][-max(len(others), 2) :]
    strides = [0, 0, *(result.strides[a] for a in others)][-len(lengths) :]
    word = integer(result.dtype.bits, signed=True)
    parameters = FillParameters(result.dtype.bits_of(value), lengths, strides)
    tasks, work = math.prod(lengths[:-1]), 8 * math.prod(lengths)
    return cpu_launch(f"{__package__}.empty_windows", word, parameters, target, tasks, work)
