"""Generates `pool_pieces`: a large whole plane is reduced in pieces, so that threads share it.

One launch stores each piece's states, and a second merges them in order.
"""

from __future__ import annotations

import math

from lanewise._codegen.cpu.cells import Cells
from lanewise._codegen.cpu.tasks import tiles
from lanewise._codegen.trees import product
from lanewise._ir import minimum
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.runs.across_lanes import accumulate, one_channel
from lanewise._ops.pool.cpu.runs.pool_runs import InputReader
from lanewise._ops.pool.cpu.runs.sizing import Pieces
from lanewise._ops.pool.math.reducers import Running


@PoolKernel.generator
def generate(k: PoolKernel, spec: Pieces) -> None:
    (channels, merges), (axis,), size = spec, k.axes, k.read(k.slots.own)
    reducer, count, period = k.reducer, tiles(axis.length, size), math.lcm(k.lanes, channels)
    part_bytes = product([*k.batch_totals, count]) * (period * reducer.parts[0].itemsize)
    pointers = (k.array(2) + n * part_bytes for n in range(len(reducer.parts)))
    states, phases = Cells(tuple(pointers), reducer.parts), range(0, period, k.lanes)

    with k.tasks([*k.batch_totals, k.constant(1) if merges else count]) as (*indices, piece):
        source, result = k.plane(indices)
        plane = k.constant(0)
        for index, total in zip(indices, k.batch_totals, strict=True):
            plane = plane * total + index
        kept = states.at(plane * count * period)
        if not merges:
            start, length = piece * size, minimum(size, axis.length - piece * size)
            reader = InputReader(k, source, channels)
            found = accumulate(k, reader, period, start * channels, length * channels)
            for phase, state in zip(phases, found, strict=True):
                reducer.check_total(state)
                kept.at(piece * period + phase).store(state)
        else:
            totals = [Running(reducer, reducer.identity()) for _ in phases]
            with k.loop(0, count * period, period) as at:
                for phase, running in zip(phases, totals, strict=True):
                    running.add(kept.at(at + phase).load(k.lanes))
            for channel in range(channels):
                state = one_channel(reducer, [each.state for each in totals], channel, channels, 1)
                result.at(channel).store(reducer.finish(state, k.count(axis.length)))
