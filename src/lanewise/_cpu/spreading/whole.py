"""Generates the gradient of a global average: one share, stored in every cell of its plane."""

from __future__ import annotations

import itertools
from typing import Any

from lanewise._core.dtypes import F64
from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.pooling.generators.frame import BatchAxis
from lanewise._cpu.spreading.sizing import WholeSpec
from lanewise._cpu.tasks import kernel_builder, prefetch_stores, tiles, walk, words_at
from lanewise._ir import Value, convert, minimum


def generate(spec: WholeSpec, target: Target) -> Any:
    b = kernel_builder(target)
    (parameters, arrays, _), lanes = b.pointers, spec.lanes
    words = words_at(parameters)
    divisor, channels, cells, cell_step, segment, planes = itertools.islice(words, 6)
    *others, batch = (BatchAxis(words) for _ in range(spec.batch_rank))
    dy, dx = (Source((arrays + 8 * slot).load_pointer(), spec.dtype) for slot in (0, 1))
    divisor = convert(divisor.view(F64), spec.accumulator)

    def share(gradient: Value) -> Value:
        # Adding zero turns -0 into 0, as the general kernel's sum does.
        return convert(convert(gradient, spec.accumulator) / divisor + 0.0, spec.dtype)

    def store(place: Source, value: Value) -> None:
        prefetch_stores(place.pointer, value.lanes * spec.dtype.itemsize)
        place.pointer.store(value)

    grid = [*(axis.total for axis in others), tiles(batch.total, planes), tiles(cells, segment)]
    with walk(b.integers[0], b.integers[1], grid) as (*indices, group, index):
        for axis, at in zip(others, indices, strict=True):
            dy, dx = dy.at(at * axis.result_step), dx.at(at * axis.source_step)
        first = index * segment
        last = minimum(first + segment, cells)
        with b.loop(group * planes, minimum((group + 1) * planes, batch.total)) as plane:
            source, result = dy.at(plane * batch.result_step), dx.at(plane * batch.source_step)
            if spec.has_channels:
                top = result.at(first * cell_step)
                with b.overlapping_loop(0, channels, lanes, channels - lanes) as channel:
                    top.at(channel).pointer.store(share(source.at(channel).load(lanes)))
                with b.loop(first + 1, last) as cell:
                    pixel, wide = result.at(cell * cell_step), 4 * lanes
                    done = channels // wide * wide
                    with b.loop(0, done, wide) as channel:
                        store(pixel.at(channel), top.at(channel).load(wide))
                    with b.overlapping_loop(done, channels, lanes, channels - lanes) as channel:
                        store(pixel.at(channel), top.at(channel).load(lanes))
            else:
                vector = share(source.load(1)).splat(lanes)
                with b.loop(first, last - lanes, lanes) as cell:
                    store(result.at(cell), vector)
                result.at(last - lanes).pointer.store(vector)
    b.finish(0)
    return b.module
