"""Generates `index_scatter`, `index_scatter_add`, `index_gather` and `index_convert`.

Each walks the indices, and checks every one at its full width. A bad one returns status 1.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import NamedTuple

from lanewise._codegen.cpu.tasks import Kernel, tiles
from lanewise._core.dtypes import F32, I64, U64, integer
from lanewise._ir import Pointer, Value, Variable, convert, maximum, minimum
from lanewise._ops.unpool.cpu.scatter_gather.plane_writer import PlaneWriter
from lanewise._ops.unpool.cpu.scatter_gather.sizing import (
    FILL_AHEAD_BYTES,
    UNROLL,
    IndexParameters,
    IndexSpec,
    Walk,
)

_PREFETCH_BYTES = 1024
# Which arrays are the indices, the values and the planes. A scatter has (1, 0, 2).
_ARRAYS = {"check": (0, 0, 0), "convert": (0, 1, 1), "gather": (1, 2, 0)}


class _Place(NamedTuple):
    """A position of the walk. `plane` is an offset, since for "convert" it is an index."""

    indices: Pointer
    value: Pointer
    plane: Value
    first_index: Value

    def moved(self, axis: Walk, count: Value) -> _Place:
        return _Place(
            self.indices + count * axis.index_step,
            self.value + count * axis.value_step,
            self.plane + count * axis.plane_step,
            self.first_index + count * axis.first_index_step,
        )


@Kernel.generator
def generate(k: Kernel, spec: IndexSpec) -> None:
    _IndexWalk(k, spec).generate()


class _IndexWalk:
    def __init__(self, k: Kernel, spec: IndexSpec) -> None:
        p: IndexParameters = k.read(k.slots)
        self.spec, self.k, self.p, self.run = spec, k, p, p.run
        if spec.is_dense:
            steps = [k.constant(dtype.itemsize) for dtype in (spec.indices, spec.values)]
            element = k.constant((spec.accumulator or spec.values).itemsize)
            plane_step = p.run.plane_step if spec.action == "convert" else element
            self.run = Walk(p.run.length, steps[0], steps[1], plane_step, k.constant(0))
        if not spec.runs_over_channels:
            self.run = self.run._replace(plane_step=k.constant(0))
        slots = _ARRAYS.get(spec.action, (1, 0, 2))
        indices, values, self.planes = map(k.array, slots)
        plane = p.first_converted if spec.action == "convert" else k.constant(0)
        self.start = _Place(indices, values, plane, p.first_index)
        self.writer = PlaneWriter(k, spec) if self.p.fills else None
        # Indices below this are known to be valid, and to point at cells that are filled.
        self.ready = Variable(self.p.digits[0].length)

    def generate(self) -> None:
        k, spec = self.k, self.spec
        lengths = [axis.length for axis in self.p.batch]
        grid = [*lengths, maximum(tiles(self.run.length, self.p.chunk), 1)]
        with k.tasks(grid) as (*indices, chunk):
            place = self.start
            for axis, index in zip(self.p.batch, indices, strict=True):
                place = place.moved(axis, index)
            first = chunk * self.p.chunk
            count = minimum(self.p.chunk, self.run.length - first)
            self.width = count if spec.runs_over_channels else k.constant(1)
            result = (
                self.planes + place.plane + first * spec.values.itemsize * spec.runs_over_channels
            )
            place = place.moved(self.run, first)
            self.base = k.scratch if spec.accumulator else self.planes + place.plane
            if spec.action != "convert":
                place = place._replace(plane=k.constant(0))

            self.upcoming = Variable((result if spec.accumulator else self.base) + self.p.lead)
            self._begin_planes()
            with ExitStack() as loops:
                for axis in self.p.cells:
                    place = place.moved(axis, loops.enter_context(k.loop(0, axis.length)))
                self._run(place, count)
            self._end_planes(result)

    @property
    def _fills_lazily(self) -> bool:
        """Whether to fill just ahead of the stores, which takes only one pass over memory."""
        return self.writer is not None and self.spec.is_linear and len(self.p.fills) == 1

    def _begin_planes(self) -> None:
        if self._fills_lazily:
            self.ready.value = self.k.constant(0)
        elif self.writer:
            self.writer.fill(self.base, self.p.fills, self.width, self.p.fill)

    def _end_planes(self, result: Pointer) -> None:
        if self._fills_lazily:
            self._fill_up_to(self.p.digits[0].length)
        if self.writer and self.spec.accumulator:
            self.writer.narrow(result, self.base, self.p.fills, self.width)

    def _fill_up_to(self, stop: Value) -> None:
        assert self.writer
        (axis,), start = self.p.fills, self.ready.value
        part = axis._replace(length=stop - start)
        self.writer.fill(self.base + start * axis.plane_step, [part], self.width, self.p.fill)
        self.ready.value = stop

    def _run(self, place: _Place, count: Value) -> None:
        k, done = self.k, Variable(self.k.constant(0))
        if self.spec.is_dense and self.spec.is_linear:
            with k.repeat_while(lambda: done.value + UNROLL <= count):
                here = place.moved(self.run, done.value)
                (here.indices + _PREFETCH_BYTES).prefetch()
                if self.spec.action not in ("check", "convert"):
                    self.upcoming.value.prefetch()
                    self.upcoming.value += self.p.pace
                for ahead in range(UNROLL):
                    self._element(here.moved(self.run, k.constant(ahead)))
                done.value += UNROLL
        with k.loop(done.value, count) as number:
            self._element(place.moved(self.run, number))

    def _element(self, place: _Place) -> None:
        k, spec = self.k, self.spec
        index = convert(place.indices.load(spec.indices), I64)
        rest = index if spec.counts_from_zero else index - place.first_index
        if spec.is_linear:
            offset = rest * self.p.digits[0].plane_step
            is_ready = rest.view(U64) < self.ready.value.view(U64)
        else:
            offset, is_ready = self._decode(rest)
        usual, unusual = k.branch(is_ready, usually=True)
        with usual:
            self._act(place, offset)
        with unusual:
            if not self._fills_lazily:
                self._on_invalid(place, index)
                return
            (digit,) = self.p.digits
            valid, invalid = k.branch(rest.view(U64) < digit.length.view(U64), usually=True)
            with valid:
                ahead = rest + 1 + k.constant(FILL_AHEAD_BYTES) // digit.plane_step
                self._fill_up_to(minimum(ahead, digit.length))
                self._act(place, offset)
            with invalid:
                self._on_invalid(place, index)

    def _decode(self, rest: Value) -> tuple[Value, Value]:
        """Return an index's offset and validity. A remainder or a large digit is invalid."""
        offset, is_valid = rest.constant(0), rest >= 0
        for digit in self.p.digits:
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
            with self.k.when(cell.load(bits).differs(0), rarely=True):
                self.k.finish(1)
            cell.store(convert(convert(place.value.load(dtype), F32) + 0.0, dtype))
        elif action == "add":
            wide = self.spec.accumulator or dtype
            cell.store(cell.load(wide) + convert(place.value.load(dtype), wide))
        elif action == "gather":
            place.value.store(cell.load(bits))
        elif action == "convert":
            place.value.store(convert(place.plane + offset, dtype))

    def _on_invalid(self, place: _Place, index: Value) -> None:
        k, spec = self.k, self.spec
        if not spec.skips_invalid:
            with k.when(index.differs(-1) if spec.keeps_minus_one else k.constant(0) < 1):
                k.finish(1)
        if spec.action in ("gather", "convert"):
            missing = -1 if spec.action == "convert" else 0
            place.value.store(k.constant(missing, integer(spec.values.bits, signed=True)))
