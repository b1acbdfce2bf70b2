"""Generates the mode: small whole windows by vectors, and the others by counting in a table."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from lanewise._core.dtypes import I64, U64, integer
from lanewise._core.target import Target
from lanewise._cpu.mode.sizing import SLOT_BYTES, Compared, Spec
from lanewise._cpu.pooling.generators.frame import PooledAxis
from lanewise._cpu.tasks import kernel_builder, tiles, walk, words_at
from lanewise._ir import Pointer, Value, Variable, convert, maximum, minimum, pick, select
from lanewise._ir.interleaved import has_interleaved_access, load_dealt
from lanewise._ir.shuffle import inverse
from lanewise._math.labels import commonest, key_of, label_of

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # Multiplying by it spreads neighbouring labels evenly.
_PREFETCH_BYTES = 2048


def generate(spec: Spec, target: Target) -> Any:
    b = kernel_builder(target)
    parameters, arrays, scratch = b.pointers
    words = words_at(parameters)
    slot_bits, segment, inside_start, inside_stop = itertools.islice(words, 4)
    axes = [PooledAxis(words) for _ in spec.is_pooled]
    offsets = list(itertools.islice(words, spec.compared.lines if spec.compared else 0))
    source, result = ((arrays + 8 * slot).load_pointer() for slot in (0, 1))
    *outer, inner = axes
    counter = _Counter(spec, scratch, slot_bits)

    grid = [tiles(inner.total, segment), *(axis.total for axis in outer)]
    with walk(b.integers[0], b.integers[1], grid) as (index, *outputs):
        first = index * segment
        last = minimum(first + segment, inner.total)
        corner, is_inside = source, first >= 0
        for axis, output in zip(outer, outputs, strict=True):
            start = axis.start(output)
            corner, result = corner + start * axis.source_step, result + output * axis.result_step
            is_inside &= (start >= 0) & (start + axis.extent <= axis.length)
        low, high = maximum(first, inside_start), minimum(last, inside_stop)
        place = Variable(first)
        with b.repeat_while(lambda: place.value < last):
            if compared := spec.compared:
                with b.when(is_inside & place.value.equals(low) & (high - low >= compared.lanes)):
                    lines = [corner + inner.offset * spec.dtype.itemsize + o for o in offsets]
                    _compare(spec, compared, lines, result, low, high)
                    place.value = high
            with b.when(place.value < last):
                label = counter.mode(source, axes, [*outputs, place.value])
                (result + place.value * inner.result_step).store(label)
                place.value += 1
    b.finish(0)
    return b.module


def _compare(
    spec: Spec, window: Compared, lines: Sequence[Pointer], result: Pointer, low: Value, high: Value
) -> None:
    b, dtype, (lanes, _, taps, stride) = result.builder, spec.dtype, window
    # Which output each lane holds. Stride 2 crosses 128-bit blocks only once, at the very end.
    order, half = list(range(lanes)), 64 // dtype.bits
    if stride == 2 and lanes > b.target.shuffle_block(dtype.bits):
        starts, sides = range(0, lanes // 2, half), (0, lanes // 2)
        order = [at + side + i for at in starts for side in sides for i in range(half)]

    def load(start: Pointer, tap: int) -> Value:
        rounds, phase = divmod(tap, stride)
        start += rounds * stride * dtype.itemsize
        if has_interleaved_access(b.target):
            return load_dealt(start, dtype, lanes, stride)[phase]
        vectors = [(start + n * lanes * dtype.itemsize).load(dtype, lanes) for n in range(stride)]
        return pick(vectors, [o * stride + phase for o in order]).fenced()

    lines = [line.opaque() for line in lines]
    with b.overlapping_loop(low, high, lanes, high - lanes) as output:
        cells = []
        for line in lines:
            start = line + output * (stride * dtype.itemsize)
            (start + _PREFETCH_BYTES).prefetch(lanes * stride * dtype.itemsize)
            cells += [load(start, tap) for tap in taps]
        labels = pick([commonest(cells).fenced()], inverse(order))
        (result + output * dtype.itemsize).store(labels)


class _Counter:
    """A hash table. Each slot is stamped with its window's number, so it is never cleared again."""

    def __init__(self, spec: Spec, slots: Pointer, slot_bits: Value) -> None:
        self.b, self.spec, self.slots, self.slot_bits = slots.builder, spec, slots, slot_bits
        self.size = (self.b.constant(1) << slot_bits) * SLOT_BYTES
        self.stamp = Variable(self.b.constant(0))
        with self.b.loop(0, self.size, SLOT_BYTES) as offset:
            (slots + offset).store(self.stamp.value)

    def mode(self, source: Pointer, axes: Sequence[PooledAxis], outputs: Sequence[Value]) -> Value:
        """A window with no cell gives zero."""
        b, dtype = self.b, self.spec.dtype
        self.stamp.value += 1
        zero = b.constant(0, integer(dtype.bits, signed=True) if dtype.is_float else dtype)
        best, largest, most = Variable(zero), Variable(zero), Variable(b.constant(0))
        with ExitStack() as loops:
            for axis, output, is_pooled in zip(axes, outputs, self.spec.is_pooled, strict=True):
                cell = loops.enter_context(self._cells(axis, output)) if is_pooled else output
                source += cell * axis.source_step
            key = key_of(source.load(dtype))
            count = self._count(key)
            leads = (count > most.value) | count.equals(most.value) & (key < best.value)
            best.value, most.value = select(leads, key, best.value), maximum(count, most.value)
            largest.value = maximum(largest.value, key)
        return label_of(best.value, largest.value, dtype)

    def _cells(self, axis: PooledAxis, output: Value) -> AbstractContextManager[Value]:
        start = axis.start(output)
        first = Variable(start)
        with self.b.when(start < 0):
            first.value += tiles(-start, axis.dilation) * axis.dilation
        return self.b.loop(first.value, minimum(start + axis.extent, axis.length), axis.dilation)

    def _count(self, key: Value) -> Value:
        """Counts the key once more, and returns its count."""
        b, wide = self.b, convert(key, U64)
        number = wide * _GOLDEN_RATIO >> (64 - self.slot_bits).view(U64)
        offset = Variable(number.view(I64) * SLOT_BYTES)

        def is_used() -> Value:
            return (self.slots + offset.value).load(I64).equals(self.stamp.value)

        with b.repeat_while(
            lambda: is_used() & (self.slots + offset.value + 8).load(U64).differs(wide)
        ):
            following = offset.value + SLOT_BYTES
            offset.value = select(following < self.size, following, 0)
        slot = self.slots + offset.value
        count = select(is_used(), (slot + 16).load(I64), 0) + 1
        for field, value in enumerate((self.stamp.value, wide, count)):
            (slot + 8 * field).store(value)
        return count
