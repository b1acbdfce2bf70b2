"""Generates `pool_channels`: any windows on any number of axes, with channels as the lanes."""

from __future__ import annotations

from lanewise._codegen.cpu.cells import Source
from lanewise._codegen.cpu.tasks import tiles
from lanewise._ir import Value, minimum
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.separable.gather import gather
from lanewise._ops.pool.cpu.separable.passes import Passes, Tile
from lanewise._ops.pool.cpu.separable.sizing import Separable, TileParameters
from lanewise._ops.pool.cpu.separable.slide import slide_axes
from lanewise._ops.pool.cpu.window_table import WindowTable, each_output


@PoolKernel.generator
def generate(k: PoolKernel, spec: Separable) -> None:
    p: TileParameters = k.read(k.slots.own)
    scans, short, lanes, batch_rank = spec.shares, spec.short, k.lanes, len(k.batch)
    buffers = k.reserve(p.elements), k.reserve(p.elements)
    tables = [WindowTable(k, axis, size) for axis, size in zip(k.axes, p.tile, strict=True)]
    grid = [*k.batch_totals, *(t.tiles for t in tables), tiles(k.channels, p.width)]

    def load(pixel: Source, channel: Value) -> Value:
        return k.locate(pixel.at(channel).load(lanes), pixel)

    with k.tasks(grid) as indices:
        for table, index, scan in zip(tables, indices[batch_rank:], scans, strict=False):
            table.load(index, pivots=scan and not short)
        first = minimum(indices[-1] * p.width, k.channels - lanes)
        width = minimum(p.width, k.channels - first)
        pitch = tiles(width, lanes) * lanes
        source, result = k.plane(indices[:batch_rank])

        source, result = source.at(first), result.at(first)
        if short:
            for table in tables:
                source = source.at(table.start * table.axis.source_step)
                result = result.at(table.first * table.axis.result_step)
            Passes(k, tables, short, width).run(
                Tile(source, [axis.source_step for axis in k.axes], is_scratch=False),
                buffers,
                pitch,
                Tile(result, [axis.result_step for axis in k.axes], is_scratch=False),
            )
        else:
            shape = gather(k, source, tables, scans, width, buffers[0], pitch, load)
            scanned = [(axis, table, True) for axis, table in enumerate(tables) if scans[axis]]
            pooled, _ = slide_axes(k, buffers, shape, pitch, scanned)
            with each_output(k, tables) as output:
                count = k.count(output.counted)
                states, pixel = pooled.at(output.number * pitch), result.at(output.offset)
                with k.loop(0, width, lanes) as slot:
                    value = k.reducer.finish(states.at(slot).load(lanes), count)
                    pixel.at(minimum(slot, width - lanes)).store(value)
