"""Generates `pool_rows`: small windows, few channels. Shuffles along a line apply the stride.

Lines are reduced first, and edge masks are made once a call. At stride 1, a window's inner cells
are shuffled out of its ends. Windows of 3 by 2 hand their shared column on in registers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from lanewise._codegen.cpu.cells import Source
from lanewise._core.dtypes import I32, integer
from lanewise._ir import Value, blend, convert, maximum, minimum
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.small_windows.blocks import Block, Blocks
from lanewise._ops.pool.cpu.small_windows.sizing import Interior, Unrolled
from lanewise._ops.pool.cpu.small_windows.strider import StrideShuffler
from lanewise._ops.pool.math.reducers import NanCheck, Running, State


@PoolKernel.generator
def generate(k: PoolKernel, window: Unrolled) -> None:
    _Rows(k, window).generate()


class _Edge:
    """The first or last group of every line. Its masks and counts are worked out once a call."""

    def __init__(self, rows: _Rows, *, is_left: bool) -> None:
        output = rows.k.constant(0) if is_left else rows.inner.total - rows.group
        self._is_left = is_left
        k, inner, channels = rows.k, rows.inner, rows.channels
        self.output, self._rows, start = output, rows, inner.start(output)
        self._masks = {}
        for bits in {k.source.dtype.bits, k.reducer.parts[0].bits}:
            flags = integer(bits, signed=True)
            self._masks[bits] = Source(k.stack(rows.reach * channels * flags.itemsize), flags)
            with k.loop(0, rows.reach * channels if rows.window.is_padded else 0) as cell:
                inside = ~inner.outside(start + cell // channels)
                self._masks[bits].at(cell).store(convert(inside, flags))
        low, high = (
            convert(maximum(minimum(edge - start, rows.reach), 0), I32)
            for edge in (inner.counted_start, inner.counted_stop)
        )
        self.counts = {}
        for element in rows.vectors:
            pixels = [output // channels for output in rows.strider.outputs(element)]
            starts = k.vector([pixel * rows.window.stride for pixel in pixels], I32)
            counted = minimum(starts + rows.window.span, high) - maximum(starts, low)
            self.counts[element] = convert(counted, k.reducer.count_type)

    def mask_cells(self, offset: int, cells: Value) -> Value:
        if not self._may_be_padding(range(offset, offset + cells.lanes)):
            return cells
        inside = self._masks[cells.dtype.bits].at(offset).load(cells.lanes)
        return self._rows.reducer.masked(inside, cells)

    def mask_state(self, base: int, offset: int, state: State) -> State:
        strider = self._rows.strider
        if not self._may_be_padding([base + element for element in strider.loaded(offset)]):
            return state
        return tuple(
            blend(strider.load(self._masks[part.dtype.bits].at(base), offset), part, nothing)
            for part, nothing in zip(state, self._rows.reducer.identity(), strict=True)
        )

    def _may_be_padding(self, elements: Sequence[int]) -> bool:
        rows, window = self._rows, self._rows.window
        if not window.pads_by_half:
            return window.is_padded
        if self._is_left:
            return min(elements) < window.span // 2 * rows.channels
        real_pixels = (rows.group - 1) * window.stride + window.span - window.span // 2
        return max(elements) >= real_pixels * rows.channels


class _Rows:
    """Emits each line by groups. A group is the fewest output pixels that fill whole vectors."""

    def __init__(self, k: PoolKernel, window: Unrolled) -> None:
        self.k, self.window, self.blocks, self.inner = k, window, Blocks(k, window), k.axes[-1]
        self.reducer, self.lanes, self.channels = k.reducer, k.lanes, window.channels
        self.interior: Interior = k.read(k.slots.own.interior)
        self.group = math.lcm(self.lanes, self.channels) // self.channels
        self.vectors = range(0, self.group * self.channels, self.lanes)
        # The pixels that a group may load: what it needs, and the rest of its last vector.
        self.reach = self.group * self.window.stride + self.window.span - 1
        self.strider = StrideShuffler(self.reducer, self.window)
        carried_lines = range(self.window.block if self.window.carries else 0)
        self.carried = [Running(self.reducer, self.reducer.identity()) for _ in carried_lines]

    def generate(self) -> None:
        k, inner, group = self.k, self.inner, self.group
        overlaps = self.window.overlaps and k.reduction.nans == "assume_none" and not self.carried
        left, right = _Edge(self, is_left=True), _Edge(self, is_left=False)

        def reads(first: Value, last: Value) -> tuple[Value, Value]:
            # A partial last group overlaps earlier outputs, perhaps of the previous segment.
            start = inner.start(maximum(first - 2 * group, 0))
            stop = inner.start(minimum(last, inner.total - group)) + self.reach
            return start * self.channels, (stop - start) * self.channels

        with self.blocks.each(reads, overreads=self.window.overreads) as block:
            if self.window.is_padded or overlaps:
                with k.when(block.first < self.interior.start):
                    self._group(block, left.output, left)
            start = maximum(block.first, self.interior.start)
            stop = minimum(block.last, self.interior.stop)
            start_carry = functools.partial(self._start_carry, block)
            with k.overlapping_loop(
                start, stop, group, self.interior.last_group, start_carry
            ) as output:
                self._group(block, output, None)
            if self.window.is_padded:
                with k.when(block.last.equals(inner.total) & (self.interior.stop < inner.total)):
                    self._group(block, right.output, right)

    def _start_carry(self, block: Block, output: Value) -> None:
        """Load the carried column for a group that does not directly follow another."""
        if not self.carried:
            return
        start = self.inner.start(output)
        cell = maximum(start, 0)  # In place of padding, the nearest real cell.

        def load(line: Source) -> Value:
            cells = check(line.at(cell).load(1).splat(self.lanes))
            return self.k.locate(cells, self.inner.move(line, cell - start))

        with self.reducer.nan_check() as check:
            for carried, state in zip(self.carried, self._down(block.lines, load), strict=True):
                carried.state = state

    def _down(self, lines: Sequence[Source], load: Callable[[Source], Value]) -> list[State]:
        """Reduce one vector of columns down the window, for each output line."""
        if self.k.reduction.index_type and len(self.window.sizes) == 2:
            return [self.reducer.fold_in_order([*map(load, lines)])]
        return self.blocks.merges(lines, lambda level: self.reducer.fold([*map(load, level)]))

    def _group(self, block: Block, output: Value, edge: _Edge | None) -> None:
        k, window, channels = self.k, self.window, self.channels
        reducer, strider = self.reducer, self.strider
        start = output * window.stride + self.inner.offset
        place = start * channels
        self.blocks.prefetch(block.lines, place, self.group * channels * window.stride)
        for result in block.results:
            self.blocks.prefetch_result(result.at(output * channels), self.group * channels)
        lines = [line.at(place) for line in block.lines]
        with reducer.nan_check() as check:
            unit_stride = self._permuted if window.permutes else self._unit_stride
            states_at = (self._strided if window.stride > 1 else unit_stride)(
                lines, edge, (lambda cells: cells) if reducer.keeps_nan else check
            )

            def finish(element: int, state: State, count: Value) -> State:
                if reducer.keeps_nan:
                    check(state[0])
                counted = edge.counts[element] if edge else k.constant(window.sizes[-1])
                return reducer.finish(state, k.count_or_shift(start, count, counted))

            rows = list(enumerate(zip(block.results, block.counts, strict=True)))
            if strider.is_planar:
                for row, (result, count) in rows:
                    values = [finish(at, states_at(at)[row], count) for at in self.vectors]
                    strider.store_planar(result.at(output * channels), values)
                return
            for element in self.vectors:
                states = states_at(element)
                for row, (result, count) in rows:
                    value = finish(element, states[row], count)
                    result.at(output * channels + element).store(strider.in_order(value))

    def _unit_stride(
        self, lines: Sequence[Source], edge: _Edge | None, check: NanCheck
    ) -> Callable[[int], list[State]]:
        """Stride 1, by a load for each tap. Each input line is reduced once for the whole block."""
        reducer, window = self.reducer, self.window
        taps = range(0, window.span * self.channels, window.dilation * self.channels)

        def load(line: Source, element: int, tap: int) -> Value:
            cells = line.at(element + tap).load(self.lanes)
            cells = self.k.locate(cells, line, element + tap, self.channels)
            if edge or tap == taps[-1] or not window.overlaps:
                check(cells)
            return edge.mask_cells(element + tap, cells) if edge else cells

        return lambda element: self.blocks.merges(
            lines,
            lambda level: reducer.fold([load(line, element, t) for line in level for t in taps]),
        )

    def _permuted(
        self, lines: Sequence[Source], edge: _Edge | None, check: NanCheck
    ) -> Callable[[int], list[State]]:
        """Stride 1: load only the first and last taps, and shuffle the others out of them."""
        window, lanes = self.window, self.lanes
        taps = range(0, window.span * self.channels, window.dilation * self.channels)

        def columns(element: int, tap: int) -> list[State]:
            def load(line: Source) -> Value:
                cells = line.at(element + tap).load(lanes)
                return check(cells) if edge or tap or not window.overlaps else cells

            states = self._down(lines, load)
            return [edge.mask_state(element + tap, 0, s) for s in states] if edge else states

        # Each block of lanes takes its cells from the same block of the two vectors.
        block = self.strider.block
        places = [*range(block), *range(lanes + block - taps[-1], lanes + block)]
        between = [
            start + place
            for tap in taps[1:-1]
            for start in range(0, lanes, block)
            for place in places[tap : tap + block]
        ]

        def along(first: State, last: State) -> State:
            return self.reducer.merge([first, last, *self.strider.picked([first, last], between)])

        return lambda element: [*map(along, columns(element, 0), columns(element, taps[-1]))]

    def _strided(
        self, lines: Sequence[Source], edge: _Edge | None, check: NanCheck
    ) -> Callable[[int], list[State]]:
        """Stride 2 or more. Reduce down the window first, so that only one line is shuffled."""
        lanes, window, channels = self.lanes, self.window, self.channels
        last_base = (window.span - 1) // window.stride * window.stride * channels

        @functools.cache
        def columns(base: int, offset: int) -> list[State]:
            def load(line: Source) -> Value:
                cells = self.strider.load(line.at(base), offset)
                if edge or self.carried or base == last_base or not window.overlaps:
                    check(cells)
                return self.k.locate(cells, line, base, channels, self.strider.loaded(offset))

            states = self._down(lines, load)
            return [edge.mask_state(base, offset, state) for state in states] if edge else states

        @functools.cache
        def row_states(row: int) -> list[State]:
            def line(base: int) -> list[State]:
                offsets = range(0, self.group * channels * window.stride, lanes)
                return [columns(base, offset)[row] for offset in offsets]

            if edge or not self.carried:
                return self.strider.merge_taps(line)
            windows, last = self.strider.merge_carried(self.carried[row].state, line(1))
            if self.k.reduction.index_type:  # Positions count from the group's first cell.
                passed = convert(2 * lanes * self.inner.index_step, last[1].dtype)
                last = (last[0], last[1] - passed, *last[2:])
            self.carried[row].state = last
            return [windows]

        return lambda element: [row_states(row)[element // lanes] for row in range(window.block)]
