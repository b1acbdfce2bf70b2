"""Generates pooling by small windows, several of which a thread reduces from one patch.

It walks down the patch, loading by vectors a few lines ahead, and reduces each line once. Only
cells that can be padding are tested.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lanewise._codegen.cuda.patch import Patch, Point, each_patch
from lanewise._ir import Value
from lanewise._ops.pool.cuda.extremes import FirstExtreme
from lanewise._ops.pool.cuda.stage_kernel import StageKernel, Tap
from lanewise._ops.pool.math.reducers import State


@StageKernel.generator
def generate(k: StageKernel, _: object) -> None:
    each_patch(k, k.p.sharing, functools.partial(_Windows, k))


class _Windows(Patch[Tap, State]):
    def __init__(self, k: StageKernel, number: Value) -> None:
        super().__init__(k, k.p.sharing, number)
        self.stage, self.axes = k, k.p.axes

    def load(self, first: Point, count: int, inside: Value | None) -> list[Tap]:
        offsets = self.moves(self.starts, first, (axis.source_stride for axis in self.axes))
        steps = self.moves(self.starts, first, (axis.index_step for axis in self.axes))
        position = self.k.index(sum(steps, self.stage.p.first_index))
        return self.stage.load(offsets, inside, position, count)

    def fold(self, taps: Sequence[int], cells: Sequence[Tap]) -> State:
        if isinstance(self.stage.reducer, FirstExtreme):
            return self.merge(len(self.axes) - 1, taps, self.stage.states(cells))
        return self.stage.fold(cells)

    def merge(self, axis: int, taps: Sequence[int], partials: Sequence[State]) -> State:
        reducer = self.stage.reducer
        if isinstance(reducer, FirstExtreme):
            return reducer.merge_in_order(partials, [self.inside(axis, tap) for tap in taps])
        return reducer.merge(partials)

    def write(self, point: Point, partials: Sequence[State]) -> None:
        self.stage.write(self.firsts, partials, point)
