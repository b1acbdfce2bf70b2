"""The pooling strategies, in the order in which they are tried."""

from __future__ import annotations

import os, math
from collections.abc import Callable
from typing import NamedTuple

from lanewise._cpu.pooling import runs, separable, small_windows
from lanewise._cpu.pooling.problem import Problem
from lanewise._runtime.recipe import Launch


class Strategy(NamedTuple):
    name: str
    layout: str | None
    fits: Callable[[Problem], bool]  # Whether it gives the right answer.
    suits: Callable[[Problem], bool]  # Whether it is likely to beat those further down.
    configure: Callable[[Problem], Launch]


def _lanes(problem: Problem) -> int:
    return problem.reduction(depth=1).lanes(problem.target)


def _pixels_suit(problem: Problem) -> bool:
    return not os.environ.get("SEP") and math.prod(w.size / w.step for w in problem.windows) <= 12


def _rows_suit(problem: Problem) -> bool:
    if not _pixels_suit(problem):
        return False
    *outer, inner = problem.windows
    if not outer and inner.is_whole and inner.length > 4:
        return False
    is_narrow = inner.total * problem.channels < _lanes(problem)
    return not (is_narrow and separable.fits_planes(problem))


def _planes_suit(problem: Problem) -> bool:
    if os.environ.get("SEP") == "2":
        return False
    run = min(problem.windows[-1].size, problem.windows[-1].length) * problem.channels
    return not (_runs_suit(problem) and runs.fits_runs(problem) and run >= 2 * _lanes(problem))


def _runs_suit(problem: Problem) -> bool:
    return not separable.doubles(problem.windows[-1])


def _always(problem: Problem) -> bool:
    return True


STRATEGIES = (
    Strategy("pixels", "channels_last", small_windows.fits_pixels, _pixels_suit, small_windows.pixels),
    Strategy("rows", None, small_windows.fits_rows, _rows_suit, small_windows.rows),
    Strategy("planes", None, separable.fits_planes, _planes_suit, separable.planes),
    Strategy("runs", None, runs.fits_runs, _runs_suit, runs.runs),
    Strategy("lines", None, separable.fits_lines, _always, separable.lines),
    Strategy("channels", None, _always, _always, separable.channels),
)
