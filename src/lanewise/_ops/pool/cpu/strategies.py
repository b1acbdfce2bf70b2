"""The pooling strategies, in the order in which they are tried."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS
from lanewise._ops.pool.cpu.problem import Problem
from lanewise._ops.pool.cpu.runs import sizing as runs
from lanewise._ops.pool.cpu.scans import sizing as scans
from lanewise._ops.pool.cpu.separable import sizing as separable
from lanewise._ops.pool.cpu.small_windows import sizing as small_windows
from lanewise._runtime.recipe import Launch

_SHORT_LINE = 24
_SUMS, _VARIANCES = frozenset(["sum", "avg"]), frozenset(["var", "std"])


class Strategy(NamedTuple):
    name: str
    layout: str | None
    fits: Callable[[Problem], bool]  # Whether it gives the right answer.
    suits: Callable[[Problem], bool]  # Whether it is likely to beat those further down.
    configure: Callable[[Problem], Launch]
    kinds: frozenset[str] | None = None  # The only reductions that it serves, if not all.
    # A second launch, and the bytes of scratch through which the first passes it states.
    then: Callable[[Problem], tuple[Launch, int]] | None = None


def _lanes(problem: Problem) -> int:
    return problem.reduction(depth=1).lanes(problem.target)


def _unrolling_suits(problem: Problem) -> bool:
    """Whether windows overlap little enough. Otherwise pooling one axis at a time reads less."""
    is_volume = problem.channels > FEW_CHANNELS and len(problem.pooled) > 2
    # A variance's states are too large to pass through scratch, as separate passes do.
    most = 27 if is_volume or problem.options.kind in _VARIANCES else 12
    return math.prod(w.size / w.step for w in problem.windows) <= most


def _rows_suit(problem: Problem) -> bool:
    *outer, inner = problem.windows
    if not _unrolling_suits(problem):
        # Permuted taps also share work between windows, but short lines are mostly edges.
        is_short = inner.total <= _SHORT_LINE and separable.fits_planes(problem)
        if is_short or len(outer) > 1 or not small_windows.permutes_taps(problem):
            return False
    if not outer and inner.is_whole and inner.length > 4:
        return False
    return not (_is_narrow(problem) and separable.fits_planes(problem))


def _is_narrow(problem: Problem) -> bool:
    """Whether a line of results would be mostly edges and repeated lanes."""
    inner = problem.windows[-1]
    # `pool_planes` pays for every input cell, so with a stride even half a vector beats it.
    lanes = _lanes(problem.narrowed() if inner.step > 1 else problem)
    overlaps = len(problem.pooled) > 1 and inner.size > max(inner.step, 2)
    if not overlaps or problem.options.index_type:
        return inner.total * problem.channels < lanes
    return small_windows.row_room(problem) <= lanes * (inner.size + 2) // 4


def _planes_suit(problem: Problem) -> bool:
    if problem.options.kind in _VARIANCES and scans.fits(problem) and scans.suits(problem):
        return False
    run = min(problem.windows[-1].size, problem.windows[-1].length) * problem.channels
    least = 16 if problem.options.index_type else 2
    return not (_runs_suit(problem) and runs.fits_runs(problem) and run >= least * _lanes(problem))


def _runs_suit(problem: Problem) -> bool:
    return not separable.doubles(problem.windows[-1])


def _always(problem: Problem) -> bool:
    return True


STRATEGIES = (
    Strategy(
        "pixels", "channels_last", small_windows.fits_pixels, _unrolling_suits, small_windows.pixels
    ),
    Strategy(
        "pairs", None, small_windows.fits_pairs, _always, small_windows.pairs, kinds=_SUMS | {"lp"}
    ),
    Strategy("rows", None, small_windows.fits_rows, _rows_suit, small_windows.rows),
    Strategy("pieces", None, runs.fits_pieces, runs.pieces_suit, runs.pieces, then=runs.merging),
    Strategy("equal_runs", None, runs.fits_equal_runs, _runs_suit, runs.equal_runs),
    Strategy("planes", None, separable.fits_planes, _planes_suit, separable.planes),
    Strategy("runs", None, runs.fits_runs, _runs_suit, runs.runs),
    Strategy("scans", None, scans.fits, scans.suits, scans.configure, _SUMS | _VARIANCES),
    Strategy("lines", None, separable.fits_lines, _always, separable.lines),
    Strategy("channels", None, _always, _always, separable.channels),
)
