"""Sizes the kernels whose windows are contiguous runs: whole planes, and the bins of one axis."""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS
from lanewise._codegen.cpu.sizing import round_up
from lanewise._core.counting import ceil_div
from lanewise._core.geometry import Windows
from lanewise._core.target import Target
from lanewise._ops.pool.cpu.problem import TABLE_ENTRY_BYTES, PoolSpec, Problem, planes_as_windows
from lanewise._ops.pool.reduction import AccumulatorSpec
from lanewise._runtime.recipe import Launch

RUNS_AT_ONCE = 32  # Runs whose partial results are kept in scratch, then reduced together.
TOGETHER = 4
_TASK_BYTES = 32 << 10
_PIECE_BYTES = 256 << 10
_PIECE_PIXELS = 1024  # It ignores the number of channels, so a region of them has the same bits.
_MOST_PIECES = 1024  # Of one plane, which bounds the scratch that their states take.
_FEWEST_SHARED_PLANES = 16  # Fewer would leave threads idle, unless they are cut into pieces.


class Runs(NamedTuple):
    channels: int
    is_sliding: bool


class Pieces(NamedTuple):
    channels: int  # 0 for many, when each lane has a channel of its own.
    merges: bool


def fits_runs(problem: Problem) -> bool:
    (*outer, inner) = problem.windows
    return not outer and problem.channels <= FEW_CHANNELS and inner.dilation == 1


def runs(problem: Problem) -> Launch:
    problem = _for_runs(problem)
    reduction = problem.reduction(run_depth(problem))
    problem = planes_as_windows(problem)
    (windows,), lanes = problem.windows, reduction.lanes(problem.target)
    run_bytes = min(windows.size, windows.length) * problem.channels * reduction.source.itemsize
    tile = ceil_div(_TASK_BYTES, run_bytes)
    tile = 1 << min(tile.bit_length() - 1, 10)
    scratch = run_scratch(reduction, lanes, problem.channels) + TABLE_ENTRY_BYTES * tile
    spec = PoolSpec(reduction, lanes, Runs(problem.channels, windows.is_sliding))
    tasks = ceil_div(windows.total, tile) * problem.planes
    return problem.launch("runs.pool_runs", spec, tile, tasks, scratch, loads=run_loads(windows))


def fits_pieces(problem: Problem) -> bool:
    first, *others = problem.windows
    return not others and first.is_whole and first.dilation == 1 and not problem.options.index_type


def pieces_suit(problem: Problem) -> bool:
    length = problem.windows[0].length
    plane_bytes = length * problem.channels * problem.options.source.itemsize
    is_large = plane_bytes >= 8 * _PIECE_BYTES and length >= 8 * _PIECE_PIXELS
    return problem.planes < _FEWEST_SHARED_PLANES and is_large


def pieces(problem: Problem) -> Launch:
    return _piece_launch(problem, merges=False)[0]


def merging(problem: Problem) -> tuple[Launch, int]:
    """The launch that follows `pieces`, and the bytes of the states that it merges."""
    return _piece_launch(problem._replace(assume_no_nan=False), merges=True)


def _piece_launch(problem: Problem, *, merges: bool) -> tuple[Launch, int]:
    # Assuming no NaN must leave the states as they are, since one launch merges either kind.
    assumes = problem.assume_no_nan and not problem.options.min_count
    problem = problem._replace(assume_no_nan=assumes)
    length, channels = problem.windows[0].length, problem.channels
    shortest = ceil_div(length, _MOST_PIECES)
    if channels > FEW_CHANNELS:
        problem, size = problem.narrowed_for_channels(), max(_PIECE_PIXELS, shortest)
        reduction = problem.reduction(length // size + size)
        lanes = problem.channel_lanes(reduction, in_pairs=False)
        pitch, strategy = round_up(channels, lanes), Pieces(0, merges)
    else:
        problem = _for_runs(problem)
        reduction = problem.reduction(run_depth(problem) + length * channels // _PIECE_BYTES * 8)
        size = round_up(max(_PIECE_BYTES // (channels * reduction.source.itemsize), shortest), 64)
        lanes = reduction.lanes(problem.target)
        pitch, strategy = math.lcm(lanes, channels), Pieces(channels, merges)
    count, spec = problem.planes * ceil_div(length, size), PoolSpec(reduction, lanes, strategy)
    tasks = problem.planes if merges else count
    launch = problem.launch("runs.pool_pieces", spec, size, tasks)
    state_bytes = count * pitch * reduction.state_bytes
    return launch._replace(work=state_bytes) if merges else launch, state_bytes


def run_loads(windows: Windows) -> int:
    """Estimate the loads. Finishing even a short run costs about as much as 32 cells."""
    return windows.total * max(min(windows.size, windows.length), 32)


def fits_equal_runs(problem: Problem) -> bool:
    if not fits_runs(problem) or problem.channels == 3 or problem.options.index_type:
        return False
    problem = _for_runs(problem)
    reduction = problem.reduction(run_depth(problem, unroll=2))
    (windows,) = planes_as_windows(problem).windows
    lanes, length = reduction.lanes(problem.target), windows.size * problem.channels
    if not windows.is_sliding or windows.is_padded or not 2 * problem.channels <= lanes <= length:
        return False
    group, _ = equal_run_group(reduction, problem.channels, problem.target)
    return reduction.is_cheap and windows.total >= group and length <= 64 * lanes


def equal_runs(problem: Problem) -> Launch:
    problem = _for_runs(problem)
    reduction = problem.reduction(run_depth(problem, unroll=2))
    problem = planes_as_windows(problem)
    group, _ = equal_run_group(reduction, problem.channels, problem.target)
    spec = PoolSpec(reduction, reduction.lanes(problem.target), Runs(problem.channels, True))
    tasks = ceil_div(problem.windows[0].total, group) * problem.planes
    return problem.launch("runs.pool_equal_runs", spec, None, tasks)


def equal_run_group(reduction: AccumulatorSpec, channels: int, target: Target) -> tuple[int, int]:
    """How many runs are finished together, and how many lanes their results come in."""
    width = min(reduction.lanes(target) // channels, target.lanes(reduction.accumulator.bits))
    return max(width // channels, 4 * TOGETHER), width


def _for_runs(problem: Problem) -> Problem:
    """Use 256-bit vectors for short runs, whose tails waste fewer lanes, and for 32-bit cells."""
    bits, cells = problem.options.source.bits, problem.windows[-1].size * problem.channels
    is_short = cells < problem.reduction(depth=1).lanes(problem.target)
    return problem.narrowed() if bits == 32 or is_short else problem


def run_depth(problem: Problem, unroll: int = 4) -> int:
    """The depth of additions: the unrolled loop, the leftover vectors, then across the lanes."""
    inner, lanes = problem.windows[-1], problem.target.lanes(max(problem.options.source.bits, 32))
    vectors = ceil_div(min(inner.size, inner.length) * problem.channels, lanes)
    return vectors // unroll + min(vectors, unroll) + lanes.bit_length() - 1


def run_scratch(reduction: AccumulatorSpec, lanes: int, channels: int) -> int:
    capacity = RUNS_AT_ONCE * channels + max(lanes, FEW_CHANNELS)
    return capacity * (lanes * reduction.state_bytes + 8)
