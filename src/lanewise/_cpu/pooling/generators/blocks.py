"""What the kernels that unroll a whole window share: the walk over blocks of output lines."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lanewise._cpu.pooling.generators.cells import Cells, Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.merges import sliding_merges
from lanewise._cpu.pooling.small_windows import Unrolled
from lanewise._cpu.tasks import tiles
from lanewise._ir import Pointer, Value, Variable, convert, maximum, minimum
from lanewise._math.reducers import State

_PREFETCH_BYTES = 4096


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
        frame, b, window = self.frame, self.frame.b, self.window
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
            size = length * source.dtype.itemsize if strays else None
            lines, counts = self._lines(source.at(origin), outputs, size)
            yield Block(first, last, [line.at(-origin).opaque() for line in lines], results, counts)

    def merges(
        self, lines: Sequence[Source], across: Callable[[list[Source]], State]
    ) -> list[State]:
        """Each output line's state, from `across`, which reduces the lines at one height."""
        window, height = self.window, (self.window.heights or (1,))[-1]
        size = window.sizes[-2] if self.outer else 1
        merged = sliding_merges(self.frame.reducer, lambda row: across([*lines[row::height]]), size)
        return [merged(row * window.block_stride) for row in range(window.block)]

    def prefetch(self, lines: Sequence[Source], element: Value, elements: int) -> None:
        """Reads ahead, in order, as many lines as this block is the first to read."""
        window, height = self.window, (self.window.heights or (1,))[-1]
        fresh = (
            window.block * window.block_stride if window.block > 1 else min(window.stride, height)
        )
        for line in lines[height - 1 :: height] if window.prefetches else []:
            ahead = line.at(element * fresh).pointer + _PREFETCH_BYTES
            ahead.prefetch(fresh * elements * line.dtype.itemsize)

    def _lines(
        self, plane: Source, outputs: Sequence[Value], size: Value | None
    ) -> tuple[list[Source], list[Value]]:
        frame, b, window = self.frame, self.frame.b, self.window
        starts = [axis.start(output) for axis, output in zip(self.outer, outputs, strict=True)]
        lines, is_awkward = [plane], b.constant(0) > 0
        for axis, start, height in zip(self.outer, starts, window.heights, strict=True):
            step = axis.dilation * axis.source_step
            lines = [
                line.at(start * axis.source_step).at(row * step)
                for line in lines
                for row in range(height)
            ]
            if window.is_padded:
                is_awkward |= (start < 0) | (start >= axis.length - (height - 1) * axis.dilation)
        if size is not None:
            is_awkward |= (lines[0].pointer - frame.source.pointer < 0) | (
                frame.source_end - lines[-1].pointer < size
            )
        pointers = [Variable(line.pointer) for line in lines]
        count_type = frame.reducer.count_type
        counts = [
            Variable(b.constant(math.prod(window.sizes[:-1]), count_type))
            for _ in range(window.block)
        ]
        with b.when(is_awkward, rarely=True):
            table = b.stack(8 * len(lines))
            with b.loop(0, len(lines)) as number:
                (table + 8 * number).store(self._awkward_line(plane, starts, number, size))
            for index, pointer in enumerate(pointers):
                pointer.value = (table + 8 * index).load_pointer()
            for row, count in enumerate(counts if frame.is_counted and self.outer else []):
                tops = [*starts[:-1], starts[-1] + row * window.block_stride]
                each = (
                    a.counted(top, top + a.extent) for a, top in zip(self.outer, tops, strict=True)
                )
                count.value = convert(functools.reduce(operator.mul, each), count_type)
        return [Source(pointer.value, plane.dtype) for pointer in pointers], [
            count.value for count in counts
        ]

    def _awkward_line(
        self, plane: Source, starts: Sequence[Value], number: Value, size: Value | None
    ) -> Pointer:
        frame, b, heights = self.frame, self.frame.b, self.window.heights
        outside = b.constant(0)
        for index, (axis, start) in enumerate(zip(self.outer, starts, strict=True)):
            cell = (
                start + number // math.prod(heights[index + 1 :]) % heights[index] * axis.dilation
            )
            plane, outside = (
                plane.at(axis.clamp(cell) * axis.source_step),
                outside | axis.outside(cell),
            )
        line = Variable(plane.pointer)
        if size is not None:
            skipped = maximum(frame.source.pointer - plane.pointer, 0)
            kept = minimum(frame.source_end - plane.pointer, size)
            with b.when((skipped > 0) | (kept < size), rarely=True):
                line.value = copy = frame.scratch + number * self.line_bytes
                # Stale bytes would be masked, but could raise a false NaN alarm first.
                copy.clear(skipped)
                (copy + kept).clear(size - kept)
                (copy + skipped).copy(plane.pointer + skipped, kept - skipped)
        if self.window.masks_padding:
            with b.when(outside.differs(0)):
                line.value = self.neutral
        return line.value
