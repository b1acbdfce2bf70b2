"""Small windows, few channels. Lanes run along the line, and shuffles apply the stride."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from lanewise._core.dtypes import I32, DType, integer
from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.cells import Cells, Source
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
from lanewise._ir import Value, Variable, convert, maximum, minimum, pick, select
from lanewise._math.reducers import State


def generate(spec: Spec, target: Target) -> Any:
    return _Rows(spec, target).generate()


class _Rows:
    """A group is the fewest pixels that fill whole vectors; a block is that group in some rows."""

    def __init__(self, spec: Spec, target: Target) -> None:
        assert isinstance(spec.strategy, Unrolled)
        self.frame, self.window = Frame(spec, target), spec.strategy
        self.b, self.reducer, self.lanes = self.frame.b, self.frame.reducer, spec.lanes
        self.inner, self.channels = self.frame.axes[-1], self.window.channels
        self.segment, self.line_bytes = next(self.frame.words), next(self.frame.words)
        self.group = math.lcm(self.lanes, self.channels) // self.channels
        # The pixels that a group may load: what it needs, and the rest of its last vector.
        self.reach = self.group * (self.window.stride + 1) + self._span
        self.order = self._lane_order()

    @property
    def _span(self) -> int:
        return (self.window.sizes[-1] - 1) * self.window.dilation + 1

    def generate(self) -> Any:
        frame, inner, block = self.frame, self.inner, self.window.block
        totals = [axis.total for axis in frame.axes[:-1]]
        totals[-1:] = [tiles(total, block) for total in totals[-1:]]
        grid = [tiles(inner.total, self.segment), *frame.batch_totals, *totals]
        with frame.tasks(grid) as (segment_index, *indices):
            first = segment_index * self.segment
            last = minimum(first + self.segment, inner.total)
            first = minimum(first, maximum(inner.total - self.group, 0))
            source, result = frame.plane(indices[: len(frame.batch)])
            source = source.at(inner.start(first) * self.channels)
            lines, results, counts = self._lines(source, result, indices[len(frame.batch) :])
            length = (inner.start(last - 1) - inner.start(first) + self.reach) * self.channels
            lines = self._within_array(lines, length)

            def emit(output: Value, is_edge: bool) -> None:
                if is_edge:
                    output = maximum(minimum(output, inner.total - self.group), 0)
                shift = (output - first) * (self.window.stride * self.channels)
                moved = [Line(line.source.at(shift), line.outside) for line in lines]
                self._emit_block(moved, results, counts, output, is_edge)

            masked = lines if self.window.masks_padding else []
            sweep(frame, first, last, self.group, self.window.stride, masked, emit)
        return frame.finish()

    def _lines(
        self, source: Source, result: Cells, indices: Sequence[Value]
    ) -> tuple[list[Line], list[Cells], list[Value]]:
        """The input lines of a block, and for each of its rows the output line and its count."""
        b, window = self.b, self.window
        lines, results, counts = [Line(source, b.constant(0))], [result], [b.constant(1)]
        for axis, index, size in zip(self.frame.axes, indices, window.sizes, strict=False):
            rows = [index]
            if window.block > 1 and axis is self.frame.axes[-2]:
                index = maximum(minimum(index * window.block, axis.total - window.block), 0)
                rows = [minimum(index + row, axis.total - 1) for row in range(window.block)]
            cells = taps(axis, index, size + len(rows) - 1)
            lines = spread(lines, axis, cells, window.is_padded or len(rows) > 1)
            results = [results[0].at(row * axis.result_step) for row in rows]
            counts = [counts[0] * axis.counted(axis.start(r), axis.start(r) + size) for r in rows]
        return lines, results, counts

    def _within_array(self, lines: Sequence[Line], length: Value) -> list[Line]:
        """Loads run past a line's ends. Where that would leave the array, they read a copy."""
        b, frame = self.b, self.frame
        start, end = frame.source.pointer, frame.source_end
        size = length * frame.source.dtype.itemsize
        pointers = [Variable(line.source.pointer) for line in lines]
        leaves = (pointers[0].value - start < 0) | (end - pointers[-1].value < size)
        with b.when(leaves, rarely=True):
            table = b.stack(8 * len(lines))
            for index, pointer in enumerate(pointers):
                (table + 8 * index).store(pointer.value)
            with b.loop(0, len(lines)) as number:
                line, copy = (
                    (table + 8 * number).load_pointer(),
                    frame.scratch + number * self.line_bytes,
                )
                skipped, kept = maximum(start - line, 0), minimum(end - line, size)
                with b.when((skipped > 0) | (kept < size)):
                    # Stale bytes would be masked, but could raise a false NaN alarm first.
                    copy.clear(skipped)
                    (copy + kept).clear(size - kept)
                    (copy + skipped).copy(line + skipped, kept - skipped)
                    (table + 8 * number).store(copy)
            for index, pointer in enumerate(pointers):
                pointer.value = (table + 8 * index).load_pointer()
        return [
            Line(line.source._replace(pointer=pointer.value.opaque()), line.outside)
            for line, pointer in zip(lines, pointers, strict=True)
        ]

    def _emit_block(
        self,
        lines: Sequence[Line],
        results: Sequence[Cells],
        outer_counts: Sequence[Value],
        output: Value,
        is_edge: bool,
    ) -> None:
        frame, reducer, lanes = self.frame, self.reducer, self.lanes
        start = self.inner.start(output)
        is_inside = self._inside_masks(start) if is_edge and self.window.is_padded else None

        @functools.cache
        def load(number: int, offset: int, width: int) -> Value:
            cells = lines[number].source.at(offset).load(width)
            if is_edge and self.window.masks_padding:
                cells = mask_padding(reducer, cells, lines[number].outside)
            return cells

        states = self._strided if self.window.stride > 1 else self._unit_stride
        state_of = states(len(lines), load, is_inside)
        for element in range(0, self.group * self.channels, lanes):
            inner_count = self._inner_count(start, element, is_edge)
            values = [
                reducer.finish(state_of(row, element), frame.count(count, inner_count))
                for row, count in enumerate(outer_counts)
            ]
            # Backwards: in a plane shorter than a block, rows fall on the last real one.
            for result, value in reversed(list(zip(results, values, strict=True))):
                value = tuple(pick([part], _inverse(self.order)) for part in value)
                cells = result.at(output * self.channels + element)
                if not is_edge:
                    cells.store(value)
                    continue
                room = (self.inner.total - output) * self.channels - element
                with self.b.when(room > 0):
                    cells.store_first(value, room)

    def _unit_stride(
        self, lines: int, load: Callable[[int, int, int], Value], is_inside: _Masks | None
    ) -> Callable[[int, int], State]:
        """Every tap is a load. Each line is reduced along itself once, for all rows of the block."""
        reducer, window = self.reducer, self.window
        height = window.sizes[-2] if len(window.sizes) > 1 else 1
        lines_per_sheet = height + window.block - 1
        tap_offsets = range(0, self._span * self.channels, window.dilation * self.channels)

        def tap(number: int, offset: int) -> Value:
            cells = load(number, offset, self.lanes)
            return (
                select(is_inside(offset, cells), cells, reducer.padding()) if is_inside else cells
            )

        @functools.cache
        def merges(element: int) -> Callable[[int], State]:
            def across(row: int) -> State:
                numbers = range(row, lines, lines_per_sheet)
                return reducer.fold([tap(n, element + t) for n in numbers for t in tap_offsets])

            return sliding_merges(reducer, across, height, 1)

        return lambda row, element: merges(element)(row)

    def _strided(
        self, lines: int, load: Callable[[int, int, int], Value], is_inside: _Masks | None
    ) -> Callable[[int, int], State]:
        """Lines are reduced first, so that only one line's worth of vectors is shuffled."""
        reducer, lanes = self.reducer, self.lanes

        @functools.cache
        def column(offset: int) -> State:
            state = reducer.fold([load(number, offset, lanes) for number in range(lines)])
            if not is_inside:
                return state
            pairs = zip(state, reducer.identity(), strict=True)
            return tuple(select(is_inside(offset, part), part, nothing) for part, nothing in pairs)

        def tap(element: int, pixel: int) -> State:
            stride, channels = self.window.stride, self.channels
            base = pixel // stride * stride * channels
            sources = [
                (e // channels * stride + pixel % stride) * channels + e % channels
                for e in (element + lane for lane in self.order)
            ]
            vectors = range(min(sources) // lanes * lanes, max(sources) + 1, lanes)
            columns = [column(base + offset) for offset in vectors]
            within = [source - vectors[0] for source in sources]
            return tuple(pick(parts, within) for parts in zip(*columns, strict=True))

        pixels = range(0, self._span, self.window.dilation)
        return lambda _, element: reducer.merge([tap(element, pixel) for pixel in pixels])

    def _lane_order(self) -> list[int]:
        """Which output each lane holds. Stride 2 stays inside 128-bit blocks until the very end."""
        lanes, half_block = self.lanes, 64 // self.reducer.parts[0].bits
        if self.window.stride != 2 or half_block % self.channels:
            return list(range(lanes))
        starts = range(0, lanes // 2, half_block)
        return [
            at + side + i for at in starts for side in (0, lanes // 2) for i in range(half_block)
        ]

    def _inside_masks(self, start: Value) -> _Masks:
        """Masks are two loads from a constant step pattern, at offsets set by the line's ends."""
        b, reach = self.b, self.reach * self.channels
        before, after = (
            maximum(minimum(edge * self.channels, reach), 0)
            for edge in (-start, self.inner.length - start)
        )

        @functools.cache
        def pattern(flags: DType) -> Source:
            return Source(b.table([0] * reach + [-1] * reach + [0] * reach, flags), flags)

        @functools.cache
        def mask(offset: int, bits: int) -> Value:
            flags = integer(bits, signed=True)
            steps = pattern(flags)
            from_start = steps.at(reach + offset).at(-before).load(self.lanes)
            return (from_start & steps.at(2 * reach + offset).at(-after).load(self.lanes)) < 0

        return lambda offset, like: mask(offset, like.dtype.bits)

    def _inner_count(self, start: Value, element: int, is_edge: bool) -> Value:
        b, inner, size = self.b, self.inner, self.window.sizes[-1]
        if not is_edge:
            return b.constant(size)
        pixels = [(element + lane) // self.channels for lane in self.order]
        starts = b.vector([pixel * self.window.stride for pixel in pixels], I32)
        low, high = (
            convert(maximum(minimum(edge - start, self.reach), 0), I32)
            for edge in (inner.counted_start, inner.counted_stop)
        )
        # Lanes past the end of a short line are never stored, but must not divide by zero.
        return maximum(minimum(starts + size, high) - maximum(starts, low), 1)


_Masks = Callable[[int, Value], Value]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
