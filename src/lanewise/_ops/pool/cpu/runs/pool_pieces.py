"""Generates `pool_pieces`: a large whole plane is reduced in pieces, so that threads share it.

One launch stores each piece's states, and a second merges them in order.
"""

from __future__ import annotations

import math

from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._codegen.cpu.tasks import tiles
from lanewise._codegen.trees import product
from lanewise._ir import Operand, Value, Variable, minimum
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.runs.across_lanes import accumulate, one_channel
from lanewise._ops.pool.cpu.runs.pool_runs import InputReader
from lanewise._ops.pool.cpu.runs.sizing import Pieces
from lanewise._ops.pool.math.reducers import Running, State


@PoolKernel.generator
def generate(k: PoolKernel, spec: Pieces) -> None:
    (axis,), size, parts = k.axes, k.read(k.slots.own), k.reducer.parts
    count, channels = tiles(axis.length, size), spec.channels
    pitch = math.lcm(k.lanes, channels) if channels else tiles(k.channels, k.lanes) * k.lanes
    part_bytes = product([*k.batch_totals, count]) * (pitch * parts[0].itemsize)
    states = Cells(tuple(k.array(2) + n * part_bytes for n in range(len(parts))), parts)

    with k.tasks([*k.batch_totals, k.constant(1) if spec.merges else count]) as (*indices, piece):
        source, result = k.plane(indices)
        plane = k.constant(0)
        for index, total in zip(indices, k.batch_totals, strict=True):
            plane = plane * total + index
        kept = states.at((plane * count + piece) * pitch)
        if spec.merges:
            _merge(k, kept, count, pitch, result)
        else:
            length = minimum(size, axis.length - piece * size)
            (_reduce_run if channels else _reduce_pixels)(k, source, piece * size, length, kept)


def _reduce_run(k: PoolKernel, source: Source, start: Value, length: Value, kept: Cells) -> None:
    """For a few channels: a vector holds several pixels."""
    channels = k.spec.channels
    reader, period = InputReader(k, source, channels), math.lcm(k.lanes, channels)
    for n, state in enumerate(accumulate(k, reader, period, start * channels, length * channels)):
        k.reducer.check_total(state)
        kept.at(n * k.lanes).store(state)


def _reduce_pixels(k: PoolKernel, source: Source, start: Value, length: Value, kept: Cells) -> None:
    """For many channels, which are the lanes. A pixel's last vector overlaps the one before it."""
    reducer, lanes, pixel = k.reducer, k.lanes, Variable(start)
    with k.loop(0, k.channels, lanes) as slot:
        kept.at(slot).store(reducer.identity())

    def add(at_once: int) -> None:
        with k.repeat_while(lambda: pixel.value + at_once <= start + length):
            pixels = [k.axes[0].move(source, pixel.value + n).opaque() for n in range(at_once)]
            with k.loop(0, k.channels, lanes) as slot:
                cells = [each.at(minimum(slot, k.channels - lanes)).load(lanes) for each in pixels]
                state = reducer.combine(kept.at(slot).load(lanes), reducer.fold_checked(cells))
                reducer.check_total(state)
                kept.at(slot).store(state)
            pixel.value += at_once

    for at_once in (8, 1) if k.reduction.is_cheap else (1,):
        add(at_once)


def _merge(k: PoolKernel, kept: Cells, count: Value, pitch: Operand, result: Cells) -> None:
    reducer, lanes, channels = k.reducer, k.lanes, k.spec.channels
    cells = k.count(k.axes[0].length)

    def merged(slot: Operand) -> State:
        total = Running(reducer, reducer.identity())
        with k.loop(0, count) as piece:
            total.add(kept.at(piece * pitch + slot).load(lanes))
        return total.state

    if channels:
        phases = [merged(slot) for slot in range(0, math.lcm(lanes, channels), lanes)]
        for channel in range(channels):
            state = one_channel(reducer, phases, channel, channels, 1)
            result.at(channel).store(reducer.finish(state, cells))
    else:
        with k.loop(0, k.channels, lanes) as slot:
            result.at(minimum(slot, k.channels - lanes)).store(reducer.finish(merged(slot), cells))
