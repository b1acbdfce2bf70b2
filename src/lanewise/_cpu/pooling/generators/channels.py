"""Any windows on any number of axes, with channels as the lanes."""

from __future__ import annotations

from typing import Any

from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.gather import gather
from lanewise._cpu.pooling.generators.passes import Passes, Tile
from lanewise._cpu.pooling.generators.slide import slide_axes
from lanewise._cpu.pooling.generators.table import WindowTable
from lanewise._cpu.pooling.generators.tile import each_output
from lanewise._cpu.pooling.problem import Spec
from lanewise._cpu.pooling.separable import Separable
from lanewise._cpu.tasks import tiles
from lanewise._ir import Value, minimum


def generate(spec: Spec, target: Target) -> Any:
    assert isinstance(spec.strategy, Separable)
    frame, (scans, short, *_) = Frame(spec, target), spec.strategy
    b, lanes = frame.b, frame.lanes
    tile = [next(frame.words) for _ in frame.axes]
    channel_tile, elements = next(frame.words), next(frame.words)
    buffers = frame.reserve(elements), frame.reserve(elements)
    tables = [WindowTable(frame, axis, size) for axis, size in zip(frame.axes, tile, strict=True)]
    grid = [*frame.batch_totals, *(t.tiles for t in tables), tiles(frame.channels, channel_tile)]

    def load(pixel: Source, channel: Value) -> Value:
        return frame.locate(pixel.at(channel).load(lanes), pixel)

    with frame.tasks(grid) as indices:
        for table, index, scan in zip(tables, indices[spec.batch_rank :], scans, strict=False):
            table.load(index, pivots=scan and not short)
        first = minimum(indices[-1] * channel_tile, frame.channels - lanes)
        width = minimum(channel_tile, frame.channels - first)
        pitch = tiles(width, lanes) * lanes
        source, result = frame.plane(indices[: spec.batch_rank])

        source, result = source.at(first), result.at(first)
        if short:
            for table in tables:
                source = source.at(table.start * table.axis.source_step)
                result = result.at(table.first * table.axis.result_step)
            Passes(frame, tables, short, width).run(
                Tile(source, [axis.source_step for axis in frame.axes], is_scratch=False),
                buffers,
                pitch,
                Tile(result, [axis.result_step for axis in frame.axes], is_scratch=False),
            )
        else:
            shape = gather(frame, source, tables, scans, width, buffers[0], pitch, load)
            scanned = [(axis, table, True) for axis, table in enumerate(tables) if scans[axis]]
            pooled, _ = slide_axes(frame, buffers, shape, pitch, scanned)
            with each_output(frame, tables) as output:
                count = frame.count(output.counted)
                states, pixel = pooled.at(output.number * pitch), result.at(output.offset)
                with b.loop(0, width, lanes) as slot:
                    value = frame.reducer.finish(states.at(slot).load(lanes), count)
                    pixel.at(minimum(slot, width - lanes)).store(value)
    return frame.finish()
