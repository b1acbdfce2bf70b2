"""Generates `pool_pixels`: small windows, channels last, with channels as the lanes."""

from __future__ import annotations

from lanewise._codegen.cpu.cells import Source
from lanewise._core.dtypes import integer
from lanewise._ir import Value, Variable, convert, minimum, select
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.small_windows.blocks import Block, Blocks
from lanewise._ops.pool.cpu.small_windows.sizing import Interior, Unrolled
from lanewise._ops.pool.math.reducers import State


@PoolKernel.generator
def generate(k: PoolKernel, window: Unrolled) -> None:
    _Pixels(k, window).generate()


class _Pixels:
    def __init__(self, k: PoolKernel, window: Unrolled) -> None:
        self.k, self.window, self.blocks, self.inner = k, window, Blocks(k, window), k.axes[-1]
        self.interior: Interior = k.read(k.slots.own.interior)

    def generate(self) -> None:
        k, inner = self.k, self.inner

        def reads(first: Value, last: Value) -> tuple[Value, Value]:
            return inner.clamp(inner.start(first)) * inner.source_step, k.constant(0)

        checks_edge = self.window.overlaps and k.reduction.nans == "assume_none"
        has_edges = self.window.is_padded or checks_edge
        with self.blocks.each(reads, overreads=False) as block:
            if not has_edges:
                self._inside(block, block.first, block.last)
            else:
                pixel, stop = Variable(block.first), minimum(self.interior.stop, block.last)
                with k.repeat_while(lambda: pixel.value < block.last):
                    is_inside = (pixel.value >= self.interior.start) & (pixel.value < stop)
                    inside, edge = k.branch(is_inside)
                    with inside:
                        self._inside(block, pixel.value, stop)
                        pixel.value = stop
                    with edge:
                        self._pixel(block, pixel.value, k.channels, is_edge=True)
                        pixel.value += 1

    def _inside(self, block: Block, first: Value, last: Value) -> None:
        # With stride 1, treat dense pixels as one long pixel, so that only the last has a tail.
        together = (
            select(self.interior.is_flat > 0, last - first, 1) if self.window.stride == 1 else 1
        )
        with self.k.loop(first, last, together) as pixel:
            self._pixel(block, pixel, self.k.channels * together, is_edge=False)

    def _pixel(self, block: Block, pixel: Value, width: Value, is_edge: bool) -> None:
        k, window, inner, lanes = self.k, self.window, self.inner, self.k.lanes
        reducer, start = k.reducer, inner.start(pixel)
        cells = [start + tap for tap in range(0, window.span, window.dilation)]
        nearest = [inner.clamp(cell) if is_edge else cell for cell in cells]
        offsets = [cell * inner.source_step for cell in nearest]
        counted = inner.counted(start, start + window.span) if is_edge else k.constant(len(cells))
        counts = [k.count_or_shift(start, count, counted) for count in block.counts]
        bits = integer(k.source.dtype.bits, signed=True)
        # Hide the masks from LLVM, which would turn a select on a scalar into a branch.
        masks = [
            convert((~inner.outside(cell)).opaque(), bits).splat(lanes)
            for cell in (cells if is_edge and window.masks_padding else [])
        ]
        checked = window.stride if window.overlaps and not is_edge else len(cells)

        with k.loop(0, width, lanes) as unclamped, reducer.nan_check() as check:
            channel = minimum(unclamped, width - lanes)
            places = [(channel + offset).opaque() for offset in offsets]

            def load(line: Source, tap: int) -> Value:
                vector = line.at(places[tap]).load(lanes)
                vector = check(vector) if tap < checked and not reducer.keeps_nan else vector
                vector = k.locate(vector, inner.move(line, nearest[tap] - start))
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
                if reducer.keeps_nan:
                    check(state[0])
                self.blocks.prefetch_result(result.at(place), lanes)
                result.at(place).store(reducer.finish(state, count))
