"""Generates pooling by small windows. A thread loads a patch once, and reduces several from it."""

from __future__ import annotations

import functools
import itertools
from contextlib import nullcontext
from typing import Any

from lanewise._core.target import Target
from lanewise._cuda.generators.extremes import FirstExtreme
from lanewise._cuda.generators.kernel import both
from lanewise._cuda.generators.pool_frame import Frame, Tap
from lanewise._ir import Value
from lanewise._math.reducers import State
from lanewise._runtime.grid import THREADS, Outline

Point = tuple[int, ...]  # Relative to the thread's first cell, or to its first window.


def generate(outline: Outline, target: Target) -> Any:
    frame = Frame(__name__, outline, target, is_unrolled=True)
    k, p = frame.k, frame.p
    with k.phase() as thread, k.when((number := k.block * THREADS + thread) < p.items):
        places = k.coordinates(number, [axis.threads for axis in p.axes])
        firsts = [place * axis.run for place, axis in zip(places, p.axes, strict=True)]
        patch = _Patch(frame, firsts)
        *outer, inner = patch.runs
        together = len(inner) if frame.spec.stores_runs else 1
        for point in itertools.product(*outer, inner[::together]):
            states = [patch.reduce((), (*point[:-1], point[-1] + n)) for n in range(together)]
            windows = [first + step for first, step in zip(firsts, point, strict=True)]
            exists = both(
                *(
                    window < axis.total
                    for window, step, axis in zip(windows, point, p.axes, strict=True)
                    if step and axis.total is not None
                )
            )
            with nullcontext() if exists is None else k.when(exists):
                frame.write(windows, states)
    return k.close()


class _Patch:
    """Loads every cell first, so that all the loads are on their way at once."""

    def __init__(self, frame: Frame, firsts: list[Value]) -> None:
        self.frame, self.axes = frame, frame.p.axes
        self.runs = [range(axis.run if axis.windows else 1) for axis in self.axes]
        self.starts = [
            first * axis.windows.step + axis.windows.offset if axis.windows else first
            for first, axis in zip(firsts, self.axes, strict=True)
        ]
        self._inside, self.reduce = functools.cache(self._is_inside), functools.cache(self._reduce)
        *outer, inner = (
            sorted({cell for window in run for cell in self._taps(axis, window)})
            for axis, run in enumerate(self.runs)
        )
        for axis, cells in enumerate((*outer, inner)):
            for cell in cells:
                self._inside(axis, cell)
        self.cells: dict[Point, Tap] = {}
        for line in itertools.product(*outer):
            self._load_line(line, inner)

    def _taps(self, axis: int, window: int) -> list[int]:
        windows, taps = self.axes[axis].windows, self.axes[axis].taps
        return (
            [window * windows.step + n * windows.dilation for n in range(taps)] if windows else [0]
        )

    def _is_inside(self, axis: int, cell: int) -> Value | None:
        windows, guards = self.axes[axis].windows, self.axes[axis].guards
        if not windows:
            return None
        at = self.starts[axis] + cell
        return both(at >= 0 if guards & 1 else None, at < windows.length if guards & 2 else None)

    def _load_line(self, line: Point, cells: list[int]) -> None:
        """A vector is wholly inside the input or wholly outside. A lone cell needs none."""
        k, width, inner = self.frame.k, self.frame.spec.width, self.axes[-1]
        at = [start + cell for start, cell in zip(self.starts, (*line, 0), strict=True)]
        offset = k.dot(at, (axis.source_stride for axis in self.axes))
        position = k.dot(at, (axis.index_step for axis in self.axes)) + self.frame.p.first_index
        line_inside = both(*itertools.starmap(self._inside, enumerate(line)))
        for vector, group in itertools.groupby(cells, lambda cell: (cell + inner.phase) // width):
            wanted = list(group)
            first, count = (vector * width - inner.phase, width) if wanted[1:] else (wanted[0], 1)
            taps = self.frame.load(
                (offset, first * inner.source_stride),
                both(line_inside, self._inside(len(line), wanted[0])),
                position + first * inner.index_step,
                count,
            )
            self.cells |= {(*line, first + n): tap for n, tap in enumerate(taps)}

    def _reduce(self, cells: Point, windows: Point) -> State:
        """Over the inner axes, for which windows are given, at one cell of the outer ones."""
        frame, axis, reducer = self.frame, len(cells), self.frame.reducer
        taps = self._taps(axis, windows[0])
        if len(windows) > 1:
            states = [self.reduce((*cells, tap), windows[1:]) for tap in taps]
        else:
            loaded = [self.cells[*cells, tap] for tap in taps]
            if not isinstance(reducer, FirstExtreme):
                return frame.fold(loaded)
            states = frame.states(loaded)
        if isinstance(reducer, FirstExtreme):
            return reducer.merge_in_order(states, [self._inside(axis, tap) for tap in taps])
        return reducer.merge(states)
