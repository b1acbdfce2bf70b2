"""What the kernels that unroll a whole window share: the walk over blocks of output lines."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._codegen.cpu.tasks import tiles
from lanewise._codegen.trees import product
from lanewise._core.dtypes import U64
from lanewise._ir import (
    Pointer,
    Value,
    Variable,
    clear_bytes,
    convert,
    copy_bytes,
    maximum,
    minimum,
)
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.merges import sliding_merges
from lanewise._ops.pool.cpu.small_windows.sizing import Unrolled
from lanewise._ops.pool.math.reducers import State

_NEAR_BYTES, _PREFETCH_BYTES, _RESULT_BYTES = 2048, 4096, 1024


class Block(NamedTuple):
    """Some output lines, and every input line that they read, along the innermost pooled axis."""

    first: Value  # The outputs of each line that belong to this task.
    last: Value
    lines: list[Source]  # At cell 0.
    results: list[Cells]
    counts: list[Value]  # For each output line, what the outer axes count.


class Blocks:
    """Walks the blocks. A padding line is the nearest real line, or a neutral one in scratch."""

    def __init__(self, k: PoolKernel, window: Unrolled) -> None:
        self.k, self.window = k, window
        self.segment, self.line_bytes = k.read([k.slots.own.segment, k.slots.own.line_bytes])
        *self.outer, self.inner = k.axes
        self.neutral = k.take(self.line_bytes)
        if window.masks_padding and self.outer and k.reduction.has_padding_cell:
            size = k.lanes * k.source.dtype.itemsize
            with k.loop(0, self.line_bytes - size + 1, size) as offset:
                (self.neutral + offset).store(k.reducer.padding())

    @contextmanager
    def each(
        self, reads: Callable[[Value, Value], tuple[Value, Value]], overreads: bool
    ) -> Iterator[Block]:
        """Loop over this call's blocks.

        `reads(first, last)` gives the start and the length, in elements, of a task's loads from a
        line. If it `overreads`, loads that would leave the array read a copy of the line instead.
        """
        k, window = self.k, self.window
        totals = [axis.total for axis in self.outer]
        totals[-1:] = [tiles(total, window.block) for total in totals[-1:]]
        grid = [tiles(self.inner.total, self.segment), *k.batch_totals, *totals]
        with k.tasks(grid) as (segment, *indices):
            first = segment * self.segment
            last = minimum(first + self.segment, self.inner.total)
            origin, length = reads(first, last)
            source, result = k.plane(indices[: len(k.batch)])
            outputs = indices[len(k.batch) :]
            if window.block > 1:
                outputs[-1] = minimum(
                    outputs[-1] * window.block, self.outer[-1].total - window.block
                )
            for axis, output in zip(self.outer, outputs, strict=True):
                result = result.at(output * axis.result_step)
            later = (result.at(r * self.outer[-1].result_step) for r in range(1, window.block))
            results = [result, *later]
            lines, counts = self._lines(source, outputs, origin, length if overreads else None)
            yield Block(first, last, [line.opaque() for line in lines], results, counts)

    def merges(
        self, lines: Sequence[Source], across: Callable[[list[Source]], State]
    ) -> list[State]:
        """Each output line's state. `across` reduces the input lines at one height."""
        window, height = self.window, (self.window.heights or (1,))[-1]
        size = window.sizes[-2] if self.outer else 1
        merged = sliding_merges(self.k.reducer, lambda row: across([*lines[row::height]]), size)
        return [merged(row * window.block_stride) for row in range(window.block)]

    def prefetch(self, lines: Sequence[Source], element: Value, elements: int) -> None:
        """Prefetch the input, at the rate at which blocks reach new lines."""
        window, height = self.window, (self.window.heights or (1,))[-1]
        is_block = window.block > 1
        fresh = window.block * window.block_stride if is_block else min(window.stride, height)
        for line in lines if window.prefetches == "each" else []:
            (line.at(element).pointer + _NEAR_BYTES).prefetch(elements * line.dtype.itemsize)
        for line in lines[height - 1 :: height] if window.prefetches == "together" else []:
            ahead = line.at(element * fresh).pointer + _PREFETCH_BYTES
            ahead.prefetch(fresh * elements * line.dtype.itemsize)

    def prefetch_result(self, result: Cells, elements: int) -> None:
        """Prefetch the result. Only strided windows have the spare memory bandwidth for it."""
        if self.window.stride > 1 and self.window.prefetches:
            for pointer, dtype in zip(*result, strict=True):
                (pointer + _RESULT_BYTES).prefetch(elements * dtype.itemsize)

    def _lines(
        self, plane: Source, outputs: Sequence[Value], origin: Value, length: Value | None
    ) -> tuple[list[Source], list[Value]]:
        k, window = self.k, self.window
        starts = [axis.start(output) for axis, output in zip(self.outer, outputs, strict=True)]
        lines, touches_padding = [plane], k.constant(0) > 0
        for axis, start, height in zip(self.outer, starts, window.heights, strict=True):
            tops = (axis.move(line, start) for line in lines)
            lines = [axis.move(top, row * axis.dilation) for top in tops for row in range(height)]
            touches_padding |= (start < 0) | (start >= axis.length - (height - 1) * axis.dilation)
        pointers = [Variable(line.pointer) for line in lines]
        positions = [Variable(k.index(line.position)) for line in lines]
        whole = k.constant(math.prod(window.sizes[:-1]), k.reducer.count_type)
        counts = [Variable(whole) for _ in range(window.block)]
        neutral = self.neutral + -origin * plane.dtype.itemsize
        if window.is_padded and self.outer:
            with k.when(touches_padding, rarely=True):
                border = self._border_lines(plane, starts, neutral)
                for pointer, position, line in zip(pointers, positions, border, strict=True):
                    pointer.value, position.value = line.pointer, k.index(line.position)
                for row, count in enumerate(counts if k.is_counted else []):
                    count.value = convert(self._counted(starts, row), whole.dtype)
        if length is not None:
            first, last = lines[0].at(origin).pointer, lines[-1].at(origin + length).pointer
            with k.when((first - k.source.pointer < 0) | (k.source_end - last < 0), rarely=True):
                skip, size = (n * plane.dtype.itemsize for n in (origin, length))
                self._copy_overread_lines(pointers, neutral, skip, size)
        pairs = zip(pointers, positions, strict=True)
        lines = [Source(pointer.value, plane.dtype, position.value) for pointer, position in pairs]
        return lines, [count.value for count in counts]

    def _border_lines(
        self, plane: Source, starts: Sequence[Value], neutral: Pointer
    ) -> list[Source]:
        lines = [(plane, self.k.constant(0) > 0)]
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
        pairs = zip(self.outer, tops, strict=True)
        return product(axis.counted(top, top + axis.extent) for axis, top in pairs)

    def _copy_overread_lines(
        self, pointers: Sequence[Variable[Pointer]], neutral: Pointer, skip: Value, size: Value
    ) -> None:
        k = self.k
        table = k.stack(8 * len(pointers))
        for index, pointer in enumerate(pointers):
            (table + 8 * index).store(pointer.value)
        with k.loop(0, len(pointers)) as number:
            line = (table + 8 * number).load_pointer()
            before = maximum(k.source.pointer - (line + skip), 0)
            kept = minimum(k.source_end - (line + skip), size)
            with k.when(((before > 0) | (kept < size)) & (line - neutral).differs(0)):
                copy = k.scratch + number * self.line_bytes
                # Zero the margins. Stale bytes would be masked out, but could look like NaN to the
                # check.
                clear_bytes(copy, before)
                clear_bytes(copy + kept, size - kept)
                copy_bytes(copy + before, line + (skip + before), kept - before)
                (table + 8 * number).store(copy + -skip)
        for index, pointer in enumerate(pointers):
            pointer.value = (table + 8 * index).load_pointer()
