"""Small windows, few channels. Lanes run along the line, and shuffles apply the stride."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from lanewise._core.dtypes import I32, integer
from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.blocks import Block, Blocks
from lanewise._cpu.pooling.generators.cells import Running, Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.strider import Strider
from lanewise._cpu.pooling.problem import Spec
from lanewise._cpu.pooling.small_windows import Unrolled
from lanewise._ir import Value, blend, convert, maximum, minimum
from lanewise._math.reducers import Inspect, State


def generate(spec: Spec, target: Target) -> Any:
    return _Rows(spec, target).generate()


class _Edge:
    """The first or last group of every line. Its masks and counts are worked out once a call."""

    def __init__(self, rows: _Rows, *, is_left: bool) -> None:
        output = rows.frame.b.constant(0) if is_left else rows.inner.total - rows.group
        self._is_left = is_left
        frame, b, inner, channels = rows.frame, rows.frame.b, rows.inner, rows.channels
        self.output, self._rows, start = output, rows, inner.start(output)
        self._masks = {}
        for bits in {frame.source.dtype.bits, frame.reducer.parts[0].bits}:
            flags = integer(bits, signed=True)
            self._masks[bits] = Source(b.stack(rows.reach * channels * flags.itemsize), flags)
            with b.loop(0, rows.reach * channels if rows.window.is_padded else 0) as cell:
                inside = ~inner.outside(start + cell // channels)
                self._masks[bits].at(cell).pointer.store(convert(inside, flags))
        low, high = (
            convert(maximum(minimum(edge - start, rows.reach), 0), I32)
            for edge in (inner.counted_start, inner.counted_stop)
        )
        self.counts = {}
        for element in rows.vectors:
            pixels = [output // channels for output in rows.strider.outputs(element)]
            starts = b.vector([pixel * rows.window.stride for pixel in pixels], I32)
            counted = minimum(starts + rows.window.span, high) - maximum(starts, low)
            self.counts[element] = convert(counted, frame.reducer.count_type)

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
    """A group is the fewest pixels that fill whole vectors."""

    def __init__(self, spec: Spec, target: Target) -> None:
        assert isinstance(spec.strategy, Unrolled)
        self.frame, self.window = Frame(spec, target), spec.strategy
        self.reducer, self.lanes, self.channels = (
            self.frame.reducer,
            spec.lanes,
            self.window.channels,
        )
        self.blocks, self.inner = Blocks(self.frame, self.window), self.frame.axes[-1]
        self.middle_start, self.middle_stop, self.last_inside = itertools.islice(
            self.frame.words, 3
        )
        self.group = math.lcm(self.lanes, self.channels) // self.channels
        self.vectors = range(0, self.group * self.channels, self.lanes)
        # The pixels that a group may load: what it needs, and the rest of its last vector.
        self.reach = self.group * self.window.stride + self.window.span - 1
        self.strider = Strider(self.reducer, self.window)
        carried_lines = range(self.window.block if self.window.carries else 0)
        self.carried = [Running(self.reducer, self.reducer.identity()) for _ in carried_lines]

    def generate(self) -> Any:
        frame, b, inner, group = self.frame, self.frame.b, self.inner, self.group
        skims = self.window.skims and frame.reduction.nans == "screen" and not self.carried
        left, right = _Edge(self, is_left=True), _Edge(self, is_left=False)

        def reads(first: Value, last: Value) -> tuple[Value, Value]:
            # A ragged last group steps back, perhaps into the segment before.
            start = inner.start(maximum(first - 2 * group, 0))
            stop = inner.start(minimum(last, inner.total - group)) + self.reach
            return start * self.channels, (stop - start) * self.channels

        with self.blocks.each(reads, strays=self.window.strays) as block:
            if self.window.is_padded or skims:
                with b.when(block.first < self.middle_start):
                    self._group(block, left.output, left)
            start, stop = (
                maximum(block.first, self.middle_start),
                minimum(block.last, self.middle_stop),
            )
            prime = functools.partial(self._prime, block)
            with b.overlapping_loop(start, stop, group, self.last_inside, prime) as output:
                self._group(block, output, None)
            if self.window.is_padded:
                with b.when(block.last.equals(inner.total) & (self.middle_stop < inner.total)):
                    self._group(block, right.output, right)
        return frame.finish()

    def _prime(self, block: Block, output: Value) -> None:
        """Carries in the first column of a group that follows no other."""
        if not self.carried:
            return
        start = self.inner.start(output)
        cell = maximum(start, 0)  # In place of padding, the nearest real cell.

        def load(line: Source) -> Value:
            cells = inspect(line.at(cell).load(1).splat(self.lanes))
            return self.frame.locate(cells, self.inner.move(line, cell - start))

        with self.reducer.inspection() as inspect:
            for carried, state in zip(self.carried, self._down(block.lines, load), strict=True):
                carried.state = state

    def _down(self, lines: Sequence[Source], load: Callable[[Source], Value]) -> list[State]:
        """For each output line, the state of some columns."""
        if self.frame.reduction.index_type and len(self.window.sizes) == 2:
            return [self.reducer.fold_in_order([*map(load, lines)])]
        return self.blocks.merges(lines, lambda level: self.reducer.fold([*map(load, level)]))

    def _group(self, block: Block, output: Value, edge: _Edge | None) -> None:
        frame, window, channels = self.frame, self.window, self.channels
        reducer, strider = self.reducer, self.strider
        start = output * window.stride + self.inner.offset
        place = start * channels
        self.blocks.prefetch(block.lines, place, self.group * channels * window.stride)
        for result in block.results:
            self.blocks.prefetch_result(result.at(output * channels), self.group * channels)
        lines = [line.at(place) for line in block.lines]
        with reducer.inspection() as inspect:
            unit_stride = self._permuted if window.permutes else self._unit_stride
            states_at = (self._strided if window.stride > 1 else unit_stride)(
                lines, edge, (lambda cells: cells) if reducer.shows_nan else inspect
            )

            def finish(element: int, state: State, count: Value) -> State:
                if reducer.shows_nan:
                    inspect(state[0])
                counted = edge.counts[element] if edge else frame.b.constant(window.sizes[-1])
                return reducer.finish(state, frame.count_or_shift(start, count, counted))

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
        self, lines: Sequence[Source], edge: _Edge | None, inspect: Inspect
    ) -> Callable[[int], list[State]]:
        """Every tap is a load. A line is reduced along itself once, for the whole block."""
        reducer, window = self.reducer, self.window
        taps = range(0, window.span * self.channels, window.dilation * self.channels)

        def load(line: Source, element: int, tap: int) -> Value:
            cells = line.at(element + tap).load(self.lanes)
            cells = self.frame.locate(cells, line, element + tap, self.channels)
            if edge or tap == taps[-1] or not window.skims:
                inspect(cells)
            return edge.mask_cells(element + tap, cells) if edge else cells

        return lambda element: self.blocks.merges(
            lines,
            lambda level: reducer.fold([load(line, element, t) for line in level for t in taps]),
        )

    def _permuted(
        self, lines: Sequence[Source], edge: _Edge | None, inspect: Inspect
    ) -> Callable[[int], list[State]]:
        """Only the first and last taps are loaded. Once reduced, they hold the taps between."""
        window, lanes = self.window, self.lanes
        taps = range(0, window.span * self.channels, window.dilation * self.channels)

        def columns(element: int, tap: int) -> list[State]:
            def load(line: Source) -> Value:
                cells = line.at(element + tap).load(lanes)
                return inspect(cells) if edge or tap or not window.skims else cells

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
        self, lines: Sequence[Source], edge: _Edge | None, inspect: Inspect
    ) -> Callable[[int], list[State]]:
        """Lines are reduced first, so that only one line's worth of vectors is shuffled."""
        lanes, window, channels = self.lanes, self.window, self.channels
        last_base = (window.span - 1) // window.stride * window.stride * channels

        @functools.cache
        def columns(base: int, offset: int) -> list[State]:
            def load(line: Source) -> Value:
                cells = self.strider.load(line.at(base), offset)
                if edge or self.carried or base == last_base or not window.skims:
                    inspect(cells)
                return self.frame.locate(cells, line, base, channels, self.strider.loaded(offset))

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
            if self.frame.reduction.index_type:  # Positions count from the group's first cell.
                passed = convert(2 * lanes * self.inner.index_step, last[1].dtype)
                last = (last[0], last[1] - passed)
            self.carried[row].state = last
            return [windows]

        return lambda element: [row_states(row)[element // lanes] for row in range(window.block)]
