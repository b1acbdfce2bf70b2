"""Generates `pool_lines`: any windows on large planes of few channels, with lanes along a line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._codegen.cpu.tasks import tiles
from lanewise._codegen.trees import product
from lanewise._ir import Value, Variable, blend, maximum, minimum, pick
from lanewise._ops.pool.cpu.kernel import PoolKernel, store_count
from lanewise._ops.pool.cpu.runs.across_lanes import RunReducer, lane_mask
from lanewise._ops.pool.cpu.separable.gather import gather
from lanewise._ops.pool.cpu.separable.passes import Passes, Tile
from lanewise._ops.pool.cpu.separable.sizing import Separable, TileParameters
from lanewise._ops.pool.cpu.separable.slide import slide_axes
from lanewise._ops.pool.cpu.window_table import Bounds, WindowTable, each_output
from lanewise._ops.pool.math.reducers import State


class _ScratchReader(NamedTuple):
    k: PoolKernel
    line: Cells

    def whole(self, offsets: Sequence[Value]) -> State:
        lanes = self.k.lanes
        return self.k.reducer.merge([self.line.at(offset).load(lanes) for offset in offsets])

    def partial(self, offset: Value, count: Value) -> State:
        inside = lane_mask(self.k, count, self.line.dtypes[0].bits, self.k.lanes)
        pairs = zip(self.whole([offset]), self.k.reducer.identity(), strict=True)
        return tuple(blend(inside, part, nothing) for part, nothing in pairs)


@PoolKernel.generator
def generate(k: PoolKernel, spec: Separable) -> None:
    _Lines(k, spec).generate()


class _Lines:
    """In scratch, each line has one vector of margin, then its cells from the first window on."""

    def __init__(self, k: PoolKernel, spec: Separable) -> None:
        p: TileParameters = k.read(k.slots.own)
        self.k, self.pitch = k, p.width
        (*self.scans, self.doubles), self.short, self.channels, self.stride, _ = spec
        self.buffers = k.reserve(p.elements), k.reserve(p.elements)
        self.runs = RunReducer(k, self.channels)
        pairs = zip(k.axes, p.tile, strict=True)
        *self.outer, self.inner = (WindowTable(k, axis, size) for axis, size in pairs)
        self.counts = Source(k.scratch, k.reducer.count_type)

    def generate(self) -> None:
        k, inner, batch_rank = self.k, self.inner, len(self.k.batch)
        grid = [inner.tiles, *k.batch_totals, *(table.tiles for table in self.outer)]
        with k.tasks(grid) as (inner_index, *indices):
            outer_indices = indices[batch_rank:]
            for table, index, scan in zip(self.outer, outer_indices, self.scans, strict=True):
                table.load(index, pivots=scan and not self.short)
            inner.load(inner_index, bounds=not self.doubles or k.is_counted)
            source, result = k.plane(indices[:batch_rank])
            origin = inner.axis.start(inner.first) if self.doubles else inner.start
            pooled, spare = self._pool_outer_axes(source, origin)
            result = result.at(inner.first * self.channels)
            if self.doubles:
                self._double(pooled.at(k.lanes), spare.at(k.lanes), origin, result)
            else:
                self._reduce_runs(pooled.at(k.lanes - origin * self.channels), result)

    def _pool_outer_axes(self, source: Source, origin: Value) -> tuple[Cells, Cells]:
        k, lanes, inner, channels = self.k, self.k.lanes, self.inner, self.channels
        first = minimum(inner.start * channels, inner.axis.length * channels - lanes)
        length = maximum(inner.stop * channels - first, lanes)
        last_slot = (tiles(length, lanes) - 1) * lanes

        def place_tail(line: Cells) -> None:
            line.at(length - lanes).store(line.at(last_slot).load(lanes))

        def load(line: Source, element: Value) -> Value:
            return k.locate(line.at(element).load(lanes), line, first + element, channels)

        source, indent = source.at(first), lanes + first - origin * channels
        if not self.short:
            target = self.buffers[0].at(indent)
            shape = gather(
                k, source, self.outer, self.scans, length, target, self.pitch, load, place_tail
            )
            scanned = [(axis, t, True) for axis, t in enumerate(self.outer) if self.scans[axis]]
            return slide_axes(k, self.buffers, shape, self.pitch, scanned)
        for table in self.outer:
            source = source.at(table.start * table.axis.source_step)
        tile = Tile(source, [table.axis.source_step for table in self.outer], is_scratch=False)
        indented = [buffer.at(indent) for buffer in self.buffers]
        Passes(k, self.outer, self.short, length).run(tile, indented, self.pitch)
        last = (len(self.outer) - 1) % 2
        with each_output(k, self.outer) as line:
            place_tail(indented[last].at(line.number * self.pitch))
        return self.buffers[last], self.buffers[1 - last]

    def _reduce_runs(self, pooled: Cells, result: Cells) -> None:
        with each_output(self.k, self.outer) as line:

            def bounds_of(run: Value) -> Bounds:
                bounds = self.inner[run]
                return bounds._replace(counted=bounds.counted * line.counted)

            reader = _ScratchReader(self.k, pooled.at(line.number * self.pitch))
            self.runs.reduce(reader, self.inner.outputs, bounds_of, result.at(line.offset))

    def _double(self, pooled: Cells, spare: Cells, origin: Value, result: Cells) -> None:
        k, inner, channels = self.k, self.inner, self.channels
        axis, lanes = inner.axis, k.lanes
        lines = product([k.constant(1), *(t.outputs for t in self.outer)])
        needed = ((inner.outputs - 1) * axis.step + axis.extent) * channels
        before, after = ((edge - origin) * channels for edge in (inner.start, inner.stop))
        with k.loop(0, lines * self.pitch, self.pitch) as line:
            with k.loop(0, before, lanes) as back:
                pooled.at(line + before - back - lanes).store(k.reducer.identity())
            with k.loop(after, needed, lanes) as element:
                pooled.at(line + element).store(k.reducer.identity())
        # Pool all lines in one long pass. Their margins keep them apart.
        self._store(self._passes(pooled, spare, (lines - 1) * self.pitch + needed), result)

    def _passes(self, cells: Cells, spare: Cells, length: Value) -> list[Cells]:
        """Reduce the window at each of `length` elements, making it four times longer each pass.

        Return where the results are. At stride 1, the last pass may be left to the caller, who
        then gets its taps to merge.
        """
        k, axis, leaves_last = self.k, self.inner.axis, self.stride == 1
        size, step = tiles(axis.extent, axis.dilation), axis.dilation * self.channels
        width = Variable(k.constant(1))

        def run_pass(taps: Sequence[Cells], target: Cells) -> None:
            # In place is safe: a pass reads only at and ahead of where it writes.
            taps, lanes = [tap.opaque() for tap in taps], 2 * k.lanes
            with k.loop(0, length, lanes) as at:
                target.at(at).store(k.reducer.merge([tap.at(at).load(lanes) for tap in taps]))

        def overlapping_taps() -> list[Cells]:
            return [
                cells.at(minimum(tap * width.value, size - width.value) * step) for tap in range(4)
            ]

        if k.reduction.is_idempotent:
            with k.repeat_while(lambda: width.value * (4 if leaves_last else 1) < size):
                run_pass(overlapping_taps(), cells)
                width.value *= 4
            return overlapping_taps() if leaves_last else [cells]

        # Sums cannot overlap, so build the size in base 4 by Horner's rule: each pass adds four of
        # the previous results and one digit's worth of single cells.
        place = Variable(k.constant(1))
        with k.repeat_while(lambda: place.value * 4 <= size):
            place.value *= 4
        width.value = size // place.value
        for digit in (2, 3):
            with k.when(width.value.equals(digit)):
                run_pass([cells.at(tap * step) for tap in range(digit)], spare)
        with k.repeat_while(lambda: place.value > 1):
            place.value >>= 2
            last = spare.if_else(width.value > 1, cells)
            quarters = [last.at(tap * width.value * step) for tap in range(4)]
            for digit in range(4):
                with k.when((size // place.value & 3).equals(digit)):
                    rest = [cells.at((4 * width.value + tap) * step) for tap in range(digit)]
                    run_pass([*quarters, *rest], spare)
            width.value = size // place.value
        return [spare.if_else(width.value > 1, cells)]

    def _store(self, taps: Sequence[Cells], result: Cells) -> None:
        k, inner, channels = self.k, self.inner, self.channels
        lanes, length = k.lanes, inner.outputs * channels
        if k.is_counted:
            with k.loop(0, inner.outputs) as output:
                store_count(k, self.counts, output, channels, inner[output].counted)
        with each_output(k, self.outer) as line:
            rows = [tap.at(line.number * self.pitch).opaque() for tap in taps]
            if not self.stride:
                with k.loop(1, inner.outputs) as output:
                    for channel in range(channels):
                        wanted = rows[0].at(output * inner.axis.step * channels + channel).load(1)
                        rows[0].at(output * channels + channel).store(wanted)

            def finish(element: Value) -> State:
                stride = self.stride or 1
                loaded = [row.at(element * stride).load(lanes * stride) for row in rows]
                state = k.reducer.merge(loaded)
                state = tuple(pick([part], range(0, lanes * stride, stride)) for part in state)
                count = k.count(line.counted, self.counts.at(element).load(lanes))
                return k.reducer.finish(state, count)

            with k.loop(0, length - lanes, lanes) as element:
                result.at(line.offset + element).store(finish(element))
            last = maximum(length - lanes, 0)
            result.at(line.offset + last).store_first(finish(last), length)
