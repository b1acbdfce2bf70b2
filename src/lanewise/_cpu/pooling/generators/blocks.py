"""What the kernels that unroll a whole window share: the walk over blocks of output lines."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lanewise._core.dtypes import U64
from lanewise._cpu.pooling.generators.cells import Cells, Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.merges import sliding_merges
from lanewise._cpu.pooling.small_windows import Unrolled
from lanewise._cpu.tasks import tiles
from lanewise._ir import Pointer, Value, Variable, convert, maximum, minimum
from lanewise._math.reducers import State

_NEAR_BYTES, _PREFETCH_BYTES, _RESULT_BYTES = 2048, 4096, 1024


class Block(NamedTuple):
    """Some output lines, and every input line that they read, along the innermost pooled axis."""

    first: Value  # The outputs of each line that belong to this task.
    last: Value
    lines: list[Source]  # At cell 0.
    results: list[Cells]
    counts: list[Value]  # For each output line, what the outer axes count.


class Blocks:
    """A line of padding is the nearest real line, or else a line of neutral cells in scratch."""

    def __init__(self, frame: Frame, window: Unrolled) -> None:
        self.frame, self.window = frame, window
        self.segment, self.line_bytes = itertools.islice(frame.words, 2)
        *self.outer, self.inner = frame.axes
        self.neutral = frame.take(self.line_bytes)
        if window.masks_padding and self.outer:
            size = frame.lanes * frame.source.dtype.itemsize
            with frame.b.loop(0, self.line_bytes - size + 1, size) as offset:
                (self.neutral + offset).store(frame.reducer.padding())

    @contextmanager
    def each(
        self, reads: Callable[[Value, Value], tuple[Value, Value]], strays: bool
    ) -> Iterator[Block]:
        """`reads(first, last)` is where a task's loads start in a line, and how many elements they
        cover. If they `stray` outside the line, those that would leave the array read a copy."""
        frame, window = self.frame, self.window
        totals = [axis.total for axis in self.outer]
        totals[-1:] = [tiles(total, window.block) for total in totals[-1:]]
        grid = [tiles(self.inner.total, self.segment), *frame.batch_totals, *totals]
        with frame.tasks(grid) as (segment, *indices):
            first = segment * self.segment
            last = minimum(first + self.segment, self.inner.total)
            origin, length = reads(first, last)
            source, result = frame.plane(indices[: len(frame.batch)])
            outputs = indices[len(frame.batch) :]
            if window.block > 1:
                outputs[-1] = minimum(
                    outputs[-1] * window.block, self.outer[-1].total - window.block
                )
            for axis, output in zip(self.outer, outputs, strict=True):
                result = result.at(output * axis.result_step)
            results = [
                result,
                *(result.at(r * self.outer[-1].result_step) for r in range(1, window.block)),
            ]
            lines, counts = self._lines(source, outputs, origin, length if strays else None)
            yield Block(first, last, [line.opaque() for line in lines], results, counts)

    def merges(
        self, lines: Sequence[Source], across: Callable[[list[Source]], State]
    ) -> list[State]:
        """Each output line's state, from `across`, which reduces the lines at one height."""
        window, height = self.window, (self.window.heights or (1,))[-1]
        size = window.sizes[-2] if self.outer else 1
        merged = sliding_merges(self.frame.reducer, lambda row: across([*lines[row::height]]), size)
        return [merged(row * window.block_stride) for row in range(window.block)]

    def prefetch(self, lines: Sequence[Source], element: Value, elements: int) -> None:
        """Reads ahead as many lines as this block is the first to read."""
        window, height = self.window, (self.window.heights or (1,))[-1]
        fresh = (
            window.block * window.block_stride if window.block > 1 else min(window.stride, height)
        )
        for line in lines if window.prefetches == "each" else []:
            (line.at(element).pointer + _NEAR_BYTES).prefetch(elements * line.dtype.itemsize)
        for line in lines[height - 1 :: height] if window.prefetches == "together" else []:
            ahead = line.at(element * fresh).pointer + _PREFETCH_BYTES
            ahead.prefetch(fresh * elements * line.dtype.itemsize)

    def prefetch_result(self, result: Cells, elements: int) -> None:
        """Where a stride leaves time for it, stores should not wait for their cache lines."""
        if self.window.stride > 1 and self.window.prefetches:
            for pointer, dtype in zip(*result, strict=True):
                (pointer + _RESULT_BYTES).prefetch(elements * dtype.itemsize)

    def _lines(
        self, plane: Source, outputs: Sequence[Value], origin: Value, length: Value | None
    ) -> tuple[list[Source], list[Value]]:
        frame, b, window = self.frame, self.frame.b, self.window
        starts = [axis.start(output) for axis, output in zip(self.outer, outputs, strict=True)]
        lines, touches_padding = [plane], b.constant(0) > 0
        for axis, start, height in zip(self.outer, starts, window.heights, strict=True):
            tops = (axis.move(line, start) for line in lines)
            lines = [axis.move(top, row * axis.dilation) for top in tops for row in range(height)]
            touches_padding |= (start < 0) | (start >= axis.length - (height - 1) * axis.dilation)
        pointers = [Variable(line.pointer) for line in lines]
        positions = [Variable(b.index(line.position)) for line in lines]
        whole = b.constant(math.prod(window.sizes[:-1]), frame.reducer.count_type)
        counts = [Variable(whole) for _ in range(window.block)]
        neutral = self.neutral + -origin * plane.dtype.itemsize
        if window.is_padded and self.outer:
            with b.when(touches_padding, rarely=True):
                border = self._border_lines(plane, starts, neutral)
                for pointer, position, line in zip(pointers, positions, border, strict=True):
                    pointer.value, position.value = line.pointer, b.index(line.position)
                for row, count in enumerate(counts if frame.is_counted else []):
                    count.value = convert(self._counted(starts, row), whole.dtype)
        if length is not None:
            first, last = lines[0].at(origin).pointer, lines[-1].at(origin + length).pointer
            with b.when(
                (first - frame.source.pointer < 0) | (frame.source_end - last < 0), rarely=True
            ):
                self._copy_strays(
                    pointers, neutral, *(n * plane.dtype.itemsize for n in (origin, length))
                )
        pairs = zip(pointers, positions, strict=True)
        lines = [Source(pointer.value, plane.dtype, position.value) for pointer, position in pairs]
        return lines, [count.value for count in counts]

    def _border_lines(
        self, plane: Source, starts: Sequence[Value], neutral: Pointer
    ) -> list[Source]:
        lines = [(plane, self.frame.b.constant(0) > 0)]
        for axis, start, height in zip(self.outer, starts, self.window.heights, strict=True):
            cells = [start + row * axis.dilation for row in range(height)]
            nearest = cells if self.window.masks_padding else map(axis.clamp, cells)
            moves = [
                (near, cell.view(U64) >= axis.length.view(U64))
                for near, cell in zip(nearest, cells, strict=True)
            ]
            lines = [
                (axis.move(line, move), outside | leaves)
                for line, outside in lines
                for move, leaves in moves
            ]
        if not self.window.masks_padding:
            return [line for line, _ in lines]
        return [
            line._replace(pointer=neutral.if_else(outside, line.pointer)) for line, outside in lines
        ]

    def _counted(self, starts: Sequence[Value], row: int) -> Value:
        tops = [*starts[:-1], starts[-1] + row * self.window.block_stride]
        each = (
            axis.counted(top, top + axis.extent) for axis, top in zip(self.outer, tops, strict=True)
        )
        return functools.reduce(operator.mul, each)

    def _copy_strays(
        self, pointers: Sequence[Variable[Pointer]], neutral: Pointer, skip: Value, size: Value
    ) -> None:
        frame, b = self.frame, self.frame.b
        table = b.stack(8 * len(pointers))
        for index, pointer in enumerate(pointers):
            (table + 8 * index).store(pointer.value)
        with b.loop(0, len(pointers)) as number:
            line = (table + 8 * number).load_pointer()
            before = maximum(frame.source.pointer - (line + skip), 0)
            kept = minimum(frame.source_end - (line + skip), size)
            with b.when(((before > 0) | (kept < size)) & (line - neutral).differs(0)):
                copy = frame.scratch + number * self.line_bytes
                # Stale bytes would be masked, but could raise a false NaN alarm first.
                copy.clear(before)
                (copy + kept).clear(size - kept)
                (copy + before).copy(line + (skip + before), kept - before)
                (table + 8 * number).store(copy + -skip)
        for index, pointer in enumerate(pointers):
            pointer.value = (table + 8 * index).load_pointer()
