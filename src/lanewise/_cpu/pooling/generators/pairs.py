"""Sums of narrow cells that halve a line. One instruction adds neighbours and widens them."""

from __future__ import annotations

from typing import Any

from lanewise._core.dtypes import U32
from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.blocks import Blocks
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.problem import Spec
from lanewise._cpu.pooling.small_windows import Unrolled, pair_group
from lanewise._ir import Value, join, pick
from lanewise._ir.pairs import add_pairs
from lanewise._math.reducers import State


def generate(spec: Spec, target: Target) -> Any:
    assert isinstance(spec.strategy, Unrolled)
    frame, window = Frame(spec, target), spec.strategy
    blocks, (*_, inner), channels = Blocks(frame, window), frame.axes, window.channels
    pairing = _Pairing(frame, channels)

    def across(lines: list[Source]) -> State:
        return frame.reducer.merge([(pairing.sums(line),) for line in lines])

    with (
        blocks.each(lambda first, last: (first, last), strays=False) as block,
        frame.b.overlapping_loop(
            block.first, block.last, pairing.group, inner.total - pairing.group
        ) as output,
    ):
        place = (2 * output + inner.offset) * channels
        blocks.prefetch(block.lines, place, 2 * pairing.group * channels)
        states = blocks.merges([line.at(place) for line in block.lines], across)
        for result, state in zip(block.results, states, strict=True):
            blocks.prefetch_result(result.at(output * channels), pairing.group * channels)
            (value,) = frame.reducer.finish(state, None)
            result.at(output * channels).store([pairing.without_gaps(value)])
    return frame.finish()


class _Pairing:
    """Each 128 bits hold whole pairs of pixels. With three channels, a quarter is left over."""

    def __init__(self, frame: Frame, channels: int) -> None:
        self.lanes, self.channels = frame.lanes, channels
        self.group = pair_group(frame.source.dtype, frame.lanes, channels)
        self.block = 128 // frame.source.dtype.bits
        self.used = self.block - self.block % (2 * channels)

    def sums(self, line: Source) -> Value:
        blocks = self.lanes // self.block
        halves = (self._paired(line, range(at, at + blocks)) for at in (0, blocks))
        return join([add_pairs(cells) for cells in halves])

    def without_gaps(self, results: Value) -> Value:
        if self.used == self.block:
            return results
        # Within blocks first, so that what crosses them is whole words.
        kept = [lane for lane in range(self.block) if 2 * lane % self.block < self.used]
        starts, spare = range(0, self.lanes, self.block), [None] * (self.block - self.used)
        lanes = [lane for at in starts for lane in (*(at + lane for lane in kept), *spare)]
        words = pick([results.fenced()], lanes).fenced().view(U32)
        full = [word for word in range(words.lanes) if word % 4 < 3]
        closed = pick([words], [*full, *[None] * (words.lanes - len(full))]).fenced()
        return pick([closed], range(len(full)))

    def _paired(self, line: Source, blocks: range) -> Value:
        """Puts each cell beside the one of its channel in the next pixel."""
        channels, starts = self.channels, [block * self.used for block in blocks]
        if self.used == self.block:
            cells, loads = line.at(starts[0]).load(self.lanes), starts
        else:
            last = 2 * self.group * channels - self.block  # So that no load passes the group.
            loads = [min(start, last) for start in starts]
            cells = join([line.at(load).load(self.block) for load in loads]).fenced()
        order = [
            lane // 2 // channels * 2 * channels + lane % 2 * channels + lane // 2 % channels
            for lane in range(self.used)
        ]
        order += order[: self.block - self.used]
        shifts = (start - load for start, load in zip(starts, loads, strict=True))
        lanes = [n * self.block + shift + lane for n, shift in enumerate(shifts) for lane in order]
        return pick([cells], lanes)
