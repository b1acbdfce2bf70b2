"""Generates the expansion of small windows: stage a tile's windows, then write its cells.

Lanes run along the last axis. The other axes go by blocks, each one stride of cells long.
"""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from lanewise._codegen.cpu.arrangement import Axis
from lanewise._codegen.cpu.axes import PooledAxis
from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._codegen.cpu.expansion.sizing import ExpansionParameters, ExpansionSpec
from lanewise._codegen.cpu.tasks import Kernel, tiles
from lanewise._core.dtypes import U32, U64, DType
from lanewise._ir import Builder, Operand, Value, Variable, convert, maximum, minimum, pick
from lanewise._ir.interleaved import has_interleaved_access, store_interleaved
from lanewise._ir.shuffle import inverse, pack_order

Entry = tuple[Value, ...]
Placed = tuple[PooledAxis, Value]  # An axis, and a window's number along it.
# Makes a staged entry from the loaded vectors and their windows' `notes`.
Stager = Callable[[Entry, Entry], Entry]
_INPUTS_AHEAD, _RESULT_BYTES_AHEAD = 512, 2048


class Term(NamedTuple):
    entry: Entry
    column: int  # Which window along the innermost pooled axis it is.


class Action(ABC):
    parts: tuple[DType, ...]  # The types of an entry in scratch memory.
    note_types: tuple[DType, ...]

    def __init__(self, spec: ExpansionSpec, number: Value, first_index: Value) -> None:
        self.spec, self.number, self.first_index = spec, number, first_index
        self.k = Builder.of(number)
        self.kind, self.dtype, self.staged, self.indices = spec.arithmetic

    @abstractmethod
    def neutral(self) -> Entry:
        """The entry for a window that does not exist."""

    @abstractmethod
    def notes(self, axis: PooledAxis, window: Value) -> Entry:
        """Values that staging needs for one window along the innermost pooled axis."""

    @abstractmethod
    def stager(self, outer: Sequence[Placed]) -> Stager:
        """The staging function for one line of windows, placed by the outer pooled axes."""

    @abstractmethod
    def unstaged(self, loaded: Entry) -> Entry:
        """The entry for a window that is read in place. Each of its cells must go to `cell`."""

    @abstractmethod
    def cell(self, terms: Sequence[Term], origin: Value, offset: Value) -> Value:
        """Compute the cell at index `origin + offset` from its windows, in row-major order."""

    def stop_if_mismatched(self) -> None:  # noqa: B027
        """Return status 1 if the data did not come from the windows that were assumed."""


def _moved(cells: Cells, steps: Sequence[Value], counts: Iterable[Operand]) -> Cells:
    return functools.reduce(Cells.at, map(Value.__mul__, steps, counts), cells)


class _Axis(PooledAxis):
    """An axis with baked windows. `result_step` moves by windows, `source_step` by cells."""

    def __init__(self, axis: Axis, window: tuple[int, int]) -> None:
        super().__init__(axis)
        size, stride = window
        self.size, self.stride, self.halo = size, stride, (size - 1) // stride
        self.step, self.extent = self.step.constant(stride), self.step.constant(size)
        self.first_block = self.window_at(self.step.constant(0))
        self.blocks = self.window_at(self.length - 1) + 1 - self.first_block

    def window_at(self, cell: Value) -> Value:
        """The last window that starts at or before the cell."""
        return (cell - self.offset) // self.stride

    def covering(self, phase: int) -> range:
        """The windows that cover the cell `phase` places after the start of window 0."""
        return range(-((self.size - 1 - phase) // self.stride), phase // self.stride + 1)


class Expansion:
    def __init__(self, k: Kernel, spec: ExpansionSpec, action: type[Action]) -> None:
        p: ExpansionParameters = k.read(k.slots._replace(axes=None))
        self.spec, self.k, self.batch, self.tile = spec, k, p.batch, p.tile
        self.segment, self.pitch, self.capacity, scratch = p.segment, p.pitch, p.capacity, k.scratch
        *self.blocked, self.along = map(_Axis, map(k.read, k.slots.axes), spec.windows)
        self.lanes, self.width, self.group = spec.lanes, spec.channels or 1, spec.group
        _, dtype, _, indices = spec.arithmetic
        self.action = action(spec, p.number, p.first_index)

        read = (dtype, indices) if indices else (dtype,)
        *inputs, result = map(k.array, range(len(read) + 1))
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
        block = k.target.shuffle_block(spec.arithmetic.staged.bits)
        if not spec.is_staged and self.along.stride == 2 and block // 2 % self.width == 0:
            self.order = pack_order(self.lanes, block)

    def generate(self) -> None:
        k, along, group = self.k, self.along, self.group
        grid = [
            tiles(along.length, self.segment),
            *(axis.total for axis in self.batch),
            *(tiles(axis.blocks, size) for axis, size in zip(self.blocked, self.tile, strict=True)),
        ]
        prepared = Variable(k.constant(-1))
        with k.tasks(grid) as (segment, *indices):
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
                with k.when(prepared.value.differs(segment), rarely=True):
                    prepared.value = segment
                    self._prepare_segment()

            inputs, result = self.inputs, self.result
            for axis, index in zip(self.batch, indices, strict=False):
                inputs = inputs.at(index * axis.result_step)
                result = result.at(index * axis.source_step)
            ranges = []
            tile_indices = indices[len(self.batch) :]
            for pooled, size, index in zip(self.blocked, self.tile, tile_indices, strict=True):
                start = pooled.first_block + index * size
                ranges.append((start, start + minimum(size, pooled.blocks - index * size)))
            if self.spec.is_staged:
                self._stage(inputs, ranges)
                pairs = zip(self.blocked, ranges, strict=True)
                firsts = (axis.halo - start for axis, (start, _) in pairs)
                inputs = _moved(self.staged.at(-self.origin * self.width), self.steps, firsts)
            self._write(inputs, result, ranges)
            self.action.stop_if_mismatched()

    def _prepare_segment(self) -> None:
        """Fill the staged tile with neutral entries, which stay as margins, and compute `notes`."""
        k = self.k
        with k.loop(0, self.capacity, self.lanes) as element:
            self.staged.at(element).store(self.action.neutral())
        with k.loop(self.low, self.high) as window:
            notes = [note.splat(4) for note in self.action.notes(self.along, window)]
            self.notes.at((window - self.origin) * self.width).store(notes)

    def _stage(self, inputs: Cells, ranges: Sequence[tuple[Value, Value]]) -> None:
        k, lanes, width = self.k, self.lanes, self.width
        line, placed, exists = self.staged, list[Placed](), k.constant(0) < 1
        with ExitStack() as loops:
            axes = zip(self.blocked, ranges, self.staged_steps, strict=True)
            for axis, (start, stop), step in axes:
                window = loops.enter_context(k.loop(start - axis.halo, stop))
                line = line.at((window - start + axis.halo) * step)
                inputs = inputs.at(window * axis.result_step)
                exists &= window.view(U64) < axis.total.view(U64)
                placed.append((axis, window))
            line, notes = (cells.at(-self.origin * width) for cells in (line, self.notes))
            low, high = self.low * width, self.high * width
            real, missing = k.branch(exists, usually=True)
            with real:
                shared = None if self.spec.channels else self.action.notes(*placed.pop())
                stage = self.action.stager(placed)
                with k.overlapping_loop(low, high, lanes, high - lanes) as element:
                    noted = shared or notes.at(element).load(lanes)
                    line.at(element).store(stage(self._load(inputs.at(element)), noted))
            with missing, k.overlapping_loop(low, high, lanes, high - lanes) as element:
                line.at(element).store(self.action.neutral())

    def _load(self, inputs: Cells) -> Entry:
        for pointer, dtype in zip(*inputs.at(_INPUTS_AHEAD), strict=True):
            pointer.prefetch(self.lanes * dtype.itemsize)
        return inputs.load(self.lanes)

    def _write(self, corner: Cells, result: Source, ranges: Sequence[tuple[Value, Value]]) -> None:
        """Write a tile's cells. `corner` is where window 0 of every axis is, or would be."""
        k, along, width, position = self.k, self.along, self.width, self.action.first_index
        lines = {tuple[int, ...](): (result, k.constant(0) < 1)}
        with ExitStack() as loops:
            for axis, (start, stop), step in zip(self.blocked, ranges, self.steps, strict=True):
                block = loops.enter_context(k.loop(start, stop))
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
            with k.loop(self.first, self.last - cells + 1, cells) as cell:
                self._group(sources, targets, position, cell, window.value, head_phase)
                window.value += self.group
            with k.when((self.last % cells).differs(0)):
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
        """Write one group of cells: compute each phase of the stride, then interleave them."""
        k, along, lanes, width = self.k, self.along, self.lanes, self.width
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
            offset = convert(sum(steps, k.constant(0)), U32).splat(lanes)
            if self.spec.channels:
                cells = [(element + lane) // width * stride + own_phase for lane in self.order]
                offset += k.vector(cells, U32)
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
            if width == 1 and has_interleaved_access(k.target):
                store_interleaved(target.at(cell).pointer, results[phases])
                continue
            for at in range(0, len(zipped), lanes):
                value = pick(results[phases], zipped[at : at + lanes])
                target.at(cell * width).at(at).store(value)
