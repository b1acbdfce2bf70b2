"""Small windows, channels last. Lanes are channels."""

from __future__ import annotations

import itertools
from typing import Any

from lanewise._core.dtypes import integer
from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.blocks import Block, Blocks
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.problem import Spec
from lanewise._cpu.pooling.small_windows import Unrolled
from lanewise._ir import Value, Variable, convert, minimum, select
from lanewise._math.reducers import State


def generate(spec: Spec, target: Target) -> Any:
    return _Pixels(spec, target).generate()


class _Pixels:
    def __init__(self, spec: Spec, target: Target) -> None:
        assert isinstance(spec.strategy, Unrolled)
        self.frame, self.window = Frame(spec, target), spec.strategy
        self.blocks, self.inner = Blocks(self.frame, self.window), self.frame.axes[-1]
        self.inside_start, self.inside_stop, self.is_flat = itertools.islice(self.frame.words, 3)

    def generate(self) -> Any:
        frame, b, inner = self.frame, self.frame.b, self.inner

        def reads(first: Value, last: Value) -> tuple[Value, Value]:
            return inner.clamp(inner.start(first)) * inner.source_step, b.constant(0)

        has_edges = self.window.is_padded or (
            self.window.skims and frame.reduction.nans == "screen"
        )
        with self.blocks.each(reads, strays=False) as block:
            if not has_edges:
                self._inside(block, block.first, block.last)
            else:
                pixel, stop = Variable(block.first), minimum(self.inside_stop, block.last)
                with b.repeat_while(lambda: pixel.value < block.last):
                    inside, edge = b.branch(
                        (pixel.value >= self.inside_start) & (pixel.value < stop)
                    )
                    with inside:
                        self._inside(block, pixel.value, stop)
                        pixel.value = stop
                    with edge:
                        self._pixel(block, pixel.value, frame.channels, is_edge=True)
                        pixel.value += 1
        return frame.finish()

    def _inside(self, block: Block, first: Value, last: Value) -> None:
        # With stride 1, dense pixels are one long pixel, and only the last has a ragged end.
        together = select(self.is_flat > 0, last - first, 1) if self.window.stride == 1 else 1
        with self.frame.b.loop(first, last, together) as pixel:
            self._pixel(block, pixel, self.frame.channels * together, is_edge=False)

    def _pixel(self, block: Block, pixel: Value, width: Value, is_edge: bool) -> None:
        frame, window, inner, lanes = self.frame, self.window, self.inner, self.frame.lanes
        reducer, start = frame.reducer, inner.start(pixel)
        cells = [start + tap for tap in range(0, window.span, window.dilation)]
        nearest = [inner.clamp(cell) if is_edge else cell for cell in cells]
        offsets = [cell * inner.source_step for cell in nearest]
        counted = (
            inner.counted(start, start + window.span) if is_edge else frame.b.constant(len(cells))
        )
        counts = [frame.count_or_shift(start, count, counted) for count in block.counts]
        bits = integer(frame.source.dtype.bits, signed=True)
        # Opaque, because LLVM makes a branch of a select on a scalar.
        masks = [
            convert((~inner.outside(cell)).opaque(), bits).splat(lanes)
            for cell in (cells if is_edge and window.masks_padding else [])
        ]
        inspected = window.stride if window.skims and not is_edge else len(cells)

        with frame.b.loop(0, width, lanes) as unclamped, reducer.inspection() as inspect:
            channel = minimum(unclamped, width - lanes)
            places = [(channel + offset).opaque() for offset in offsets]

            def load(line: Source, tap: int) -> Value:
                vector = line.at(places[tap]).load(lanes)
                vector = inspect(vector) if tap < inspected and not reducer.shows_nan else vector
                vector = frame.locate(vector, inner.move(line, nearest[tap] - start))
                return reducer.masked(masks[tap], vector) if masks else vector

            def across(lines: list[Source]) -> State:
                fold = reducer.fold_in_order if len(lines) == 1 and not masks else reducer.fold
                return fold([load(line, tap) for line in lines for tap in range(len(cells))])

            self.blocks.prefetch(
                block.lines, offsets[0] + unclamped * window.stride, lanes * window.stride
            )
            place = (pixel * inner.result_step + channel).opaque()
            states = self.blocks.merges(block.lines, across)
            for result, state, count in zip(block.results, states, counts, strict=True):
                if reducer.shows_nan:
                    inspect(state[0])
                self.blocks.prefetch_result(result.at(place), lanes)
                result.at(place).store(reducer.finish(state, count))
