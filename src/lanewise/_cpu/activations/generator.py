"""Generates the elementwise kernel.

The hot loop takes several vectors at once, as long as all their lanes are ordinary. Line ends
and stretches with a rare lane go one vector at a time, through the same ordinary formula.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from lanewise._core.activation import traits_of, working_type
from lanewise._core.dtypes import BF16, I64, U8, U16, U32, integer
from lanewise._core.target import Target
from lanewise._cpu.activations.sizing import OUTER_AXES, TABLE, TASK_ELEMENTS, Spec
from lanewise._cpu.tasks import STORES_AHEAD, kernel_builder, tiles, walk
from lanewise._ir import (
    Pointer,
    Value,
    Variable,
    convert,
    finish_streaming,
    in_step,
    join,
    minimum,
    select,
    split,
    stream,
    translate,
)
from lanewise._math.activations import Cases, Formula, Halves, evaluate, formula
from lanewise._runtime.abi import CACHE_LINE

_SHORTEST_ALIGNED = 512  # Below this many elements, a separate start costs more than it saves.
# Four vectors of these need more masks or registers than AVX-512 has.
_CROWDED_ON_AVX512 = {32: ("atan", "sinh"), 64: ("asin", "asinh", "atan")}


def generate(spec: Spec, target: Target) -> Any:
    b = kernel_builder(target)
    (parameters, arrays, _), (first, last) = b.pointers, b.integers
    dtypes, offsets = (*spec.sources, spec.result), itertools.count(0, 8)

    def word() -> Value:
        return (parameters + next(offsets)).load(I64)

    length = word()
    outer = [(word(), [word() for _ in dtypes]) for _ in range(OUTER_AXES)]
    lines = _Lines(spec, parameters + next(offsets))
    bases = [(arrays + 8 * number).load_pointer() for number in range(len(dtypes))]

    counts = [*(count for count, _ in outer), tiles(length, TASK_ELEMENTS)]
    with walk(first, last, counts) as (*indices, piece):
        start = piece * TASK_ELEMENTS
        places = [base + start * dtype.itemsize for base, dtype in zip(bases, dtypes, strict=True)]
        for index, (_, strides) in zip(indices, outer, strict=True):
            places = [place + index * stride for place, stride in zip(places, strides, strict=True)]
        lines.run(places[:-1], places[-1], minimum(length - start, TASK_ELEMENTS))
    if spec.streams:
        finish_streaming(b)
    b.finish(0)
    return b.module


def _vectors_in_flight(spec: Spec, target: Target) -> int:
    """Enough to hide latency, and few enough for the registers."""
    if not target.has_fma:
        return 1
    if spec.name == TABLE:
        return 2
    traits = traits_of(spec.name)
    # NEON has no operands in memory, so a long formula's constants take half of its registers.
    is_crowded = target.arch == "aarch64" and traits.cost > 2
    if is_crowded:
        return 2
    if target.has_masks and len(spec.sources) == 1:
        return 2 if spec.name in _CROWDED_ON_AVX512.get(working_type(spec.result).bits, ()) else 4
    return traits.unroll if len(spec.sources) == 1 else traits.grad_unroll


def _prefetches(spec: Spec, target: Target) -> bool:
    """With little to compute, AMD's cores store whole cache lines quicker without it."""
    is_light = spec.name != TABLE and traits_of(spec.name).cost <= 1
    return target.prefetches_stores or not (target.has_masks and is_light)


class _Lines:
    """Emits the work on one contiguous stretch of the arrays."""

    def __init__(self, spec: Spec, parameters: Pointer) -> None:
        self.b, self.spec, self.working = parameters.builder, spec, working_type(spec.result)
        self.lanes = self.b.target.lanes(self.working.bits)
        if spec.name == TABLE:
            # A private copy, which LLVM can see that no store changes.
            self.table = self.b.stack(256)
            self.table.store(parameters.load(U8, 256))
        self.wide = self.lanes * _vectors_in_flight(spec, self.b.target)
        self.parameters = [
            (parameters + 8 * number).load(self.working) for number in range(spec.parameter_count)
        ]

    def run(self, sources: Sequence[Pointer], result: Pointer, count: Value) -> None:
        b, size = self.b, self.spec.result.itemsize
        # A short first stretch brings the stores to the start of a cache line.
        head = select(count >= _SHORTEST_ALIGNED, (-result.address & CACHE_LINE - 1) // size, 0)
        is_aligned = ((result + head * size).address & CACHE_LINE - 1).equals(0)
        done, stop = Variable(b.constant(0)), Variable(head)
        with b.repeat_while(lambda: done.value < count):
            with b.loop(done.value, stop.value, self.lanes) as at:
                self._one_vector(sources, result, at, stop.value - at)
            done.value = self._while_ordinary(sources, result, stop.value, count, is_aligned)
            stop.value = minimum(done.value + self.wide, count)

    def _while_ordinary(
        self,
        sources: Sequence[Pointer],
        result: Pointer,
        start: Value,
        count: Value,
        is_aligned: Value,
    ) -> Value:
        """Returns where it stopped."""
        b, done, last = self.b, Variable(start), Variable(count - self.wide)

        def store(value: Value) -> None:
            place, value = result + done.value * self.spec.result.itemsize, self._narrow(value)
            if self.spec.streams:
                streamed, cached = b.branch(is_aligned, usually=True)
                with streamed:
                    stream(place, value)
                with cached:
                    place.store(value)
            else:
                if _prefetches(self.spec, b.target):
                    (place + STORES_AHEAD).prefetch(self.wide * self.spec.result.itemsize)
                place.store(value)
            done.value += self.wide

        def apply(at: Value) -> Formula:
            pairs = zip(sources, self.spec.sources, strict=True)
            return self._apply([(p + at * t.itemsize).load(t, self.wide) for p, t in pairs])

        def overlap(halves: Halves) -> None:
            held = list(map(Variable, halves.first))
            with b.repeat_while(lambda: done.value + self.wide <= last.value):
                following = apply(done.value + self.wide)
                assert isinstance(following, Halves)
                # LLVM would otherwise put the next elements last, which undoes the overlap.
                both = split(in_step(join([*following.first, *(p.value for p in held)])), self.wide)
                store(halves.second(*both[len(held) :]))
                for part, value in zip(held, both, strict=False):
                    part.value = value
            store(halves.second(*(part.value for part in held)))

        with b.repeat_while(lambda: done.value <= last.value):
            cases = apply(done.value)
            if isinstance(cases, Halves):
                overlap(cases)
            elif not isinstance(cases, Cases):
                store(cases)
            else:
                rare, ordinary = b.branch(self._any(cases.is_rare))
                with rare:
                    last.value = b.constant(-1)
                with ordinary:
                    store(cases.ordinary())
        return done.value

    def _one_vector(
        self, sources: Sequence[Pointer], result: Pointer, at: Value, left: Value
    ) -> None:
        pairs = zip(sources, self.spec.sources, strict=True)
        inputs = [(p + at * t.itemsize).load_first(t, self.lanes, left) for p, t in pairs]
        value = self._narrow(evaluate(self._apply(inputs)))
        (result + at * self.spec.result.itemsize).store_first(value, left)

    def _apply(self, inputs: Sequence[Value]) -> Formula:
        if self.spec.name == TABLE:
            return translate(self.table, inputs[0].view(U8)).view(self.working)
        return formula(self.spec.name)(
            *(convert(value, self.working) for value in inputs),
            *(parameter.splat(inputs[0].lanes) for parameter in self.parameters),
        )

    def _narrow(self, value: Value) -> Value:
        if self.spec.result == BF16 and traits_of(self.spec.name).only_selects:
            return convert(value.view(U32) >> 16, U16).view(BF16)  # There is nothing to round.
        return convert(value, self.spec.result)

    def _any(self, mask: Value) -> Value:
        """Merges the vectors' masks first; LLVM would pack them into one, by shuffles."""
        if self.b.target.has_masks:
            return functools.reduce(operator.or_, split(mask, self.lanes)).any()
        ones = self.b.constant(-1, integer(self.working.bits, signed=True), mask.lanes)
        parts = [part.fenced() for part in split(select(mask, ones, 0).fenced(), self.lanes)]
        return (functools.reduce(operator.or_, parts) < 0).any()
