"""Generates the gradient of an average: the walk over its lines, and the sums for each."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from lanewise._core.dtypes import F64, I64
from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.pooling.generators.frame import BatchAxis
from lanewise._cpu.spreading.along import METHODS, Line
from lanewise._cpu.spreading.axis import SpreadAxis
from lanewise._cpu.spreading.sizing import Spec
from lanewise._cpu.tasks import kernel_builder, tiles, walk, words_at
from lanewise._ir import Pointer, Value, Variable, convert, maximum, minimum


def generate(spec: Spec, target: Target) -> Any:
    b = kernel_builder(target)
    parameters, arrays, scratch = b.pointers
    words = words_at(parameters)
    divisor, dy_extent, channels, segment, most_windows, elements = itertools.islice(words, 6)
    batch = [BatchAxis(words) for _ in range(spec.batch_rank)]
    *outer, inner = (SpreadAxis(words, spec.is_dilated) for _ in range(spec.rank))
    dy, dx = (Source((arrays + 8 * slot).load_pointer(), spec.dtype) for slot in (0, 1))
    wide, lanes = spec.accumulator, target.lanes(max(spec.dtype.bits, 32))
    channels = b.constant(spec.channels) if spec.channels else channels
    dy_end, counts = dy.at(dy_extent).pointer, Source(scratch, wide)
    line = Line(
        spec,
        inner,
        channels,
        counts.at(elements),
        Source(counts.at(2 * elements).pointer, I64),
        most_windows,
    )
    method, prepared = METHODS[spec.method](line), Variable(b.constant(-1))
    first_window, windows, same_until = (Variable(b.constant(0)) for _ in range(3))

    grid = [tiles(inner.length, segment), *(a.total for a in batch), *(a.length for a in outer)]
    with walk(b.integers[0], b.integers[1], grid) as (index, *indices):
        first = index * segment
        last = minimum(first + segment, inner.length)
        with b.when(prepared.value.differs(index), rarely=True):
            prepared.value, first_window.value = index, inner.first_touching(first)
            windows.value = maximum(inner.stop_touching(last - 1) - first_window.value, 0)
            with b.loop(0, windows.value) as window, b.loop(0, channels, lanes) as channel:
                count = (
                    inner.count(first_window.value + window)
                    if spec.is_counted
                    else divisor.view(F64)
                )
                counts.at(window * channels + channel).pointer.store(
                    convert(count, wide).splat(lanes)
                )
            method.prepare(first, last, first_window.value, windows.value)

        source, result = dy.at(first_window.value * channels), dx
        for axis, position in zip(batch, indices, strict=False):
            source, result = (
                source.at(position * axis.result_step),
                result.at(position * axis.source_step),
            )
        places = list(zip(outer, indices[spec.batch_rank :], strict=True))
        for pooled, cell in places:
            result = result.at(cell * pooled.source_step)

        with ExitStack() as unless_repeated:
            if places and spec.repeats_lines:
                pooled, cell = places[-1]
                repeated, new = b.branch((cell > 0) & (cell < same_until.value))
                with repeated:
                    start = result.at(first * channels)
                    size = (last - first) * channels * spec.dtype.itemsize
                    start.pointer.copy(start.at(-pooled.source_step).pointer, size)
                unless_repeated.enter_context(new)
                same_until.value = pooled.next_change(cell)
            sums = method.sums(first, first_window.value)
            _add_shares(spec, places, source, dy_end, counts, sums, windows.value * channels)
            method.write(result, first, last, first_window.value, windows.value)
    b.finish(0)
    return b.module


def _add_shares(
    spec: Spec,
    places: Sequence[tuple[SpreadAxis, Value]],
    dy: Source,
    dy_end: Pointer,
    counts: Source,
    sums: Source,
    length: Value,
) -> None:
    """Sums the lines of windows that cover a line of cells, each divided by its count."""
    b, wide = length.builder, spec.accumulator
    lanes = b.target.lanes(max(spec.dtype.bits, 32))
    with b.loop(0, length, lanes) as element:
        sums.at(element).pointer.store(b.constant(0, wide, lanes))
    with ExitStack() as loops:
        outer_count = b.constant(1)
        for axis, cell in places:
            touching = axis.first_touching(cell), axis.stop_touching(cell)
            window = loops.enter_context(axis.windows_of(cell, *touching))
            dy = dy.at(window * axis.result_step)
            outer_count *= axis.count(window) if spec.is_counted else 1
        with b.loop(0, length, lanes) as element:
            gradient = convert(dy.at(element).pointer.load_before(dy_end, spec.dtype, lanes), wide)
            share = gradient / (counts.at(element).load(lanes) * convert(outer_count, wide))
            sums.at(element).pointer.store(sums.at(element).load(lanes) + share)
