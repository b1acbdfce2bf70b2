"""Generates the mode of windows that hardly overlap, by counting each one's labels in a table."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack

from lanewise._codegen.cpu.axes import PooledAxis
from lanewise._codegen.cpu.tasks import Kernel, tiles
from lanewise._core.dtypes import I64, U64, integer
from lanewise._ir import Pointer, Value, Variable, convert, maximum, minimum, select
from lanewise._ops.pool.cpu.order.counts_sizing import SLOT_BYTES, CountParameters, CountSpec
from lanewise._ops.pool.math.labels import key_of, label_of
from lanewise._ops.pool.math.statistics import Rules

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # Multiplying by it spreads neighbouring labels evenly.


@Kernel.generator
def generate(k: Kernel, spec: CountSpec) -> None:
    p: CountParameters = k.read(k.slots)
    *outer, inner = axes = [*map(PooledAxis, p.axes)]
    result, counter = k.array(1), _Counter(spec, p, k.scratch)
    grid = [tiles(inner.total, p.segment), *(axis.total for axis in outer)]
    with k.tasks(grid) as (index, *outputs):
        for axis, output in zip(outer, outputs, strict=True):
            result += output * axis.result_step
        first = index * p.segment
        with k.loop(first, minimum(first + p.segment, inner.total)) as output:
            label = counter.mode(k.array(0), axes, [*outputs, output])
            (result + output * inner.result_step).store(label)


class _Counter:
    """Counts labels in a hash table. Slots carry their window's number, so none needs clearing."""

    def __init__(self, spec: CountSpec, p: CountParameters, slots: Pointer) -> None:
        self.k, self.spec, self.slots = slots.builder, spec, slots
        self.slot_bits: Value = p.slot_bits
        self.rules = Rules(spec.statistic, p.gaps)
        self.size = (self.k.constant(1) << self.slot_bits) * SLOT_BYTES
        self.stamp = Variable(self.k.constant(0))
        with self.k.loop(0, self.size, SLOT_BYTES) as offset:
            (slots + offset).store(self.stamp.value)

    def mode(self, source: Pointer, axes: Sequence[PooledAxis], outputs: Sequence[Value]) -> Value:
        k, dtype = self.k, self.rules.dtype
        self.stamp.value += 1
        zero = k.constant(0, integer(dtype.bits, signed=True) if dtype.is_float else dtype)
        best, has_nan = Variable(zero), Variable(zero.differs(0))
        most, present = Variable(k.constant(0)), Variable(k.constant(0))
        room = Variable(k.constant(1) << self.slot_bits - 1) if self.spec.may_fill else None
        with ExitStack() as loops:
            for axis, output, is_pooled in zip(axes, outputs, self.spec.is_pooled, strict=True):
                cell = loops.enter_context(self._cells(axis, output)) if is_pooled else output
                source += cell * axis.source_step
            label = source.load(dtype)
            loops.enter_context(k.when(~self.rules.is_missing(label)))
            key = key_of(label)
            count = self._count(key)
            if room:
                room.value = select(count.equals(1), room.value - 1, room.value)
                with k.when(room.value < 0, rarely=True):
                    k.finish(1)
            leads = (count > most.value) | count.equals(most.value) & (key < best.value)
            best.value, most.value = select(leads, key, best.value), maximum(count, most.value)
            present.value += 1
            has_nan.value |= self.rules.is_nan(label)
        return self.rules.finish(label_of(best.value, dtype), present.value, has_nan.value)

    def _cells(self, axis: PooledAxis, output: Value) -> AbstractContextManager[Value]:
        start = axis.start(output)
        first = Variable(start)
        with self.k.when(start < 0):
            first.value += tiles(-start, axis.dilation) * axis.dilation
        return self.k.loop(first.value, minimum(start + axis.extent, axis.length), axis.dilation)

    def _count(self, key: Value) -> Value:
        """Counts the key once more, and returns its count."""
        k, wide = self.k, convert(key, U64)
        number = wide * _GOLDEN_RATIO >> (64 - self.slot_bits).view(U64)
        offset = Variable(number.view(I64) * SLOT_BYTES)

        def is_used() -> Value:
            return (self.slots + offset.value).load(I64).equals(self.stamp.value)

        with k.repeat_while(
            lambda: is_used() & (self.slots + offset.value + 8).load(U64).differs(wide)
        ):
            following = offset.value + SLOT_BYTES
            offset.value = select(following < self.size, following, 0)
        slot = self.slots + offset.value
        count = select(is_used(), (slot + 16).load(I64), 0) + 1
        for field, value in enumerate((self.stamp.value, wide, count)):
            (slot + 8 * field).store(value)
        return count
