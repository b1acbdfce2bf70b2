"""Generates `pool_planes`: any windows on small planes, transposed so that each is one lane."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS
from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._codegen.cpu.tasks import tiles
from lanewise._codegen.trees import product
from lanewise._core.dtypes import I64
from lanewise._ir import (
    Pointer,
    Value,
    Variable,
    clear_bytes,
    copy_short,
    join,
    maximum,
    minimum,
    pick,
    select,
    transpose_blocks,
)
from lanewise._ops.pool.cpu.kernel import PoolKernel, store_count
from lanewise._ops.pool.cpu.separable.passes import Passes, dense
from lanewise._ops.pool.cpu.separable.sizing import Separable
from lanewise._ops.pool.cpu.separable.slide import slide_axes
from lanewise._ops.pool.cpu.window_table import WindowTable, each_output


@PoolKernel.generator
def generate(k: PoolKernel, spec: Separable) -> None:
    overlaps, short, channels, _, prefetches = spec
    lanes, batch, elements = k.lanes, k.batch[-1], k.read(k.slots.own.elements)
    buffers = k.reserve(elements), k.reserve(elements)
    tables = [WindowTable(k, axis, axis.total) for axis in k.axes]
    for table, overlap in zip(tables, overlaps, strict=True):
        table.load(k.constant(0), pivots=overlap)
        table.start, table.stop = k.constant(0), table.axis.length  # Unused cells are held too.
    counts, positions = _flat_counts(k, tables, channels), _flat_positions(k, channels)
    cells = product(axis.length for axis in k.axes) * channels
    outputs = product(axis.total for axis in k.axes) * channels

    with k.tasks([*k.batch_totals[:-1], tiles(batch.total, lanes)]) as (*indices, group):
        source, result = k.plane([*indices, minimum(group * lanes, batch.total - lanes)])
        _transpose_in(k, source, positions, cells, buffers[0], prefetches)
        shape = [axis.length for axis in k.axes]
        passes = [(axis, table, overlaps[axis]) for axis, table in enumerate(tables)]
        line = k.constant(channels * lanes)
        if short:
            Passes(k, tables, short, line).run(dense(buffers[0], shape, line), buffers[::-1], line)
            pooled = buffers[len(tables) % 2]
        else:
            pooled, _ = slide_axes(k, buffers, shape, line, passes)
        _transpose_out(k, pooled, counts, outputs, result, prefetches)


def _flat_counts(k: PoolKernel, tables: Sequence[WindowTable], channels: int) -> Source:
    """Store each output element's divisor in the rest of the scratch memory."""
    counts = Source(k.scratch, k.reducer.count_type)
    if k.is_counted:
        with each_output(k, tables) as output:
            store_count(k, counts, output.number, channels, output.counted)
    return counts


def _flat_positions(k: PoolKernel, channels: int) -> Source:
    """Store each input element's index in the rest of the scratch, in place of divisors."""
    positions = Source(k.scratch, I64)
    if k.reduction.index_type:
        with ExitStack() as loops:
            number, place = k.constant(0), k.source
            for axis in k.axes:
                cell = loops.enter_context(k.loop(0, axis.length))
                number, place = number * axis.length + cell, axis.move(place, cell)
            slot = positions.at(number * channels).pointer
            slot.store(k.index(place.position).splat(FEW_CHANNELS))
    return positions


def _prefetch_next_planes(planes: Pointer, vector_bytes: int, vector: Value, count: int) -> None:
    """Prefetch the next group of planes in memory order, as fast as this group is consumed."""
    (planes + vector * vector_bytes).prefetch(count * vector_bytes)


def _transpose_in(
    k: PoolKernel, source: Source, positions: Source, cells: Value, target: Cells, prefetches: bool
) -> None:
    """Transpose planes into lanes. Each load is 128 bits, so no shuffle crosses a block."""
    lanes, step = k.lanes, k.batch[-1].source_step
    block = min(lanes, 128 // source.dtype.bits)
    spill = Source(k.stack(16 * lanes), source.dtype)
    first, pitch = Variable(source.pointer), Variable(step)
    with k.when(cells < block, rarely=True):
        clear_bytes(spill.pointer, k.constant(block * lanes * source.dtype.itemsize))
        with k.loop(0, lanes) as plane:
            size = cells * source.dtype.itemsize
            copy_short(spill.at(plane * block).pointer, source.at(plane * step).pointer, size, 8, 1)
        first.value, pitch.value = spill.pointer, k.constant(block)
    with k.overlapping_loop(0, cells, block, maximum(cells - block, 0)) as cell:
        at = Source(first.value, source.dtype).at(cell).opaque()
        if prefetches:
            _prefetch_next_planes(source.pointer, source.dtype.itemsize * lanes, step + cell, block)
        pieces = [at.at(plane * pitch.value).load(block) for plane in range(lanes)]
        vectors = transpose_blocks([join(pieces[row::block]) for row in range(block)])
        with k.reducer.nan_check() as check:
            for offset, vector in enumerate(vectors):
                place = source._replace(position=positions.at(cell + offset).load(1))
                target.at(cell * lanes).at(offset * lanes).store(
                    k.reducer.lift(k.locate(check(vector), place))
                )


def _transpose_out(
    k: PoolKernel, pooled: Cells, counts: Source, outputs: Value, result: Cells, prefetches: bool
) -> None:
    lanes, step = k.lanes, k.batch[-1].result_step
    # Transpose whole vectors, which halves the stores, if a square of them fits in registers.
    block = lanes if lanes <= 8 else min(lanes, 128 // result.dtypes[0].bits)
    spill = Cells(tuple(k.stack(block * lanes * d.itemsize) for d in result.dtypes), result.dtypes)
    is_short = outputs < block
    target, pitch = spill.if_else(is_short, result), select(is_short, k.constant(block), step)
    with k.overlapping_loop(0, outputs, block, maximum(outputs - block, 0)) as output:
        values = [
            k.reducer.finish(
                pooled.at(output * lanes).at(offset * lanes).load(lanes),
                counts.at(output + offset).load(1) if k.is_counted else None,
            )
            for offset in range(block)
        ]
        turned = [transpose_blocks(part) for part in zip(*values, strict=True)]
        at = target.at(output).opaque()
        for pointer, dtype in zip(*result, strict=True) if prefetches else ():
            _prefetch_next_planes(pointer, dtype.itemsize * lanes, step + output, block)
        for plane in range(lanes):
            cells = range(plane - plane % block, plane - plane % block + block)
            at.at(plane * pitch).store([pick([part[plane % block]], cells) for part in turned])
    with k.when(is_short), k.loop(0, lanes) as lane:
        result.at(lane * step).store_first(spill.at(lane * block).load(block), outputs)
