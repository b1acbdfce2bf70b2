"""Walks indices, checking each at its full width. A bad one ends the kernel with status 1."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from lanewise._core.dtypes import F32, I64, U64, integer
from lanewise._core.target import Target
from lanewise._cpu.indexed.planes import FillAxis, PlaneWriter
from lanewise._cpu.indexed.sizing import FILL_AHEAD_BYTES, UNROLL, Spec
from lanewise._cpu.tasks import kernel_builder, tiles, walk, words_at
from lanewise._ir import Pointer, Value, Variable, convert, maximum, minimum

_PREFETCH_BYTES = 1024


class _Walk:
    def __init__(self, words: Iterator[Value]) -> None:
        self.length, self.index_step, self.value_step = itertools.islice(words, 3)
        self.plane_step, self.first_index_step = itertools.islice(words, 2)


class _Digit:
    def __init__(self, words: Iterator[Value]) -> None:
        self.length, self.weight, self.plane_step = itertools.islice(words, 3)


class _Place:
    """Where a walk has got to. `plane` is an offset, since for "convert" it is an index."""

    def __init__(self, index: Pointer, value: Pointer, plane: Value, first_index: Value) -> None:
        self.index, self.value, self.plane, self.first_index = index, value, plane, first_index

    def moved(self, axis: _Walk, count: Value) -> _Place:
        return _Place(
            self.index + count * axis.index_step,
            self.value + count * axis.value_step,
            self.plane + count * axis.plane_step,
            self.first_index + count * axis.first_index_step,
        )


def generate(spec: Spec, target: Target) -> Any:
    return _Kernel(spec, target).generate()


class _Kernel:
    def __init__(self, spec: Spec, target: Target) -> None:
        self.spec, self.b = spec, kernel_builder(target)
        b, (parameters, arrays, self.scratch) = self.b, self.b.pointers
        words = words_at(parameters)
        self.fill, first_index, first_converted, self.chunk = itertools.islice(words, 4)
        self.lead, self.pace = itertools.islice(words, 2)
        self.run = _Walk(words)
        self.batch, self.cells = ([_Walk(words) for _ in range(rank)] for rank in spec.ranks[:2])
        self.digits = [_Digit(words) for _ in range(spec.ranks[2])]
        self.fills = [FillAxis(*itertools.islice(words, 3)) for _ in range(spec.ranks[3])]
        if spec.is_dense:
            self.run.index_step, self.run.value_step = (
                b.constant(d.itemsize) for d in (spec.indices, spec.values)
            )
            self.run.first_index_step = b.constant(0)
            if spec.action != "convert":
                self.run.plane_step = b.constant((spec.accumulator or spec.values).itemsize)
        if not spec.runs_over_channels:
            self.run.plane_step = b.constant(0)

        # The arrays come as inputs, then the result; a check is given only the indices.
        slots = {"check": (0, 0, 0), "convert": (0, 1, 1), "gather": (1, 2, 0)}.get(
            spec.action, (1, 0, 2)
        )
        indices, values, self.planes = ((arrays + 8 * slot).load_pointer() for slot in slots)
        plane = first_converted if spec.action == "convert" else b.constant(0)
        self.start = _Place(indices, values, plane, first_index)
        self.writer = PlaneWriter(b, spec) if self.fills else None
        # Indices below this are known to be valid, and to point at cells that are filled.
        self.ready = Variable(self.digits[0].length)

    def generate(self) -> Any:
        b, spec = self.b, self.spec
        grid = [
            *(axis.length for axis in self.batch),
            maximum(tiles(self.run.length, self.chunk), 1),
        ]
        with walk(b.integers[0], b.integers[1], grid) as (*indices, chunk):
            place = self.start
            for axis, index in zip(self.batch, indices, strict=True):
                place = place.moved(axis, index)
            first = chunk * self.chunk
            count = minimum(self.chunk, self.run.length - first)
            self.width = count if spec.runs_over_channels else b.constant(1)
            result = (
                self.planes + place.plane + first * spec.values.itemsize * spec.runs_over_channels
            )
            place = place.moved(self.run, first)
            self.base = self.scratch if spec.accumulator else self.planes + place.plane
            if spec.action != "convert":
                place.plane = b.constant(0)

            self.upcoming = Variable((result if spec.accumulator else self.base) + self.lead)
            self._begin_planes()
            with ExitStack() as loops:
                for axis in self.cells:
                    place = place.moved(axis, loops.enter_context(b.loop(0, axis.length)))
                self._run(place, count)
            self._end_planes(result)
        b.finish(0)
        return b.module

    @property
    def _fills_lazily(self) -> bool:
        """Filling just ahead of the stores keeps them in cache, in one pass over memory."""
        return self.writer is not None and self.spec.is_linear and len(self.fills) == 1

    def _begin_planes(self) -> None:
        if self._fills_lazily:
            self.ready.value = self.b.constant(0)
        elif self.writer:
            self.writer.fill(self.base, self.fills, self.width, self.fill)

    def _end_planes(self, result: Pointer) -> None:
        if self._fills_lazily:
            self._fill_up_to(self.digits[0].length)
        if self.writer and self.spec.accumulator:
            self.writer.narrow(result, self.base, self.fills, self.width)

    def _fill_up_to(self, stop: Value) -> None:
        assert self.writer
        (axis,), start = self.fills, self.ready.value
        part = axis._replace(length=stop - start)
        self.writer.fill(self.base + start * axis.plane_step, [part], self.width, self.fill)
        self.ready.value = stop

    def _run(self, place: _Place, count: Value) -> None:
        b, done = self.b, Variable(self.b.constant(0))
        if self.spec.is_dense and self.spec.is_linear:
            with b.repeat_while(lambda: done.value + UNROLL <= count):
                here = place.moved(self.run, done.value)
                (here.index + _PREFETCH_BYTES).prefetch()
                if self.spec.action not in ("check", "convert"):
                    self.upcoming.value.prefetch()
                    self.upcoming.value += self.pace
                for ahead in range(UNROLL):
                    self._element(here.moved(self.run, b.constant(ahead)))
                done.value += UNROLL
        with b.loop(done.value, count) as number:
            self._element(place.moved(self.run, number))

    def _element(self, place: _Place) -> None:
        b, spec = self.b, self.spec
        index = convert(place.index.load(spec.indices), I64)
        rest = index if spec.counts_from_zero else index - place.first_index
        if spec.is_linear:
            offset, is_ready = (
                rest * self.digits[0].plane_step,
                rest.view(U64) < self.ready.value.view(U64),
            )
        else:
            offset, is_ready = self._decode(rest)
        usual, unusual = b.branch(is_ready, usually=True)
        with usual:
            self._act(place, offset)
        with unusual:
            if not self._fills_lazily:
                self._refuse(place, index)
                return
            (digit,) = self.digits
            valid, invalid = b.branch(rest.view(U64) < digit.length.view(U64), usually=True)
            with valid:
                self._fill_up_to(
                    minimum(
                        rest + 1 + b.constant(FILL_AHEAD_BYTES) // digit.plane_step, digit.length
                    )
                )
                self._act(place, offset)
            with invalid:
                self._refuse(place, index)

    def _decode(self, rest: Value) -> tuple[Value, Value]:
        """An index of another plane leaves a remainder, or a digit that is too large."""
        offset, is_valid = rest.constant(0), rest >= 0
        for digit in self.digits:
            cell = rest // digit.weight
            rest, offset = rest - cell * digit.weight, offset + cell * digit.plane_step
            is_valid &= cell < digit.length
        return offset, is_valid & rest.equals(0)

    def _act(self, place: _Place, offset: Value) -> None:
        action, dtype = self.spec.action, self.spec.values
        bits, cell = integer(dtype.bits, signed=False), self.base + place.plane + offset
        if action == "store":
            cell.store(place.value.load(bits))
        elif action == "place":
            with self.b.when(cell.load(bits).differs(0), rarely=True):
                self.b.finish(1)
            cell.store(convert(convert(place.value.load(dtype), F32) + 0.0, dtype))
        elif action == "add":
            wide = self.spec.accumulator or dtype
            cell.store(cell.load(wide) + convert(place.value.load(dtype), wide))
        elif action == "gather":
            place.value.store(cell.load(bits))
        elif action == "convert":
            place.value.store(convert(place.plane + offset, dtype))

    def _refuse(self, place: _Place, index: Value) -> None:
        b, spec = self.b, self.spec
        if not spec.skips_invalid:
            with b.when(index.differs(-1) if spec.keeps_minus_one else b.constant(0) < 1):
                b.finish(1)
        if spec.action in ("gather", "convert"):
            place.value.store(
                b.constant(-(spec.action == "convert"), integer(spec.values.bits, signed=True))
            )
