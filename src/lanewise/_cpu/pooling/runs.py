"""Sizes the kernel for windows that are each one contiguous run: whole planes, and 1-D bins."""

from __future__ import annotations

from typing import NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.geometry import Windows, sliding, unpooled
from lanewise._core.reduction import Reduction
from lanewise._core.target import Target
from lanewise._cpu.pooling.problem import FEW_CHANNELS, TABLE_ENTRY_BYTES, Axis, Problem
from lanewise._runtime.recipe import Launch

RUNS_AT_ONCE = 32  # Their partial results wait in scratch memory to be reduced together.
TOGETHER = 4
_TASK_BYTES = 32 << 10


class Runs(NamedTuple):
    channels: int
    is_sliding: bool


def fits_runs(problem: Problem) -> bool:
    (*outer, inner) = problem.windows
    return not outer and problem.channels <= FEW_CHANNELS and inner.dilation == 1


def runs(problem: Problem) -> Launch:
    problem = _for_runs(problem)
    reduction = problem.reduction(run_depth(problem))
    problem = _planes_as_windows(problem)
    (windows,), lanes = problem.windows, reduction.lanes(problem.target)
    run_bytes = min(windows.size, windows.length) * problem.channels * reduction.source.itemsize
    tile = pieces(_TASK_BYTES, run_bytes)
    tile = 1 << min(tile.bit_length() - 1, 10)
    scratch = run_scratch(reduction, lanes, problem.channels) + TABLE_ENTRY_BYTES * tile
    spec = problem.spec(reduction, lanes, Runs(problem.channels, windows.is_sliding))
    tasks = pieces(windows.total, tile) * problem.planes
    return problem.launch("runs", spec, (tile,), tasks, scratch, loads=run_loads(windows))


def run_loads(windows: Windows) -> int:
    """However short a run is, finishing it takes as long as reading some vectors."""
    return windows.total * max(min(windows.size, windows.length), 32)


def fits_equal_runs(problem: Problem) -> bool:
    if not fits_runs(problem) or problem.channels == 3 or problem.statistic.index_type:
        return False
    problem = _for_runs(problem)
    reduction, (windows,) = (
        problem.reduction(_equal_depth(problem)),
        _planes_as_windows(problem).windows,
    )
    lanes, length = reduction.lanes(problem.target), windows.size * problem.channels
    if not windows.is_sliding or windows.is_padded or not 2 * problem.channels <= lanes <= length:
        return False
    group, _ = equal_run_group(reduction, problem.channels, problem.target)
    return reduction.is_light and windows.total >= group and length <= 64 * lanes


def equal_runs(problem: Problem) -> Launch:
    problem = _for_runs(problem)
    reduction = problem.reduction(_equal_depth(problem))
    problem = _planes_as_windows(problem)
    group, _ = equal_run_group(reduction, problem.channels, problem.target)
    spec = problem.spec(reduction, reduction.lanes(problem.target), Runs(problem.channels, True))
    return problem.launch(
        "equal_runs", spec, (), pieces(problem.windows[0].total, group) * problem.planes
    )


def equal_run_group(reduction: Reduction, channels: int, target: Target) -> tuple[int, int]:
    """How many runs are finished together, and how many lanes their results come in."""
    width = min(reduction.lanes(target) // channels, target.lanes(reduction.accumulator.bits))
    return max(width // channels, 4 * TOGETHER), width


def _for_runs(problem: Problem) -> Problem:
    """Half the width halves a run's ragged end, and for 32 bits still keeps up with memory."""
    bits, cells = problem.statistic.source.bits, problem.windows[-1].size * problem.channels
    is_short = cells < problem.reduction(depth=1).lanes(problem.target)
    return problem.narrowed() if bits == 32 or is_short else problem


def _equal_depth(problem: Problem) -> int:
    return run_depth(problem, unroll=2)


def run_depth(problem: Problem, unroll: int = 4) -> int:
    """Some vectors at a time, then the stragglers, then across the lanes."""
    inner, lanes = problem.windows[-1], problem.target.lanes(max(problem.statistic.source.bits, 32))
    vectors = pieces(min(inner.size, inner.length) * problem.channels, lanes)
    return vectors // unroll + min(vectors, unroll) + lanes.bit_length() - 1


def run_scratch(reduction: Reduction, lanes: int, channels: int) -> int:
    return (RUNS_AT_ONCE * channels + max(lanes, FEW_CHANNELS)) * (
        lanes * reduction.state_bytes + 8
    )


def _planes_as_windows(problem: Problem) -> Problem:
    """Planes that are reduced whole are the windows of one long axis, and can share vectors."""
    (plane,), (*others, batch), channels = problem.pooled, problem.batch, problem.channels
    stride, remainder = divmod(batch.source_step, channels)
    if not plane.windows.is_whole or batch.result_step != channels or remainder or not stride:
        return problem
    if problem.statistic.index_type:  # Each plane numbers its own cells.
        return problem
    size = plane.windows.length
    windows = sliding((batch.windows.total - 1) * stride + size, size, stride)
    return problem._replace(
        batch=tuple(others) or (Axis(unpooled(1), 0, 0),), pooled=(plane._replace(windows=windows),)
    )
