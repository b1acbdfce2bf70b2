"""Generates the sweep: a block of indices is checked by vectors, then added with no branch.

It ends with status 1 at a bad index, or if the longest ring is too short. Each cell's values are
added in the order of the general kernel, and so give the same bits.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from lanewise._core.dtypes import F32, I32, I64, U32, U64
from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.sweeping.rings import DrainedRing, MirroredRing
from lanewise._cpu.sweeping.sizing import GRAIN, UNROLL, Spec
from lanewise._cpu.sweeping.strips import Strip
from lanewise._cpu.tasks import kernel_builder, tiles, words_at
from lanewise._ir import Value, Variable, convert, maximum, minimum, pick, split
from lanewise._runtime.abi import CACHE_LINE

_INPUTS_AHEAD = 1024
_RESULTS_AHEAD = 512
_WORDS = 11


def generate(spec: Spec, target: Target) -> Any:
    return _Kernel(spec, target).generate()


def _across(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    while vector.lanes > 1:
        vector = combine(*split(vector, vector.lanes // 2))
    return convert(vector, I64)


class _Kernel:
    """A place is an element of the result, counted from the start of the task's planes."""

    def __init__(self, spec: Spec, target: Target) -> None:
        self.spec, self.b, self.lanes = spec, kernel_builder(target), target.lanes(32)
        parameters, arrays, scratch = self.b.pointers
        words = list(itertools.islice(words_at(parameters), _WORDS))
        self.planes, self.in_task, self.together, self.inputs, self.cells = words[:5]
        width, strips, self.block, length, self.longest, self.pace = words[5:]
        self.width = width if spec.has_channels else width.constant(1)
        self.strips = strips if spec.has_strips else strips.constant(1)
        self.table = Source(parameters + 8 * _WORDS, U32)  # A block's places, were all indices 0.
        self.arrays = [
            Source((arrays + 8 * slot).load_pointer(), dtype)
            for slot, dtype in enumerate((spec.values, spec.indices, spec.values))
        ]
        room = tiles(self.block, GRAIN) * GRAIN
        self.places = Source(scratch, U32)
        self.widened = Source(self.places.at(room).pointer, F32)
        sums = Source(self.widened.at(room).pointer, spec.accumulator)
        self.ring = (MirroredRing if spec.is_sparse else DrainedRing)(sums, length)

    def generate(self) -> Any:
        b, ring, task = self.b, self.ring, Variable(self.b.integers[0])
        with b.repeat_while(lambda: task.value < b.integers[1]):
            first = task.value // self.strips * self.in_task
            self._move_to(first, task.value % self.strips)
            wanted = self._sweep(minimum(self.in_task, self.planes - first))
            finished, again = b.branch(wanted.equals(0), usually=True)
            with finished:
                task.value += 1
            with again:
                with b.when(wanted > self.longest):
                    b.finish(1)
                length = Variable(ring.length)
                with b.repeat_while(lambda: length.value < wanted):
                    length.value *= 2
                ring.resize(minimum(length.value, self.longest))
        b.finish(0)
        return b.module

    def _move_to(self, plane: Value, strip: Value) -> None:
        sizes = (self.inputs, self.inputs, self.cells * self.width)
        corners = (
            array.at(plane * size * self.strips + strip * self.width)
            for array, size in zip(self.arrays, sizes, strict=True)
        )
        self.values, self.indices, self.result = (
            Strip(corner, self.width, self.strips if self.spec.has_strips else None)
            for corner in corners
        )

    def _sweep(self, planes: Value) -> Value:
        """Returns 0; or, having given up, the length of ring that some index needs."""
        b, ring, outputs = self.b, self.ring, self.cells * self.width
        ring.begin(self.result, planes * outputs)
        wanted, plane, done = (Variable(b.constant(0)) for _ in range(3))
        with b.repeat_while(lambda: (plane.value < planes) & wanted.value.equals(0)):
            length = minimum(self.together, planes - plane.value) * self.inputs
            count = minimum(self.block, length - done.value)
            start = plane.value * self.inputs + done.value
            lowest, highest = self._locate(start, count, convert(plane.value * outputs, U32))
            ring.reach(highest)
            in_time, late = b.branch(lowest >= ring.first, usually=True)
            with in_time:
                ring.to_keys(self.places, count)
                self._add(start, count)
            with late:
                wanted.value = ring.first + ring.length - lowest
            done.value += count
            with b.when(done.value.equals(length)):
                plane.value, done.value = plane.value + self.together, b.constant(0)
        with b.when(wanted.value.equals(0)):
            ring.end()
        return wanted.value

    def _locate(self, start: Value, count: Value, origin: Value) -> tuple[Value, Value]:
        """Fills `places` from a block of indices, and returns the lowest and the highest."""
        b, lanes = self.b, self.lanes
        lowest = Variable(b.constant(-1, U32, lanes))
        highest, largest_index = (Variable(b.constant(0, U32, lanes)) for _ in range(2))
        all_bits = Variable(b.constant(0, U64, lanes // 2))

        def locate(at: Value, width: int) -> None:
            wide = self.indices.at(start + at).load(width)
            for half in split(wide.view(U64), lanes // 2) if wide.dtype.bits == 64 else ():
                all_bits.value |= half
            index = convert(wide, I32).view(U32)
            largest_index.value = maximum(largest_index.value, index)
            place = index * convert(self.width, U32) + self.table.at(at).load(width) + origin
            lowest.value = minimum(lowest.value, place)
            highest.value = maximum(highest.value, place)
            self.places.at(at).pointer.store(place)
            if self.spec.values != F32:
                values = self.values.at(start + at).load(width)
                self.widened.at(at).pointer.store(convert(values, F32))

        with b.loop(0, count & -lanes, lanes) as at:
            locate(at, lanes)
        with b.loop(count & -lanes, count) as at:
            locate(at, 1)
        is_beyond = (largest_index.value >= convert(self.cells, U32)).any()
        with b.when(is_beyond | (all_bits.value >> 32).differs(0).any(), rarely=True):
            b.finish(1)
        return _across(lowest.value, minimum), _across(highest.value, maximum)

    def _add(self, start: Value, count: Value) -> None:
        b, spec = self.b, self.spec
        next_input = Variable(start + maximum(self.block, _INPUTS_AHEAD))
        next_result = Variable(self.ring.first + _RESULTS_AHEAD)

        def values_at(at: Value) -> Source:
            return self.values.at(start + at) if spec.values == F32 else self.widened.at(at)

        def prefetch() -> None:
            for array in (self.indices, self.values):
                array.at(next_input.value).pointer.prefetch(UNROLL * array.dtype.itemsize)
            next_input.value += UNROLL
            if not spec.is_sparse:
                with b.loop(0, self.pace, CACHE_LINE // spec.values.itemsize) as at:
                    self.result.at(next_result.value + at).pointer.prefetch()
                next_result.value += self.pace

        def add_in_turns(firsts: Sequence[Value], length: Value) -> None:
            step = UNROLL // len(firsts)
            with b.loop(0, length & -step, step) as at:
                prefetch()
                runs = [(self.places.at(first + at), values_at(first + at)) for first in firsts]
                for n in range(0, step, 4):
                    fours = [self._four(keys.at(n), values.at(n)) for keys, values in runs]
                    for key, value in itertools.chain(*zip(*fours, strict=True)):
                        self.ring.add(key, value)
            for first in firsts:
                with b.loop(first + (length & -step), first + length) as at:
                    value = convert(values_at(at).load(1), spec.accumulator)
                    self.ring.add(convert(self.places.at(at).load(1), I64), value)

        half = b.constant(0)
        if spec.pairs_planes:
            half = count // (2 * self.inputs) * self.inputs
            add_in_turns([b.constant(0), half], half)
        add_in_turns([2 * half], count - 2 * half)

    def _four(self, keys: Source, values: Source) -> list[tuple[Value, Value]]:
        """The loop is bound by loads and stores, so keys and values are loaded several at once."""
        wide = convert(values.load(4), self.spec.accumulator).fenced()
        pairs = [keys.at(n).pointer.load(U64).opaque() for n in (0, 2)]
        halves = [half.view(I64) for pair in pairs for half in (pair & 0xFFFFFFFF, pair >> 32)]
        return [(key, pick([wide], [lane])) for lane, key in enumerate(halves)]
