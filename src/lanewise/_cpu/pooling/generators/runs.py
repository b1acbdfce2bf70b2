"""Windows that are each one contiguous run of the input: whole planes, and bins of one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.across_lanes import RunReducer, lane_mask
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.table import Bounds, WindowTable
from lanewise._cpu.pooling.problem import Spec
from lanewise._cpu.pooling.runs import Runs
from lanewise._ir import Value, maximum, minimum
from lanewise._math.reducers import State


class _InputReader(NamedTuple):
    frame: Frame
    source: Source
    channels: int

    def whole(self, offsets: Sequence[Value]) -> State:
        lanes = self.frame.lanes
        (self.source.at(offsets[0]).pointer + 2048).prefetch(
            len(offsets) // 4 * 4 * lanes * self.source.dtype.itemsize
        )
        cells = [self._locate(self.source.at(at).load(lanes), at) for at in offsets]
        return self.frame.reducer.absorb(cells)

    def partial(self, offset: Value, count: Value) -> State:
        frame, (pointer, dtype, _) = self.frame, self.source.at(offset)
        cells = self._locate(pointer.load_before(frame.source_end, dtype, frame.lanes), offset)
        inside = lane_mask(frame.b, count, dtype.bits, frame.lanes)
        return frame.reducer.absorb([frame.reducer.masked(inside, cells)])

    def _locate(self, cells: Value, offset: Value) -> Value:
        return self.frame.locate(cells, self.source, offset, self.channels)


def generate(spec: Spec, target: Target) -> Any:
    assert isinstance(spec.strategy, Runs)
    frame, (channels, is_sliding) = Frame(spec, target), spec.strategy
    (axis,), tile = frame.axes, next(frame.words)
    run_reducer, table = RunReducer(frame, channels), WindowTable(frame, axis, tile)

    with frame.tasks([table.tiles, *frame.batch_totals]) as (index, *indices):
        first = index * tile

        def sliding_bounds(run: Value) -> Bounds:
            start = axis.start(first + run)
            stop = start + axis.extent
            return Bounds(
                maximum(start, 0), stop, minimum(stop, axis.length), axis.counted(start, stop)
            )

        if not is_sliding:
            table.load(index)  # Which spares each bin two divisions.
        source, result = frame.plane(indices)
        run_reducer.reduce(
            _InputReader(frame, source, channels),
            minimum(tile, axis.total - first),
            sliding_bounds if is_sliding else table.__getitem__,
            result.at(first * channels),
        )
    return frame.finish()
