"""Any windows on large planes of few channels. Lanes run along the line."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.across_lanes import RunReducer, lane_mask
from lanewise._cpu.pooling.generators.cells import Cells, Source
from lanewise._cpu.pooling.generators.counts import store_count
from lanewise._cpu.pooling.generators.doubling import double
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.gather import gather
from lanewise._cpu.pooling.generators.passes import Passes, Tile
from lanewise._cpu.pooling.generators.slide import slide_axes
from lanewise._cpu.pooling.generators.table import Bounds, WindowTable
from lanewise._cpu.pooling.generators.tile import each_output
from lanewise._cpu.pooling.problem import Spec
from lanewise._cpu.pooling.separable import Separable
from lanewise._cpu.tasks import tiles
from lanewise._ir import Value, blend, maximum, minimum, pick
from lanewise._math.reducers import State


class _ScratchReader(NamedTuple):
    frame: Frame
    line: Cells

    def whole(self, offsets: Sequence[Value]) -> State:
        lanes = self.frame.lanes
        return self.frame.reducer.merge([self.line.at(offset).load(lanes) for offset in offsets])

    def partial(self, offset: Value, count: Value) -> State:
        inside = lane_mask(self.frame.b, count, self.line.dtypes[0].bits, self.frame.lanes)
        pairs = zip(self.whole([offset]), self.frame.reducer.identity(), strict=True)
        return tuple(blend(inside, part, nothing) for part, nothing in pairs)


def generate(spec: Spec, target: Target) -> Any:
    return _Lines(spec, target).generate()


class _Lines:
    """In scratch, a line is a spare vector, then its cells from the first window's start."""

    def __init__(self, spec: Spec, target: Target) -> None:
        assert isinstance(spec.strategy, Separable)
        self.frame = frame = Frame(spec, target)
        (*self.scans, self.doubles), self.short, self.channels, self.stride, _ = spec.strategy
        tile = [next(frame.words) for _ in frame.axes]
        self.pitch, elements = next(frame.words), next(frame.words)
        self.buffers = frame.reserve(elements), frame.reserve(elements)
        self.runs = RunReducer(frame, self.channels)
        pairs = zip(frame.axes, tile, strict=True)
        *self.outer, self.inner = (WindowTable(frame, axis, size) for axis, size in pairs)
        self.counts = Source(frame.scratch, frame.reducer.count_type)

    def generate(self) -> Any:
        frame, inner, batch_rank = self.frame, self.inner, len(self.frame.batch)
        grid = [inner.tiles, *frame.batch_totals, *(table.tiles for table in self.outer)]
        with frame.tasks(grid) as (inner_index, *indices):
            for table, index, scan in zip(
                self.outer, indices[batch_rank:], self.scans, strict=True
            ):
                table.load(index, pivots=scan and not self.short)
            inner.load(inner_index, bounds=not self.doubles or frame.is_counted)
            source, result = frame.plane(indices[:batch_rank])
            origin = inner.axis.start(inner.first) if self.doubles else inner.start
            pooled, spare = self._pool_outer_axes(source, origin)
            result = result.at(inner.first * self.channels)
            if self.doubles:
                self._double(pooled.at(frame.lanes), spare.at(frame.lanes), origin, result)
            else:
                self._reduce_runs(pooled.at(frame.lanes - origin * self.channels), result)
        return frame.finish()

    def _pool_outer_axes(self, source: Source, origin: Value) -> tuple[Cells, Cells]:
        frame, lanes, inner, channels = self.frame, self.frame.lanes, self.inner, self.channels
        first = minimum(inner.start * channels, inner.axis.length * channels - lanes)
        length = maximum(inner.stop * channels - first, lanes)
        last_slot = (tiles(length, lanes) - 1) * lanes

        def settle(line: Cells) -> None:
            line.at(length - lanes).store(line.at(last_slot).load(lanes))

        def load(line: Source, element: Value) -> Value:
            return frame.locate(line.at(element).load(lanes), line, first + element, channels)

        source, indent = source.at(first), lanes + first - origin * channels
        if not self.short:
            target = self.buffers[0].at(indent)
            shape = gather(
                frame, source, self.outer, self.scans, length, target, self.pitch, load, settle
            )
            scanned = [(axis, t, True) for axis, t in enumerate(self.outer) if self.scans[axis]]
            return slide_axes(frame, self.buffers, shape, self.pitch, scanned)
        for table in self.outer:
            source = source.at(table.start * table.axis.source_step)
        tile = Tile(source, [table.axis.source_step for table in self.outer], is_scratch=False)
        indented = [buffer.at(indent) for buffer in self.buffers]
        Passes(frame, self.outer, self.short, length).run(tile, indented, self.pitch)
        last = (len(self.outer) - 1) % 2
        with each_output(frame, self.outer) as line:
            settle(indented[last].at(line.number * self.pitch))
        return self.buffers[last], self.buffers[1 - last]

    def _reduce_runs(self, pooled: Cells, result: Cells) -> None:
        with each_output(self.frame, self.outer) as line:

            def bounds_of(run: Value) -> Bounds:
                bounds = self.inner[run]
                return bounds._replace(counted=bounds.counted * line.counted)

            reader = _ScratchReader(self.frame, pooled.at(line.number * self.pitch))
            self.runs.reduce(reader, self.inner.outputs, bounds_of, result.at(line.offset))

    def _double(self, pooled: Cells, spare: Cells, origin: Value, result: Cells) -> None:
        frame, b, inner, channels = self.frame, self.frame.b, self.inner, self.channels
        axis, lanes = inner.axis, frame.lanes
        lines = functools.reduce(operator.mul, (t.outputs for t in self.outer), b.constant(1))
        needed = ((inner.outputs - 1) * axis.step + axis.extent) * channels
        before, after = ((edge - origin) * channels for edge in (inner.start, inner.stop))
        with b.loop(0, lines * self.pitch, self.pitch) as line:
            with b.loop(0, before, lanes) as back:
                pooled.at(line + before - back - lanes).store(frame.reducer.identity())
            with b.loop(after, needed, lanes) as element:
                pooled.at(line + element).store(frame.reducer.identity())
        # All lines are one long pass: their margins keep them apart.
        length, size = (lines - 1) * self.pitch + needed, tiles(axis.extent, axis.dilation)
        taps = double(
            frame,
            pooled,
            spare,
            length,
            size,
            axis.dilation * channels,
            leaves_last=self.stride == 1,
        )
        self._store(taps, result)

    def _store(self, taps: Sequence[Cells], result: Cells) -> None:
        frame, b, inner, channels = self.frame, self.frame.b, self.inner, self.channels
        lanes, length = frame.lanes, inner.outputs * channels
        if frame.is_counted:
            with b.loop(0, inner.outputs) as output:
                store_count(frame, self.counts, output, channels, inner[output].counted)
        with each_output(frame, self.outer) as line:
            rows = [tap.at(line.number * self.pitch).opaque() for tap in taps]
            if not self.stride:
                with b.loop(1, inner.outputs) as output:
                    for channel in range(channels):
                        wanted = rows[0].at(output * inner.axis.step * channels + channel).load(1)
                        rows[0].at(output * channels + channel).store(wanted)

            def finish(element: Value) -> State:
                stride = self.stride or 1
                state = frame.reducer.merge(
                    [row.at(element * stride).load(lanes * stride) for row in rows]
                )
                state = tuple(pick([part], range(0, lanes * stride, stride)) for part in state)
                count = frame.count(line.counted, self.counts.at(element).load(lanes))
                return frame.reducer.finish(state, count)

            with b.loop(0, length - lanes, lanes) as element:
                result.at(line.offset + element).store(finish(element))
            last = maximum(length - lanes, 0)
            result.at(line.offset + last).store_first(finish(last), length)
