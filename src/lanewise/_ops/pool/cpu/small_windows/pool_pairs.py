"""Generates `pool_pairs`: sums of narrow cells by twos, with a widening pairwise add."""

from __future__ import annotations

from lanewise._codegen.cpu.cells import Source
from lanewise._ir import join, pick
from lanewise._ir.pairs import add_pairs
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.small_windows.blocks import Blocks
from lanewise._ops.pool.cpu.small_windows.sizing import Unrolled
from lanewise._ops.pool.math.reducers import State
from lanewise._ops.pool.math.reducers.gaps import Counted


@PoolKernel.generator
def generate(k: PoolKernel, window: Unrolled) -> None:
    lanes, reducer = k.lanes, k.reducer
    blocks, (*_, inner), channels = Blocks(k, window), k.axes, window.channels
    group = lanes // channels
    # The lane order that puts each cell beside the same channel of the next pixel.
    paired = [
        pair + side + channel
        for pair in range(0, lanes, 2 * channels)
        for channel in range(channels)
        for side in (0, channels)
    ]

    def along(line: Source) -> State:
        vectors = (pick([line.at(at).load(lanes)], paired) for at in (0, lanes))
        terms = (reducer.terms(v) if isinstance(reducer, Counted) else (v,) for v in vectors)
        return tuple(
            join([add_pairs(term.view(k.source.dtype)) for term in halves]).view(part)
            for part, *halves in zip(reducer.parts, *terms, strict=True)
        )

    with (
        blocks.each(lambda first, last: (first, last), overreads=False) as block,
        k.overlapping_loop(block.first, block.last, group, inner.total - group) as output,
    ):
        place = (2 * output + inner.offset) * channels
        blocks.prefetch(block.lines, place, 2 * lanes)
        lines = [line.at(place) for line in block.lines]
        states = blocks.merges(lines, lambda level: reducer.merge([*map(along, level)]))
        for result, state in zip(block.results, states, strict=True):
            blocks.prefetch_result(result.at(output * channels), lanes)
            result.at(output * channels).store(reducer.finish(state, None))
