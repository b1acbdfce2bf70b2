"""Generates the kernel that expands small windows: staging a tile, then writing its cells.

Lanes run along the last axis. The others go by blocks, each the stride at which a window starts.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from lanewise._core.dtypes import U32, U64
from lanewise._core.target import Target
from lanewise._cpu.expanding.actions import Entry, Placed, Shares, Term, Winners
from lanewise._cpu.expanding.sizing import Spec
from lanewise._cpu.pooling.generators.cells import Cells, Source
from lanewise._cpu.pooling.generators.frame import BatchAxis, PooledAxis
from lanewise._cpu.tasks import kernel_builder, tiles, walk, words_at
from lanewise._ir import Operand, Value, Variable, convert, maximum, minimum, pick
from lanewise._ir.interleaved import has_interleaved_access, store_collected
from lanewise._ir.shuffle import inverse, pack_order

_INPUTS_AHEAD, _RESULT_BYTES_AHEAD = 512, 2048


def generate(spec: Spec, target: Target) -> Any:
    return _Kernel(spec, target).generate()


def _moved(cells: Cells, steps: Sequence[Value], counts: Iterable[Operand]) -> Cells:
    return functools.reduce(Cells.at, map(Value.__mul__, steps, counts), cells)


class _Axis(PooledAxis):
    """`result_step` is along the windows, and `source_step` along the cells, as for the pooling."""

    def __init__(self, words: Iterator[Value], size: int, stride: int) -> None:
        super().__init__(words)
        self.size, self.stride, self.halo = size, stride, (size - 1) // stride
        self.step, self.extent = self.step.constant(stride), self.step.constant(size)
        self.first_block = self.window_at(self.step.constant(0))
        self.blocks = self.window_at(self.length - 1) + 1 - self.first_block

    def window_at(self, cell: Value) -> Value:
        """The last that starts at the cell or before it."""
        return (cell - self.offset) // self.stride

    def covering(self, phase: int) -> range:
        """The windows of a cell that is so far from the start of window 0."""
        return range(-((self.size - 1 - phase) // self.stride), phase // self.stride + 1)


class _Kernel:
    def __init__(self, spec: Spec, target: Target) -> None:
        self.spec, self.b = spec, kernel_builder(target)
        parameters, arrays, scratch = self.b.pointers
        words = words_at(parameters)
        number, first_index, self.segment, self.pitch, self.capacity = itertools.islice(words, 5)
        self.tile = list(itertools.islice(words, len(spec.windows) - 1))
        self.batch = [BatchAxis(words) for _ in range(spec.batch_rank)]
        *self.blocked, self.along = (_Axis(words, *window) for window in spec.windows)
        self.lanes, self.width, self.group = spec.lanes, spec.channels or 1, spec.group
        _, dtype, _, indices = spec.arithmetic
        self.action = (Winners if indices else Shares)(spec, number, first_index)

        read = (dtype, indices) if indices else (dtype,)
        *inputs, result = ((arrays + 8 * slot).load_pointer() for slot in range(len(read) + 1))
        self.inputs, self.result = Cells(tuple(inputs), read), Source(result, dtype)
        buffers = []
        for count, dtypes in (
            (self.capacity, self.action.parts),
            (self.pitch + 4, self.action.note_types),
        ):
            offsets = list(itertools.accumulate((d.itemsize for d in dtypes), initial=0))
            buffers.append(Cells(tuple(scratch + count * at for at in offsets[:-1]), dtypes))
            scratch += count * offsets[-1]
        (self.staged, self.notes), self.sink = buffers, Source(scratch, dtype)
        heights = [size + axis.halo for size, axis in zip(self.tile, self.blocked, strict=True)]
        self.staged_steps = list(
            itertools.accumulate(heights[:0:-1], Value.__mul__, initial=self.pitch)
        )[: len(heights)][::-1]
        self.steps = self.staged_steps if spec.is_staged else [a.result_step for a in self.blocked]
        # With the windows in this order, zipping two phases crosses no 128-bit blocks.
        self.order = list(range(self.lanes))
        block = target.shuffle_block(spec.arithmetic.staged.bits)
        if not spec.is_staged and self.along.stride == 2 and block // 2 % self.width == 0:
            self.order = pack_order(self.lanes, block)

    def generate(self) -> Any:
        b, along, group = self.b, self.along, self.group
        grid = [
            tiles(along.length, self.segment),
            *(axis.total for axis in self.batch),
            *(tiles(axis.blocks, size) for axis, size in zip(self.blocked, self.tile, strict=True)),
        ]
        prepared = Variable(b.constant(-1))
        with walk(b.integers[0], b.integers[1], grid) as (segment, *indices):
            self.first = segment * self.segment
            self.last = minimum(self.first + self.segment, along.length)
            # The last group of a line steps back, perhaps into the segment before.
            self.tail = along.length - group * along.stride
            earliest = along.window_at(minimum(self.first, self.tail)) - along.halo
            self.low = maximum(minimum(earliest, along.total - group), 0)
            self.high = minimum(along.window_at(self.last - 1) + 1, along.total)
            self.high = maximum(self.high, self.low + group)
            self.origin = minimum(earliest, self.low)  # The window at the start of a staged line.
            if self.spec.is_staged and self.spec.channels:
                with b.when(prepared.value.differs(segment), rarely=True):
                    prepared.value = segment
                    self._prepare_segment()

            inputs, result = self.inputs, self.result
            for axis, index in zip(self.batch, indices, strict=False):
                inputs = inputs.at(index * axis.result_step)
                result = result.at(index * axis.source_step)
            ranges = []
            for pooled, size, index in zip(
                self.blocked, self.tile, indices[len(self.batch) :], strict=True
            ):
                start = pooled.first_block + index * size
                ranges.append((start, start + minimum(size, pooled.blocks - index * size)))
            if self.spec.is_staged:
                self._stage(inputs, ranges)
                firsts = (
                    axis.halo - start for axis, (start, _) in zip(self.blocked, ranges, strict=True)
                )
                inputs = _moved(self.staged.at(-self.origin * self.width), self.steps, firsts)
            self._write(inputs, result, ranges)
            self.action.stop_if_void()
        b.finish(0)
        return b.module

    def _prepare_segment(self) -> None:
        """Staging leaves the ends of the lines as they are set here."""
        b = self.b
        with b.loop(0, self.capacity, self.lanes) as element:
            self.staged.at(element).store(self.action.neutral())
        with b.loop(self.low, self.high) as window:
            notes = [note.splat(4) for note in self.action.notes(self.along, window)]
            self.notes.at((window - self.origin) * self.width).store(notes)

    def _stage(self, inputs: Cells, ranges: Sequence[tuple[Value, Value]]) -> None:
        b, lanes, width = self.b, self.lanes, self.width
        line, placed, exists = self.staged, list[Placed](), b.constant(0) < 1
        with ExitStack() as loops:
            for axis, (start, stop), step in zip(
                self.blocked, ranges, self.staged_steps, strict=True
            ):
                window = loops.enter_context(b.loop(start - axis.halo, stop))
                line = line.at((window - start + axis.halo) * step)
                inputs = inputs.at(window * axis.result_step)
                exists &= window.view(U64) < axis.total.view(U64)
                placed.append((axis, window))
            line, notes = (cells.at(-self.origin * width) for cells in (line, self.notes))
            low, high = self.low * width, self.high * width
            real, missing = b.branch(exists, usually=True)
            with real:
                shared = None if self.spec.channels else self.action.notes(*placed.pop())
                stage = self.action.stager(placed)
                with b.overlapping_loop(low, high, lanes, high - lanes) as element:
                    noted = shared or notes.at(element).load(lanes)
                    line.at(element).store(stage(self._load(inputs.at(element)), noted))
            with missing, b.overlapping_loop(low, high, lanes, high - lanes) as element:
                line.at(element).store(self.action.neutral())

    def _load(self, inputs: Cells) -> Entry:
        for pointer, dtype in zip(*inputs.at(_INPUTS_AHEAD), strict=True):
            pointer.prefetch(self.lanes * dtype.itemsize)
        return inputs.load(self.lanes)

    def _write(self, corner: Cells, result: Source, ranges: Sequence[tuple[Value, Value]]) -> None:
        """`corner` is where the first window of every axis is, or would be."""
        b, along, width, position = self.b, self.along, self.width, self.action.first_index
        lines = {tuple[int, ...](): (result, b.constant(0) < 1)}
        with ExitStack() as loops:
            for axis, (start, stop), step in zip(self.blocked, ranges, self.steps, strict=True):
                block = loops.enter_context(b.loop(start, stop))
                corner, top = corner.at(block * step), axis.start(block)
                position += top * axis.index_step
                lines = {
                    (*phases, phase): (
                        line.at((top + phase) * axis.source_step),
                        exists & ((top + phase).view(U64) < axis.length.view(U64)),
                    )
                    for phases, (line, exists) in lines.items()
                    for phase in range(axis.stride)
                }
            sink = self.sink.at(-minimum(self.first, self.tail) * width).pointer
            targets = {
                phases: line._replace(pointer=line.pointer.if_else(exists, sink)).opaque()
                if self.spec.is_staged
                else line.opaque()
                for phases, (line, exists) in lines.items()
            }
            sources = {
                back: _moved(corner, self.steps, back).opaque()
                for back in itertools.product(*(axis.covering(0) for axis in self.blocked))
            }
            cells = self.group * along.stride
            head_phase, tail_phase = self.spec.phases
            window = Variable(along.window_at(self.first))
            with b.loop(self.first, self.last - cells + 1, cells) as cell:
                self._group(sources, targets, position, cell, window.value, head_phase)
                window.value += self.group
            with b.when((self.last % cells).differs(0)):
                last_window = along.window_at(self.tail)
                self._group(sources, targets, position, self.tail, last_window, tail_phase)

    def _group(
        self,
        sources: dict[tuple[int, ...], Cells],
        targets: dict[tuple[int, ...], Source],
        position: Value,
        cell: Value,
        window: Value,
        phase: int,
    ) -> None:
        """Cells a stride apart have their windows side by side: do each phase, then zip."""
        b, along, lanes, width = self.b, self.along, self.lanes, self.width
        period, stride = self.group * width, along.stride

        @functools.cache
        def entry(back: tuple[int, ...], element: int) -> Entry:
            place = sources[back].at(window * width).at(element)
            if self.spec.is_staged:
                return place.load(lanes)
            parts = self.action.unstaged(self._load(place))
            return tuple(pick([part], self.order).fenced() for part in parts)

        origin = convert(position + cell if self.spec.channels else position, U32).splat(lanes)

        def vector(phases: tuple[int, ...], own_phase: int, element: int) -> Value:
            covering = (a.covering(p) for a, p in zip(self.blocked, phases, strict=True))
            terms = [
                Term(entry(back, element + step * width), step if self.spec.channels else back[-1])
                for back in itertools.product(*covering)
                for step in along.covering(phase + own_phase)
            ]
            steps = (a.index_step * p for a, p in zip(self.blocked, phases, strict=True))
            offset = convert(sum(steps, b.constant(0)), U32).splat(lanes)
            if self.spec.channels:
                cells = [(element + lane) // width * stride + own_phase for lane in self.order]
                offset += b.vector(cells, U32)
            return self.action.cell(terms, origin, offset)

        lane_of = [at + lane for at in range(0, period, lanes) for lane in inverse(self.order)]
        zipped = [
            e // width % stride * period + lane_of[e // width // stride * width + e % width]
            for e in range(period * stride)
        ]
        results = {
            phases: [vector(phases, p, at) for p in range(stride) for at in range(0, period, lanes)]
            for phases in targets
        }
        for phases, target in targets.items():
            ahead = target.at(cell * width).pointer + _RESULT_BYTES_AHEAD
            ahead.prefetch(len(zipped) * target.dtype.itemsize)
            if width == 1 and has_interleaved_access(b.target):
                store_collected(target.at(cell).pointer, results[phases])
                continue
            for at in range(0, len(zipped), lanes):
                value = pick(results[phases], zipped[at : at + lanes])
                target.at(cell * width).at(at).pointer.store(value)
