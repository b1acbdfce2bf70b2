"""Generates `index_sweep`: checks a block of indices by vectors, then adds it with no branch.

It returns status 1 at a bad index, if the longest ring is too short, or if an index drifts too far
for sections. Each cell's values are added in the order of the general kernel, and so give the same
bits.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from lanewise._codegen.cpu.cells import Source
from lanewise._codegen.cpu.tasks import Kernel, tiles
from lanewise._core.dtypes import F32, F64, I32, I64, U32, U64
from lanewise._ir import Value, Variable, convert, maximum, minimum, pick, select, split
from lanewise._ops.unpool.cpu.max_grad_ring.rings import DrainedRing, MirroredRing, Strip
from lanewise._ops.unpool.cpu.max_grad_ring.sizing import (
    GRAIN,
    UNROLL,
    RingParameters,
    RingSpec,
    Sections,
)
from lanewise._runtime.abi import CACHE_LINE

_INPUTS_AHEAD = 1024
_RESULTS_AHEAD = 512


@Kernel.generator
def generate(k: Kernel, spec: RingSpec) -> None:
    _Sweep(k, spec).generate()


def _across(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    while vector.lanes > 1:
        vector = combine(*split(vector, vector.lanes // 2))
    return convert(vector, I64)


class _Sweep:
    """A place is an element of the result, counted from the start of the task's planes."""

    def __init__(self, k: Kernel, spec: RingSpec) -> None:
        p: RingParameters = k.read(k.slots)
        self.spec, self.k, self.p, self.lanes = spec, k, p, k.target.lanes(32)
        self.width = p.width if spec.has_channels else k.constant(1)
        self.strips = p.strips if spec.has_strips else k.constant(1)
        self.table = Source(p.table, U32)
        dtypes = spec.values, spec.indices, spec.values
        self.arrays = [Source(k.array(slot), dtype) for slot, dtype in enumerate(dtypes)]
        room = tiles(self.p.block, GRAIN) * GRAIN
        self.places = Source(k.scratch, U32)
        self.widened = Source(self.places.at(room).pointer, F64 if spec.values == F64 else F32)
        self.copies_values = spec.values.bits == 16 or p.sections is not None
        sums = Source(self.widened.at(room).pointer, spec.accumulator)
        self.ring = (MirroredRing if spec.is_sparse else DrainedRing)(sums, p.length)

    def generate(self) -> None:
        k, ring, task = self.k, self.ring, Variable(self.k.integers[0])
        with k.repeat_while(lambda: task.value < k.integers[1]):
            if sections := self.p.sections:
                self._move_to(task.value // sections.count, k.constant(0))
                wanted = self._sweep_section(sections, task.value % sections.count)
            else:
                first = task.value // self.strips * self.p.in_task
                self._move_to(first, task.value % self.strips)
                wanted = self._sweep(minimum(self.p.in_task, self.p.planes - first))
            finished, again = k.branch(wanted.equals(0), usually=True)
            with finished:
                task.value += 1
            with again:
                with k.when(wanted > self.p.longest):
                    k.finish(1)
                length = Variable(ring.length)
                with k.repeat_while(lambda: length.value < wanted):
                    length.value *= 2
                ring.resize(minimum(length.value, self.p.longest))

    def _move_to(self, plane: Value, strip: Value) -> None:
        sizes = (self.p.inputs, self.p.inputs, self.p.cells * self.width)
        corners = (
            array.at(plane * size * self.strips + strip * self.width)
            for array, size in zip(self.arrays, sizes, strict=True)
        )
        self.values, self.indices, self.result = (
            Strip(corner, self.width, self.strips if self.spec.has_strips else None)
            for corner in corners
        )

    def _sweep(self, planes: Value) -> Value:
        """Add one task's values. Return 0, or the ring length needed by an index that came late."""
        k, ring, outputs = self.k, self.ring, self.p.cells * self.width
        ring.begin(self.result, planes * outputs)
        wanted, plane, done = (Variable(k.constant(0)) for _ in range(3))
        with k.repeat_while(lambda: (plane.value < planes) & wanted.value.equals(0)):
            length = minimum(self.p.together, planes - plane.value) * self.p.inputs
            count = minimum(self.p.block, length - done.value)
            start = plane.value * self.p.inputs + done.value
            lowest, highest = self._locate(start, count, convert(plane.value * outputs, U32))
            self._take_block(start, count, lowest, highest, wanted)
            done.value += count
            with k.when(done.value.equals(length)):
                plane.value, done.value = plane.value + self.p.together, k.constant(0)
        with k.when(wanted.value.equals(0)):
            ring.end()
        return wanted.value

    def _sweep_section(self, sections: Sections, number: Value) -> Value:
        """As `_sweep`, with places counted from the section's start."""
        k, p, outputs = self.k, self.p, self.p.cells * self.width
        first = number * sections.length
        size = minimum(sections.length, outputs - first)
        self.result = self.result._replace(corner=self.result.at(first))
        self.ring.begin(self.result, size)
        ends = maximum(first - sections.drift, 0), first + size + sections.drift
        low, high = (place * p.inputs // outputs // p.block * p.block for place in ends)
        wanted, done, stop = Variable(k.constant(0)), Variable(low), minimum(high + 1, p.inputs)
        with k.repeat_while(lambda: (done.value < stop) & wanted.value.equals(0)):
            start, count = done.value, minimum(p.block, p.inputs - done.value)
            lowest, highest = self._locate(start, count, k.constant(0, U32), (first, size))
            is_early = (highest - sections.drift) * p.inputs >= (start + count) * outputs
            with k.when(is_early | ((lowest + sections.drift) * p.inputs < start * outputs)):
                k.finish(1)
            with k.when((highest >= first) & (lowest < first + size)):
                inside = maximum(lowest - first, 0), minimum(highest - first, size - 1)
                self._take_block(start, count, *inside, wanted)
            done.value += count
        with k.when(wanted.value.equals(0)):
            self.ring.end()
        return wanted.value

    def _take_block(
        self, start: Value, count: Value, lowest: Value, highest: Value, wanted: Variable[Value]
    ) -> None:
        self.ring.reach(highest)
        in_time, late = self.k.branch(lowest >= self.ring.first, usually=True)
        with in_time:
            self.ring.to_keys(self.places, count)
            self._add(start, count)
        with late:
            wanted.value = self.ring.first + self.ring.length - lowest

    def _locate(
        self, start: Value, count: Value, origin: Value, section: tuple[Value, Value] | None = None
    ) -> tuple[Value, Value]:
        """Fills `places` from a block of indices, and returns the lowest and the highest.

        An index outside the section's first place and size adds zero to its nearest place.
        """
        k, lanes = self.k, self.lanes
        lowest = Variable(k.constant(-1, U32, lanes))
        highest, largest_index = (Variable(k.constant(0, U32, lanes)) for _ in range(2))
        all_bits = Variable(k.constant(0, U64, lanes // 2))

        def locate(at: Value, width: int) -> None:
            wide = self.indices.at(start + at).load(width)
            for half in split(wide.view(U64), lanes // 2) if wide.dtype.bits == 64 else ():
                all_bits.value |= half
            index = convert(wide, I32).view(U32)
            largest_index.value = maximum(largest_index.value, index)
            place = index * convert(self.width, U32) + self.table.at(at).load(width) + origin
            lowest.value = minimum(lowest.value, place)
            highest.value = maximum(highest.value, place)
            value = convert(self.values.at(start + at).load(width), self.widened.dtype)
            if section:
                first, size = (convert(each, U32) for each in section)
                value = select(place - first < size, value, 0)
                place = minimum(maximum(place, first) - first, size - 1)
            self.places.at(at).store(place)
            if self.copies_values:
                self.widened.at(at).store(value)

        with k.loop(0, count & -lanes, lanes) as at:
            locate(at, lanes)
        with k.loop(count & -lanes, count) as at:
            locate(at, 1)
        is_beyond = (largest_index.value >= convert(self.p.cells, U32)).any()
        with k.when(is_beyond | (all_bits.value >> 32).differs(0).any(), rarely=True):
            k.finish(1)
        return _across(lowest.value, minimum), _across(highest.value, maximum)

    def _add(self, start: Value, count: Value) -> None:
        k, spec = self.k, self.spec
        next_input = Variable(start + maximum(self.p.block, _INPUTS_AHEAD))
        next_result = Variable(self.ring.first + _RESULTS_AHEAD)

        def values_at(at: Value) -> Source:
            return self.widened.at(at) if self.copies_values else self.values.at(start + at)

        def prefetch() -> None:
            for array in (self.indices, self.values):
                array.at(next_input.value).pointer.prefetch(UNROLL * array.dtype.itemsize)
            next_input.value += UNROLL
            if not spec.is_sparse:
                with k.loop(0, self.p.pace, CACHE_LINE // spec.values.itemsize) as at:
                    self.result.at(next_result.value + at).pointer.prefetch()
                next_result.value += self.p.pace

        def add_in_turns(firsts: Sequence[Value], length: Value) -> None:
            step = UNROLL // len(firsts)
            with k.loop(0, length & -step, step) as at:
                prefetch()
                runs = [(self.places.at(first + at), values_at(first + at)) for first in firsts]
                for n in range(0, step, 4):
                    fours = [self._four(keys.at(n), values.at(n)) for keys, values in runs]
                    for key, value in itertools.chain(*zip(*fours, strict=True)):
                        self.ring.add(key, value)
            for first in firsts:
                with k.loop(first + (length & -step), first + length) as at:
                    value = convert(values_at(at).load(1), spec.accumulator)
                    self.ring.add(convert(self.places.at(at).load(1), I64), value)

        half = k.constant(0)
        if spec.pairs_planes:
            half = count // (2 * self.p.inputs) * self.p.inputs
            add_in_turns([k.constant(0), half], half)
        add_in_turns([2 * half], count - 2 * half)

    def _four(self, keys: Source, values: Source) -> list[tuple[Value, Value]]:
        """Load four keys and values by three wide loads, since memory accesses bound the loop."""
        wide = convert(values.load(4), self.spec.accumulator).fenced()
        pairs = [keys.at(n).pointer.load(U64).opaque() for n in (0, 2)]
        halves = [half.view(I64) for pair in pairs for half in (pair & 0xFFFFFFFF, pair >> 32)]
        return [(key, pick([wide], [lane])) for lane, key in enumerate(halves)]
