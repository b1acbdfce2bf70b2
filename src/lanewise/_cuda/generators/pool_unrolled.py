"""Generates pooling by small windows, several of which a thread reduces from one patch."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from lanewise._core.target import Target
from lanewise._cuda.generators.extremes import FirstExtreme
from lanewise._cuda.generators.patch import Patch, Point, each_patch
from lanewise._cuda.generators.pool_frame import Frame, Tap
from lanewise._ir import Value
from lanewise._math.reducers import State
from lanewise._runtime.grid import Outline


def generate(outline: Outline, target: Target) -> Any:
    frame = Frame(__name__, outline, target, is_unrolled=True)
    each_patch(frame.k, frame.p.sharing, functools.partial(_Windows, frame))
    return frame.k.close()


class _Windows(Patch[Tap, State]):
    def __init__(self, frame: Frame, number: Value) -> None:
        super().__init__(frame.k, frame.p.sharing, number)
        self.frame, self.axes = frame, frame.p.axes

    def load(self, first: Point, count: int, inside: Value | None) -> list[Tap]:
        offsets = self.moves(self.starts, first, (axis.source_stride for axis in self.axes))
        steps = self.moves(self.starts, first, (axis.index_step for axis in self.axes))
        position = self.k.index(sum(steps, self.frame.p.first_index))
        return self.frame.load(offsets, inside, position, count)

    def fold(self, taps: Sequence[int], cells: Sequence[Tap]) -> State:
        if isinstance(self.frame.reducer, FirstExtreme):
            return self.merge(len(self.axes) - 1, taps, self.frame.states(cells))
        return self.frame.fold(cells)

    def merge(self, axis: int, taps: Sequence[int], partials: Sequence[State]) -> State:
        reducer = self.frame.reducer
        if isinstance(reducer, FirstExtreme):
            return reducer.merge_in_order(partials, [self.inside(axis, tap) for tap in taps])
        return reducer.merge(partials)

    def write(self, point: Point, partials: Sequence[State]) -> None:
        self.frame.write(self.firsts, partials, point)
