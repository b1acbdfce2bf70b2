"""Sums of narrow cells that halve a line. One instruction adds neighbours and widens them."""

from __future__ import annotations

from typing import Any

from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.blocks import Blocks
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.problem import Spec
from lanewise._cpu.pooling.small_windows import Unrolled
from lanewise._ir import join, pick
from lanewise._ir.pairs import add_pairs
from lanewise._math.reducers import State


def generate(spec: Spec, target: Target) -> Any:
    assert isinstance(spec.strategy, Unrolled)
    frame, window, lanes = Frame(spec, target), spec.strategy, spec.lanes
    blocks, (*_, inner), channels = Blocks(frame, window), frame.axes, window.channels
    group = lanes // channels
    # Each cell goes beside the one of its channel in the next pixel.
    paired = [
        pair + side + channel
        for pair in range(0, lanes, 2 * channels)
        for channel in range(channels)
        for side in (0, channels)
    ]

    def along(line: Source) -> State:
        return (join([add_pairs(pick([line.at(at).load(lanes)], paired)) for at in (0, lanes)]),)

    with (
        blocks.each(lambda first, last: (first, last), strays=False) as block,
        frame.b.overlapping_loop(block.first, block.last, group, inner.total - group) as output,
    ):
        place = (2 * output + inner.offset) * channels
        blocks.prefetch(block.lines, place, 2 * lanes)
        lines = [line.at(place) for line in block.lines]
        states = blocks.merges(lines, lambda level: frame.reducer.merge([*map(along, level)]))
        for result, state in zip(block.results, states, strict=True):
            blocks.prefetch_result(result.at(output * channels), lanes)
            result.at(output * channels).store(frame.reducer.finish(state, None))
    return frame.finish()
