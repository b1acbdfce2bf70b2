"""Loads and stores vectors along one array's line, however its elements lie."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise._codegen.cpu.tasks import Kernel
from lanewise._core.dtypes import integer
from lanewise._ir import (
    Operand,
    Pointer,
    Value,
    Variable,
    convert,
    copy_bytes,
    join,
    load_first,
    minimum,
    pick,
    select,
    store_first,
)
from lanewise._ops.elementwise.cpu.sizing import Access, LineParameters, Pattern

OVERREAD = 8  # The most elements past its last that a load of a "stepped" line touches.


class Line:
    """One task's part of one array."""

    def __init__(self, k: Kernel, p: LineParameters, number: int, start: Pointer) -> None:
        self.k, self._period = k, p.period
        self.start: Pointer = start
        self.access: Access = k.spec.arrays[number]
        self.dtype = self.access.dtype
        self._size: int = self.dtype.itemsize
        self._stride = p.line.strides[number]
        self._run_stride = p.period.strides[number] if p.period else 0
        self._ahead = p.ahead[number] if number < len(p.ahead) else 0
        self._buffer = k.take(self.access.scratch_bytes)

    def prepare(self, count: Value, lanes: int, widest: int) -> None:
        """Comes before any load. The task has `count` elements, and loads `widest` at most."""
        k, kind = self.k, self.access.kind
        self._lane_bytes = k.target.vector_bits // 8 // lanes
        if kind == "broadcast":
            self._scalar = self._native(self.start.load(self.dtype))
        elif kind == "periodic" and self._period:
            self._gather(self._buffer, k.constant(0), self._period.length + widest)
        elif kind == "packed":
            runs = self._divided(count)[0]
            if pattern := self.access.pattern:
                group = min(lanes, k.target.shuffle_block(self.dtype.bits))
                many, few = k.branch(runs >= group, usually=True)
                with many, k.loop(0, runs, group) as run:
                    self._shuffle_runs(pattern, minimum(run, runs - group), group)
                with few:
                    self._gather(self._buffer, k.constant(0), count)
            else:
                with k.loop(0, runs) as run:
                    self._copy_run(run)
            self.start, self.access = self._buffer, self.access._replace(kind="dense", step=1)

    def _shuffle_runs(self, pattern: Pattern, first: Value, count: int) -> None:
        """Reads nothing outside these runs' span, so its last load overlaps the one before."""
        length, step, run_step = pattern
        places = [run * run_step + n * step for run in range(count) for n in range(length)]
        lowest, last = min(places), max(places) + 1 - count
        starts = [*range(lowest, last, count), last]
        source = self.start + first * (run_step * self._size)
        vectors = [(source + at * self._size).load(self.dtype, count) for at in starts]
        lanes = [n - lowest if n < last else n - last + count * (len(starts) - 1) for n in places]
        for at in range(0, len(lanes), count):
            place = self._buffer + (first * length + at) * self._size
            place.store(pick(vectors, lanes[at : at + count]))

    def _copy_run(self, run: Value) -> None:
        assert self._period
        size, width = self._period.length * self._size, self.k.target.lanes(8)
        source, place = self.start + run * self._run_stride, self._buffer + run * size
        if self.access.step:
            copy_bytes(place, source, size)
            return
        repeated = source.load(self.dtype).splat(width // self._size)
        with self.k.loop(0, size, width) as offset:  # The next run overwrites the excess.
            (place + offset).store(repeated)

    def load(self, at: Value, lanes: int) -> Value:
        """A "stepped" line must have `OVERREAD` more elements after these."""
        kind, step = self.access.kind, self.access.step
        if self.k.target.prefetches_loads and kind in ("dense", "stepped") and step > 0:
            (self.place(at * step) + self._ahead).prefetch(lanes * step * self._size)
        if kind == "dense":
            return self._native(self.place(at).load(self.dtype, lanes))
        if kind != "stepped":
            return self.load_first(at, lanes, self.k.constant(lanes))
        if self._size < self._lane_bytes and 0 < step * self._size <= self._lane_bytes:
            return self._native(self._load_widened(at, lanes))
        span = abs(step) * lanes
        lowest = self.start + (at * step + (1 - span if step < 0 else 0)) * self._size
        vectors = [
            (lowest + n * lanes * self._size).load(self.dtype, lanes) for n in range(abs(step))
        ]
        return self._native(pick(vectors, range(span)[::step]))

    def _load_widened(self, at: Value, lanes: int) -> Value:
        """One shuffle within 128 bits puts each element in a lane as wide as it is about to be."""
        step, ratio = self.access.step * self._size, self._lane_bytes // self._size
        block, narrow = 16 // self._lane_bytes, integer(self.dtype.bits, signed=False)
        first = self.start + at * step
        loads = [(first + n * step).load(narrow, block * ratio) for n in range(0, lanes, block)]
        cells = join(loads).fenced()
        places = [
            cells.lanes + n
            if n % ratio
            else n - n % (block * ratio) + n // ratio % block * self.access.step
            for n in range(cells.lanes)
        ]
        wide = pick([cells, cells.constant(0)], places)
        return convert(wide.view(integer(8 * self._lane_bytes, signed=False)), narrow).view(
            self.dtype
        )

    def load_first(self, at: Value, lanes: int, count: Value) -> Value:
        """Reads at most `count` elements."""
        if self.access.kind == "broadcast":
            return self._scalar
        if self.access.kind == "dense":
            return self._native(load_first(self.place(at), self.dtype, lanes, count))
        if self.access.kind == "periodic":
            return self._native(
                (self._buffer + self._divided(at)[1] * self._size).load(self.dtype, lanes)
            )
        buffer = self.k.stack(lanes * self._size, 64)
        # Unused lanes must not hold rare or slow values.
        buffer.store(self.k.constant(0, integer(self.dtype.bits, signed=False), lanes))
        self._gather(buffer, at, minimum(count, lanes))
        return self._native(buffer.load(self.dtype, lanes))

    def store_first(self, at: Value, value: Value, count: Value) -> None:
        if self.access.kind == "dense":
            store_first(self.place(at), self._native(value), count)
            return
        buffer = self.k.stack(value.lanes * self._size, 64)
        buffer.store(self._native(value))
        with self._elements(at, minimum(count, value.lanes)) as (offset, place):
            place.store((buffer + offset).load(self.dtype))

    @property
    def is_plain(self) -> bool:
        """Whether a vector can be stored as it is, at `place`."""
        return self.access.kind == "dense" and not self.access.is_swapped

    def place(self, at: Value) -> Pointer:
        return self.start + at * self._size

    def _native(self, value: Value) -> Value:
        if not self.access.is_swapped:
            return value
        bits = value.view(integer(value.dtype.bits, signed=False))
        return bits.intrinsic("llvm.bswap").view(value.dtype)

    def _divided(self, at: Value) -> tuple[Value, Value]:
        """The run that an element is in, and its place there."""
        assert self._period
        run = at * self._period.reciprocal >> 32
        return run, at - run * self._period.length

    def _gather(self, buffer: Pointer, at: Value, count: Value) -> None:
        with self._elements(at, count) as (offset, place):
            (buffer + offset).store(place.load(self.dtype))

    @contextmanager
    def _elements(self, at: Value, count: Value) -> Iterator[tuple[Operand, Pointer]]:
        """Loops over elements: the offset of each in a dense buffer, and its own address."""
        if not self._period:
            with self.k.loop(0, count) as index:
                yield index * self._size, self.start + (at + index) * self._stride
            return
        run, first = self._divided(at)
        length, phase = self._period.length, Variable(first)
        place = Variable(self.start + (run * self._run_stride + first * self._stride))
        to_next_run = self._run_stride - (length - 1) * self._stride
        with self.k.loop(0, count) as index:
            yield index * self._size, place.value
            ends_run = (phase.value + 1).equals(length)
            place.value += select(ends_run, to_next_run, self._stride)
            phase.value = select(ends_run, 0, phase.value + 1)
