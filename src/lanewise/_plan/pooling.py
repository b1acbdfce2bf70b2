"""Enters the CPU's pooling strategies in the registry."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from lanewise._core.arrays import Array, allocate, crop
from lanewise._core.dtypes import BOOL, NUMBERS
from lanewise._core.geometry import unpooled
from lanewise._core.layout import Layout, Region, dense, shape_of, whole, within
from lanewise._core.pooling import Pooling
from lanewise._core.target import Target
from lanewise._cpu.pooling import empty_windows
from lanewise._cpu.pooling.problem import FEW_CHANNELS, Axis, Problem, arrange
from lanewise._cpu.pooling.strategies import STRATEGIES, Strategy
from lanewise._plan import indexed, registry
from lanewise._plan.registry import Binding, Kernel, Request, Runner, do_nothing
from lanewise._plan.slabs import copy_into, slabs
from lanewise._runtime import launcher
from lanewise._runtime.steps import Step, steps_of, until_one_succeeds, with_steps

_ORDERED = ("max_pool", "min_pool", "adaptive_max_pool", "global_max_pool")
_SUMMED = ("avg_pool", "sum_pool", "lp_pool", "adaptive_avg_pool", "global_avg_pool")


class _Part:
    """One region of a pooling's result, over all the input of the same planes."""

    def __init__(self, request: Request, region: Region, outputs: list[Layout]) -> None:
        assert isinstance(request.operation, Pooling)
        self.pooling = pooling = request.operation
        self.region, self.outputs = pooling.restore_axes(region, slice(0, 1)), outputs
        sides = list(zip(pooling.windows, self.region, strict=True))
        self.reads = tuple(side if w.is_identity else slice(0, w.length) for w, side in sides)
        # Only ceil_mode="keep" leaves an empty window, and only as the last of its axis.
        self.totals = [side.stop - side.start - w.is_empty(side.stop - 1) for w, side in sides]
        self.problem = self._arrange(request) if all(self.totals) else None

    def load(self, strategy: Strategy, request: Request, alone: bool) -> Runner:
        """Its runner takes the input's `reads`, and the outputs' `region`."""
        runs: list[Runner] = []
        if problem := self.problem:
            runs.append(_load_screened(strategy, problem, alone))
        if tuple(self.totals) != shape_of(self.region):
            runs.append(self._load_filling(request.target))
        pooling = self.pooling
        if pooling.planes and pooling.index_space != "plane":
            strides = pooling.restore_axes(self.outputs[1].strides, 0)
            indices = Layout(shape_of(self.region), self.outputs[1].dtype, strides)
            planes = pooling.planes.moved_to(self.reads).whole_planes()
            convert = indexed.load_conversion(
                indices, planes, pooling.index_space, request.target, alone
            )
            runs.append(
                with_steps(
                    lambda x, y, indices: convert(indices, indices),
                    lambda arrays: steps_of(convert, arrays[-1:] * 2),
                )
            )
        return functools.reduce(_then, runs) if runs else do_nothing

    def _arrange(self, request: Request) -> Problem | None:
        pooling, (source,) = self.pooling, self.pooling.inputs
        result_steps = {output.steps for output in self.outputs}
        if source.steps is None or len(result_steps) > 1 or (steps := result_steps.pop()) is None:
            return None
        windows = (
            unpooled(total) if w.is_identity else w.select(side.start, side.start + total)
            for w, side, total in zip(pooling.windows, self.region, self.totals, strict=True)
        )
        planes = pooling.planes and pooling.planes.moved_to(self.reads)
        index_steps = planes.steps("plane") if planes else (0,) * len(source.shape)
        axes = list(map(Axis, windows, source.steps, pooling.restore_axes(steps, 0), index_steps))
        problem = arrange(pooling.statistic, [axes[axis] for axis in source.order], request.target)
        return problem and problem._replace(
            first_index=planes.index_of_origin("plane") if planes else 0
        )

    def _load_filling(self, target: Target) -> Runner:
        """NumPy can fill any strides with no compiling; only native callers need a kernel."""
        identities = (self.pooling.statistic.identity, -1)
        ends = [
            (number, axis)
            for number, output in enumerate(self.outputs)
            for axis, total in enumerate(self.totals)
            if total < output.shape[axis]
        ]

        def fill(x: Array, *outputs: Array) -> None:
            for number, axis in ends:
                for (slab,) in slabs(outputs[number][(slice(None),) * axis + (slice(-1, None),)]):
                    slab[...] = identities[number]

        def steps(arrays: tuple[int, ...]) -> Iterator[Step]:
            for number, axis in ends:
                launch = empty_windows.configure(
                    self.outputs[number], axis, identities[number], target
                )
                yield from steps_of(launcher.prepare(launch), [arrays[1 + number]])

        return with_steps(fill, steps)


def bind(strategy: Strategy, request: Request) -> Binding | None:
    outputs = [layout for layout in request.outputs if layout]
    part = _Part(request, whole(request.operation.shape), outputs)
    problem = part.problem
    if not all(part.totals):
        # Nothing is pooled. Converting the indices must reach them, though.
        if any(layout.is_swapped for layout in outputs):
            return None
    elif not (problem and strategy.fits(problem) and (request.insists or strategy.suits(problem))):
        return None
    return Binding(
        (strategy.configure(problem).recipe,) if problem else (),
        lambda: part.load(strategy, request, request.alone),
        functools.partial(_load_region, strategy, request, part),
    )


def _load_region(strategy: Strategy, request: Request, everything: _Part, region: Region) -> Runner:
    """The bits are those of one run only if the same strategy sees the same axes.

    Where a region is too thin for that, a wider one is computed aside.
    """
    pooling = everything.pooling

    def is_alike(part: _Part) -> bool:
        ours, theirs = part.problem, everything.problem
        if not (ours and theirs):
            return not all(part.totals)
        channels = {min(problem.channels, FEW_CHANNELS + 1) for problem in (ours, theirs)}
        return len(channels) == 1 and len(ours.pooled) == len(theirs.pooled) and strategy.fits(ours)

    part = _Part(request, region, [layout.crop(region) for layout in everything.outputs])
    if is_alike(part):
        run = part.load(strategy, request, alone=True)
        return lambda x, *outputs: run(crop(x, part.reads), *(crop(y, region) for y in outputs))

    for wider in _widenings(pooling, region):
        part = _Part(
            request, wider, [dense(shape_of(wider), y.dtype, y.order) for y in pooling.outputs]
        )
        if is_alike(part):
            break
    run_wider = part.load(strategy, request, alone=True)

    def run_aside(x: Array, *outputs: Array) -> None:
        results = [allocate(layout) for layout in part.outputs]
        run_wider(crop(x, part.reads), *results)
        for output, result in zip(outputs, results, strict=True):
            copy_into(crop(output, region), crop(result, within(region, wider)))

    return run_aside


def _widenings(pooling: Pooling, region: Region) -> Iterator[Region]:
    """Innermost axis first, each to a few vectors and then to its whole length."""
    sides = list(region)
    yield region
    for least in (128, max(pooling.shape, default=0)):
        for axis in reversed(pooling.order):
            length = pooling.shape[axis]
            start = max(min(sides[axis].start, length - least), 0)
            sides[axis] = slice(start, min(max(sides[axis].stop, start + least), length))
            yield tuple(sides)


def _load_screened(strategy: Strategy, problem: Problem, alone: bool) -> Runner:
    """A kernel that bets on no NaN is followed by the exact one, if it lost."""

    def load(screen: bool) -> Runner:
        return launcher.prepare(strategy.configure(problem._replace(screen=screen)), alone)

    if not problem.screen:
        return load(False)
    return until_one_succeeds(lambda: load(True), lambda: load(False))


def _then(first: Runner, second: Runner) -> Runner:
    return with_steps(
        lambda *arrays: (first(*arrays), second(*arrays)),
        lambda arrays: steps_of(first, arrays) + steps_of(second, arrays),
    )


def register() -> None:
    for op in (*_ORDERED, *_SUMMED):
        dtypes = tuple(dtype.name for dtype in ((*NUMBERS, BOOL) if op in _ORDERED else NUMBERS))
        for strategy in (s for s in STRATEGIES if op in _SUMMED or not s.only_sums):
            name, bind_one = f"pool_{strategy.name}", functools.partial(bind, strategy)
            registry.add(Kernel(op, "cpu", dtypes, strategy.layout, name, bind_one))
