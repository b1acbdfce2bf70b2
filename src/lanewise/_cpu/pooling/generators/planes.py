"""Any windows on small planes. A vector's worth of planes is transposed, so each is one lane."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from lanewise._core.dtypes import I64
from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.cells import Cells, Source
from lanewise._cpu.pooling.generators.counts import store_count
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.passes import Passes, dense
from lanewise._cpu.pooling.generators.slide import slide_axes
from lanewise._cpu.pooling.generators.table import WindowTable
from lanewise._cpu.pooling.generators.tile import each_output
from lanewise._cpu.pooling.problem import FEW_CHANNELS, Spec
from lanewise._cpu.pooling.separable import Separable
from lanewise._cpu.tasks import tiles
from lanewise._ir import (
    Pointer,
    Value,
    Variable,
    join,
    maximum,
    minimum,
    pick,
    select,
    transpose_blocks,
)


def generate(spec: Spec, target: Target) -> Any:
    assert isinstance(spec.strategy, Separable)
    frame, (overlaps, short, channels, _, prefetches) = Frame(spec, target), spec.strategy
    b, lanes, batch = frame.b, frame.lanes, frame.batch[-1]
    elements = next(frame.words)
    buffers = frame.reserve(elements), frame.reserve(elements)
    tables = [WindowTable(frame, axis, axis.total) for axis in frame.axes]
    for table, overlap in zip(tables, overlaps, strict=True):
        table.load(b.constant(0), pivots=overlap)
        table.start, table.stop = b.constant(0), table.axis.length  # Unused cells are held too.
    counts, positions = _flat_counts(frame, tables, channels), _flat_positions(frame, channels)
    cells = functools.reduce(operator.mul, (axis.length for axis in frame.axes)) * channels
    outputs = functools.reduce(operator.mul, (axis.total for axis in frame.axes)) * channels

    with frame.tasks([*frame.batch_totals[:-1], tiles(batch.total, lanes)]) as (*indices, group):
        source, result = frame.plane([*indices, minimum(group * lanes, batch.total - lanes)])
        _transpose_in(frame, source, positions, cells, buffers[0], prefetches)
        shape = [axis.length for axis in frame.axes]
        passes = [(axis, table, overlaps[axis]) for axis, table in enumerate(tables)]
        line = b.constant(channels * lanes)
        if short:
            Passes(frame, tables, short, line).run(
                dense(buffers[0], shape, line), buffers[::-1], line
            )
            pooled = buffers[len(tables) % 2]
        else:
            pooled, _ = slide_axes(frame, buffers, shape, line, passes)
        _transpose_out(frame, pooled, counts, outputs, result, prefetches)
    return frame.finish()


def _flat_counts(frame: Frame, tables: Sequence[WindowTable], channels: int) -> Source:
    """Each output element's count, in the rest of the scratch memory."""
    counts = Source(frame.scratch, frame.reducer.count_type)
    if frame.is_counted:
        with each_output(frame, tables) as output:
            store_count(frame, counts, output.number, channels, output.counted)
    return counts


def _flat_positions(frame: Frame, channels: int) -> Source:
    """Each input element's index, in the scratch memory that only counts would use."""
    b, positions = frame.b, Source(frame.scratch, I64)
    if frame.reduction.index_type:
        with ExitStack() as loops:
            number, place = b.constant(0), frame.source
            for axis in frame.axes:
                cell = loops.enter_context(b.loop(0, axis.length))
                number, place = number * axis.length + cell, axis.move(place, cell)
            slot = positions.at(number * channels).pointer
            slot.store(b.index(place.position).splat(FEW_CHANNELS))
    return positions


def _prefetch_next_planes(planes: Pointer, vector_bytes: int, vector: Value, count: int) -> None:
    """In memory order, at the pace at which these planes are gone through side by side."""
    (planes + vector * vector_bytes).prefetch(count * vector_bytes)


def _transpose_in(
    frame: Frame, source: Source, positions: Source, cells: Value, target: Cells, prefetches: bool
) -> None:
    """Loads halves of vectors from different planes, so that no shuffle crosses 128 bits."""
    b, lanes, step = frame.b, frame.lanes, frame.batch[-1].source_step
    block = min(lanes, 128 // source.dtype.bits)
    spill = Source(b.stack(16 * lanes), source.dtype)
    first, pitch = Variable(source.pointer), Variable(step)
    with b.when(cells < block, rarely=True):
        spill.pointer.clear(b.constant(block * lanes * source.dtype.itemsize))
        with b.loop(0, lanes) as plane:
            size = cells * source.dtype.itemsize
            spill.at(plane * block).pointer.copy_short(source.at(plane * step).pointer, size, 8, 1)
        first.value, pitch.value = spill.pointer, b.constant(block)
    with b.overlapping_loop(0, cells, block, maximum(cells - block, 0)) as cell:
        at = Source(first.value, source.dtype).at(cell).opaque()
        if prefetches:
            _prefetch_next_planes(source.pointer, source.dtype.itemsize * lanes, step + cell, block)
        pieces = [at.at(plane * pitch.value).load(block) for plane in range(lanes)]
        vectors = transpose_blocks([join(pieces[row::block]) for row in range(block)])
        with frame.reducer.inspection() as inspect:
            for offset, vector in enumerate(vectors):
                place = source._replace(position=positions.at(cell + offset).load(1))
                target.at(cell * lanes).at(offset * lanes).store(
                    frame.reducer.lift(frame.locate(inspect(vector), place))
                )


def _transpose_out(
    frame: Frame, pooled: Cells, counts: Source, outputs: Value, result: Cells, prefetches: bool
) -> None:
    b, lanes, step = frame.b, frame.lanes, frame.batch[-1].result_step
    # Whole vectors halve the stores, if the registers can hold a square of them.
    block = lanes if lanes <= 8 else min(lanes, 128 // result.dtypes[0].bits)
    spill = Cells(tuple(b.stack(block * lanes * d.itemsize) for d in result.dtypes), result.dtypes)
    is_short = outputs < block
    target, pitch = spill.if_else(is_short, result), select(is_short, b.constant(block), step)
    with b.overlapping_loop(0, outputs, block, maximum(outputs - block, 0)) as output:
        values = [
            frame.reducer.finish(
                pooled.at(output * lanes).at(offset * lanes).load(lanes),
                counts.at(output + offset).load(1) if frame.is_counted else None,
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
    with b.when(is_short), b.loop(0, lanes) as lane:
        result.at(lane * step).store_first(spill.at(lane * block).load(block), outputs)
