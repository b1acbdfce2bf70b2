"""The pooling strategies, in the order in which they are tried."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from lanewise._cpu.pooling import runs, separable, small_windows
from lanewise._cpu.pooling.problem import FEW_CHANNELS, Problem
from lanewise._runtime.recipe import Launch

_SHORT_LINE = 24


class Strategy(NamedTuple):
    name: str
    layout: str | None
    fits: Callable[[Problem], bool]  # Whether it gives the right answer.
    suits: Callable[[Problem], bool]  # Whether it is likely to beat those further down.
    configure: Callable[[Problem], Launch]
    only_sums: bool = False


def _lanes(problem: Problem) -> int:
    return problem.reduction(depth=1).lanes(problem.target)


def _unrolling_suits(problem: Problem) -> bool:
    """Beyond this much overlap, pooling one axis at a time reads less."""
    most = 27 if problem.channels > FEW_CHANNELS and len(problem.pooled) > 2 else 12
    return math.prod(w.size / w.step for w in problem.windows) <= most


def _rows_suit(problem: Problem) -> bool:
    *outer, inner = problem.windows
    if not _unrolling_suits(problem):
        # Permuted taps are pooled one axis at a time too, but short lines are mostly edges.
        is_short = inner.total <= _SHORT_LINE and separable.fits_planes(problem)
        if is_short or len(outer) > 1 or not small_windows.permutes_taps(problem):
            return False
    if not outer and inner.is_whole and inner.length > 4:
        return False
    return not (_is_narrow(problem) and separable.fits_planes(problem))


def _is_narrow(problem: Problem) -> bool:
    """Whether a line of results would be mostly edges and repeated lanes."""
    inner = problem.windows[-1]
    # Transposing costs by the cell, so with a stride even half a vector of windows beats it.
    lanes = _lanes(problem.narrowed() if inner.step > 1 else problem)
    overlaps = len(problem.pooled) > 1 and inner.size > max(inner.step, 2)
    if not overlaps or problem.statistic.index_type:
        return inner.total * problem.channels < lanes
    return small_windows.row_room(problem) <= lanes * (inner.size + 2) // 4


def _planes_suit(problem: Problem) -> bool:
    run = min(problem.windows[-1].size, problem.windows[-1].length) * problem.channels
    least = 16 if problem.statistic.index_type else 2
    return not (_runs_suit(problem) and runs.fits_runs(problem) and run >= least * _lanes(problem))


def _runs_suit(problem: Problem) -> bool:
    return not separable.doubles(problem.windows[-1])


def _always(problem: Problem) -> bool:
    return True


STRATEGIES = (
    Strategy(
        "pixels", "channels_last", small_windows.fits_pixels, _unrolling_suits, small_windows.pixels
    ),
    Strategy("pairs", None, small_windows.fits_pairs, _always, small_windows.pairs, only_sums=True),
    Strategy("rows", None, small_windows.fits_rows, _rows_suit, small_windows.rows),
    Strategy("equal_runs", None, runs.fits_equal_runs, _runs_suit, runs.equal_runs),
    Strategy("planes", None, separable.fits_planes, _planes_suit, separable.planes),
    Strategy("runs", None, runs.fits_runs, _runs_suit, runs.runs),
    Strategy("lines", None, separable.fits_lines, _always, separable.lines),
    Strategy("channels", None, _always, _always, separable.channels),
)
