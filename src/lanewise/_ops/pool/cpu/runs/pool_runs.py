"""Generates `pool_runs`: each window is one contiguous run, as in global and 1-D pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cpu.cells import Source
from lanewise._ir import Value, load_before, maximum, minimum
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.runs.across_lanes import RunReducer, lane_mask
from lanewise._ops.pool.cpu.runs.sizing import Runs
from lanewise._ops.pool.cpu.window_table import Bounds, WindowTable
from lanewise._ops.pool.math.reducers import State


class InputReader(NamedTuple):
    k: PoolKernel
    source: Source
    channels: int

    def whole(self, offsets: Sequence[Value]) -> State:
        lanes = self.k.lanes
        (self.source.at(offsets[0]).pointer + 2048).prefetch(
            len(offsets) // 4 * 4 * lanes * self.source.dtype.itemsize
        )
        cells = [self._locate(self.source.at(at).load(lanes), at) for at in offsets]
        return self.k.reducer.fold_checked(cells)

    def partial(self, offset: Value, count: Value) -> State:
        k, (pointer, dtype, _) = self.k, self.source.at(offset)
        cells = self._locate(load_before(pointer, k.source_end, dtype, k.lanes), offset)
        inside = lane_mask(k, count, dtype.bits, k.lanes)
        return k.reducer.fold_checked([k.reducer.masked(inside, cells)])

    def _locate(self, cells: Value, offset: Value) -> Value:
        return self.k.locate(cells, self.source, offset, self.channels)


@PoolKernel.generator
def generate(k: PoolKernel, spec: Runs) -> None:
    (channels, is_sliding), (axis,), tile = spec, k.axes, k.read(k.slots.own)
    run_reducer, table = RunReducer(k, channels), WindowTable(k, axis, tile)

    with k.tasks([table.tiles, *k.batch_totals]) as (index, *indices):
        first = index * tile

        def sliding_bounds(run: Value) -> Bounds:
            start = axis.start(first + run)
            stop = start + axis.extent
            return Bounds(
                maximum(start, 0), stop, minimum(stop, axis.length), axis.counted(start, stop)
            )

        if not is_sliding:
            table.load(index)  # The table saves two divisions for each bin.
        source, result = k.plane(indices)
        run_reducer.reduce(
            InputReader(k, source, channels),
            minimum(tile, axis.total - first),
            sliding_bounds if is_sliding else table.__getitem__,
            result.at(first * channels),
        )
