"""Small windows, channels last. Lanes are channels; a block of pixels shares its columns."""

from __future__ import annotations

from typing import Any

from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.unrolled import (
    Line,
    mask_padding,
    sliding_merges,
    spread,
    sweep,
    taps,
)
from lanewise._cpu.pooling.problem import Spec
from lanewise._cpu.pooling.small_windows import Unrolled
from lanewise._cpu.tasks import tiles
from lanewise._ir import Value, maximum, minimum
from lanewise._math.reducers import State


def generate(spec: Spec, target: Target) -> Any:
    frame, window = Frame(spec, target), spec.strategy
    assert isinstance(window, Unrolled)
    b, reducer, lanes, (*outer, inner) = frame.b, frame.reducer, frame.lanes, frame.axes
    channel_tile, segment = next(frame.words), next(frame.words)
    grid = [tiles(frame.channels, channel_tile), tiles(inner.total, segment)]
    grid += [*frame.batch_totals, *(axis.total for axis in outer)]
    size, stride, block = window.sizes[-1], window.stride, window.block

    with frame.tasks(grid) as (channel_index, segment_index, *indices):
        source, result = frame.plane(indices[: spec.batch_rank])
        lines, outer_count = [Line(source, b.constant(0))], b.constant(1)
        for axis, index, height in zip(
            outer, indices[spec.batch_rank :], window.sizes, strict=False
        ):
            lines = spread(lines, axis, taps(axis, index, height), window.is_padded)
            result = result.at(index * axis.result_step)
            outer_count *= axis.counted(axis.start(index), axis.start(index) + height)
        first_channel = channel_index * channel_tile
        last_channel = minimum(first_channel + channel_tile, frame.channels)

        def emit_block(first: Value, is_edge: bool) -> None:
            if is_edge:
                first = maximum(minimum(first, inner.total - block), 0)
            start = inner.start(first)
            outputs = [first + pixel for pixel in range(block)]
            if is_edge:
                outputs = [minimum(output, inner.total - 1) for output in outputs]
            starts = [start + pixel * stride for pixel in range(block)]
            counts = [
                frame.count(
                    outer_count * (maximum(inner.counted(at, at + size), 1) if is_edge else size)
                )
                for at in starts
            ]
            with b.loop(first_channel, last_channel, lanes) as unclamped:
                channel = minimum(unclamped, frame.channels - lanes)
                if is_edge:
                    rows = [line.source.at(channel).opaque() for line in lines]
                else:
                    corner = start * inner.source_step + channel
                    rows = [line.source.at(corner).opaque() for line in lines]

                def column(offset: int) -> State:
                    cell = inner.clamp(start + offset) if is_edge else b.constant(offset)
                    cells = [row.at(cell * inner.source_step).load(lanes) for row in rows]
                    if is_edge and window.masks_padding:
                        outside = inner.outside(start + offset)
                        cells = [
                            mask_padding(reducer, vector, outside, line.outside)
                            for vector, line in zip(cells, lines, strict=True)
                        ]
                    return reducer.fold(cells)

                state_from = sliding_merges(reducer, column, size, window.dilation)
                values = [reducer.finish(state_from(p * stride), counts[p]) for p in range(block)]
                # Backwards: past the end of a short line, outputs fall on the last real one.
                for output, value in reversed(list(zip(outputs, values, strict=True))):
                    result.at(channel).at(output * inner.result_step).store(value)

        first = segment_index * segment
        last = minimum(first + segment, inner.total)
        sweep(frame, first, last, block, stride, lines if window.masks_padding else [], emit_block)
    return frame.finish()
