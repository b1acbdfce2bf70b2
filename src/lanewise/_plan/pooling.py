"""Enters the CPU's pooling strategies in the registry."""

from __future__ import annotations

import functools
from collections.abc import Callable

from lanewise._core.arrays import Array
from lanewise._core.dtypes import BOOL, NUMBERS
from lanewise._core.pooling import Pooling
from lanewise._cpu.pooling.problem import Axis, Problem, arrange
from lanewise._cpu.pooling.strategies import STRATEGIES, Strategy
from lanewise._plan import registry
from lanewise._plan.registry import Binding, Kernel, Request, Runner
from lanewise._runtime import launcher

_ORDERED = ("max_pool", "min_pool", "adaptive_max_pool", "global_max_pool")
_SUMMED = ("avg_pool", "sum_pool", "lp_pool", "adaptive_avg_pool", "global_avg_pool")


def bind(strategy: Strategy, request: Request) -> Binding | None:
    pooling = request.operation
    assert isinstance(pooling, Pooling)
    # Only ceil_mode="keep" leaves an empty window, and only as the last of its axis.
    totals = [w.total - w.is_empty(w.total - 1) for w in pooling.windows]
    if not all(totals):
        return Binding((), lambda: _fill_empty_windows(pooling, totals, lambda x, y: None))
    problem = _arrange(request, totals)
    if not (problem and strategy.fits(problem) and (request.insists or strategy.suits(problem))):
        return None
    launch = strategy.configure(problem)

    def load() -> Runner:
        run = launcher.prepare(launch)
        if problem.screen:
            exact = problem._replace(screen=False)
            run = _screened(run, lambda: launcher.prepare(strategy.configure(exact)))
        is_complete = totals == [windows.total for windows in pooling.windows]
        return run if is_complete else _fill_empty_windows(pooling, totals, run)

    return Binding((launch.recipe,), load)


def _arrange(request: Request, totals: list[int]) -> Problem | None:
    pooling = request.operation
    assert isinstance(pooling, Pooling)
    (source,), (result,) = pooling.inputs, request.outputs
    if source.steps is None or result is None or result.steps is None:
        return None
    windows = (w.select(0, total) for w, total in zip(pooling.windows, totals, strict=True))
    axes = list(map(Axis, windows, source.steps, pooling.restore_axes(result.steps, 0)))
    statistic = pooling.statistic
    screen = statistic.kind in ("max", "min") and source.dtype.is_float and source.dtype.bits > 16
    return arrange(statistic, [axes[axis] for axis in source.order], request.target, screen=screen)


def _screened(hopeful: Callable[..., int], load_exact: Callable[[], Runner]) -> Callable[..., int]:
    """Runs the kernel that bets on no NaN, and the exact one if that lost."""
    exact = functools.cache(load_exact)
    return lambda x, y: hopeful(x, y) and exact()(x, y)  # type: ignore[return-value]


def _fill_empty_windows(pooling: Pooling, totals: list[int], run: Runner) -> Runner:
    kind, _, result = pooling.statistic[:3]
    identity = {"max": result.lowest, "min": result.highest}.get(kind, 0)

    def run_and_fill(x: Array, y: Array) -> None:
        run(x, y)
        for axis, total in enumerate(totals):
            y[(slice(None),) * axis + (slice(total, None),)] = identity

    return run_and_fill


def register() -> None:
    for op in (*_ORDERED, *_SUMMED):
        dtypes = tuple(dtype.name for dtype in ((*NUMBERS, BOOL) if op in _ORDERED else NUMBERS))
        for strategy in STRATEGIES:
            name, bind_one = f"pool_{strategy.name}", functools.partial(bind, strategy)
            registry.add(Kernel(op, "cpu", dtypes, strategy.layout, name, bind_one))
