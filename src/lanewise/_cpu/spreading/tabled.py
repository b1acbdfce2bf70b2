"""Generates the gradient of an average on small planes, whose geometry is all in tables."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

from lanewise._core.dtypes import I64, integer
from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.pooling.generators.frame import BatchAxis
from lanewise._cpu.spreading.sizing import TabledSpec
from lanewise._cpu.tasks import kernel_builder, walk, words_at
from lanewise._ir import convert


def generate(spec: TabledSpec, target: Target) -> Any:
    b, wide, lanes = kernel_builder(target), spec.accumulator, spec.lanes
    parameters, arrays, scratch = b.pointers
    words, flags = words_at(parameters), integer(wide.bits, signed=True)
    dy_extent, windows, row, pitch, height, line_step = itertools.islice(words, 6)
    pair_count, column_count = itertools.islice(words, 2)
    batch = [BatchAxis(words) for _ in range(spec.batch_rank)]
    divisors, pairs, lines, columns, masks = (
        Source(parameters + 8 * next(words), dtype) for dtype in (wide, I64, I64, I64, flags)
    )
    dy, dx = (Source((arrays + 8 * slot).load_pointer(), spec.dtype) for slot in (0, 1))
    dy_end, sums = dy.at(dy_extent).pointer, Source(scratch, wide)
    shares = sums.at(pair_count * pitch)

    with walk(b.integers[0], b.integers[1], [axis.total for axis in batch]) as indices:
        for axis, index in zip(batch, indices, strict=True):
            dy, dx = dy.at(index * axis.result_step), dx.at(index * axis.source_step)
        with b.loop(0, windows, lanes) as window:
            gradient = convert(dy.at(window).pointer.load_before(dy_end, spec.dtype, lanes), wide)
            # Adding zero turns -0 into 0, as the general kernel's sum does.
            shares.at(window).pointer.store(gradient / divisors.at(window).load(lanes) + 0.0)
        with b.loop(0, row, lanes) as at:
            shares.at(windows + at).pointer.store(b.constant(0, wide, lanes))
        with b.loop(0, row, lanes) as at, b.loop(0, pair_count) as pair:
            upper, lower = (shares.at(pairs.at(2 * pair + n).load(1) + at) for n in (0, 1))
            sums.at(pair * pitch + at).pointer.store(upper.load(lanes) + lower.load(lanes))
        with b.loop(0, column_count) as column:
            cell, first = (columns.at(2 * column + n).load(1) for n in (0, 1))
            covered = [
                masks.at((column * spec.taps + tap) * lanes).load(lanes) for tap in range(spec.taps)
            ]
            with b.loop(0, height) as line:
                taps = sums.at(lines.at(line).load(1) * pitch + first)
                terms = (
                    (taps.at(tap).load(1).view(flags) & mask).view(wide)
                    for tap, mask in enumerate(covered)
                )
                total = convert(functools.reduce(operator.add, terms), spec.dtype)
                dx.at(line * line_step + cell).pointer.store(total)
    b.finish(0)
    return b.module
