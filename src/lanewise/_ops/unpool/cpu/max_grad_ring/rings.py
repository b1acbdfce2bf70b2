"""Generates the rings of wide sums, and the two ways in which their sums reach the result.

Dense sums are rounded as they leave the ring, and sparse ones at each addition. An index behind the
band starts its task again, with a longer ring.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from lanewise._codegen.cpu.cells import Source
from lanewise._core.dtypes import U32, DType, integer
from lanewise._ir import Value, Variable, clear_bytes, convert, minimum, select, store_first
from lanewise._ops.unpool.cpu.max_grad_ring.sizing import GRAIN


class Ring(ABC):
    """A circular buffer of wide sums, for `length` places of the result from `first`."""

    def __init__(self, sums: Source, length: Value) -> None:
        self.k, self._sums = sums.pointer.builder, sums
        self._lanes = self.k.target.lanes(32)
        self._length, self._first = Variable(length), Variable(self.k.constant(0))
        self.resize(length)

    @property
    def length(self) -> Value:
        return self._length.value

    @property
    def first(self) -> Value:
        return self._first.value

    def resize(self, length: Value) -> None:
        """Change the length, dropping all the sums."""
        self._length.value = length

    @abstractmethod
    def begin(self, result: Strip, stop: Value) -> None:
        """Starts on the result's places from 0 to `stop`."""

    @abstractmethod
    def reach(self, place: Value) -> None:
        """Advance just far enough to hold the place."""

    @abstractmethod
    def to_keys(self, places: Source, count: Value) -> None:
        """Rewrite places, which the ring must hold, as the keys that `add` takes."""

    @abstractmethod
    def add(self, key: Value, value: Value) -> None: ...

    @abstractmethod
    def end(self) -> None:
        """Completes the result."""


class DrainedRing(Ring):
    """For dense gradients: rounds sums by vectors as they leave, and zeroes their slots."""

    def resize(self, length: Value) -> None:
        super().resize(length)
        clear_bytes(self._sums.pointer, length * self._sums.dtype.itemsize)

    def begin(self, result: Strip, stop: Value) -> None:
        self._result, self._stop = result, stop
        self._first.value, self._first_slot = self.k.constant(0), Variable(self.k.constant(0))

    def reach(self, place: Value) -> None:
        self._drain((place - self.length + GRAIN) & -GRAIN)

    def to_keys(self, places: Source, count: Value) -> None:
        shift = convert(self._first_slot.value - self.first, U32)
        wrapped = shift - convert(self.length, U32)
        with self.k.loop(0, count, self._lanes) as at:
            vector = places.at(at).load(self._lanes)
            slots = minimum(vector + shift, vector + wrapped)
            places.at(at).store(slots * self._sums.dtype.itemsize)

    def add(self, key: Value, value: Value) -> None:
        total = self._sums.pointer + key
        total.store(total.load(value.dtype) + value)

    def end(self) -> None:
        self._drain(self._stop & -GRAIN)
        rest = self._stop & GRAIN - 1
        with self.k.loop(0, rest, self._lanes) as at:
            sums = self._take(self._sums.at(self._first_slot.value + at))
            store_first(self._result.at(self.first + at).pointer, sums, rest - at)

    def _drain(self, stop: Value) -> None:
        k = self.k
        with k.repeat_while(lambda: self.first < stop):
            slot = self._first_slot.value
            count = minimum(stop - self.first, self.length - slot)
            with k.loop(0, count, GRAIN) as at:
                sums, result = self._sums.at(slot + at), self._result.at(self.first + at)
                for step in range(0, GRAIN, self._lanes):
                    result.at(step).store(self._take(sums.at(step)))
            self._first.value += count
            self._first_slot.value = select(slot + count < self.length, slot + count, 0)

    def _take(self, sums: Source) -> Value:
        taken = sums.load(self._lanes)
        sums.store(taken.constant(0))
        return convert(taken, self._result.dtype).fenced()


class MirroredRing(Ring):
    """For sparse gradients: rounds a sum into the result each time it changes.

    Other cells then cost only a store of zero. Slots are never cleared: one is stale unless its
    cell is nonzero. Only a zero sum rounds to zero, since all are multiples of the result's least
    number. `length` is a power of 2.
    """

    def begin(self, result: Strip, stop: Value) -> None:
        self._result, self._whole_grains = result, stop & -GRAIN
        self._zero = self.k.constant(0, integer(result.dtype.bits, signed=False))
        self._first.value = -self.length
        with self.k.loop(self._whole_grains, stop) as place:
            result.at(place).store(self._zero)

    def reach(self, place: Value) -> None:
        k, filled, stop = self.k, self.first + self.length, (place + GRAIN) & -GRAIN
        lanes = min(k.target.lanes(self._zero.dtype.bits), GRAIN)
        with k.loop(filled, minimum(stop, self._whole_grains), GRAIN) as at:
            for step in range(0, GRAIN, lanes):
                self._result.at(at).at(step).store(self._zero.splat(lanes))
        self._first.value = select(stop > filled, stop, filled) - self.length

    def to_keys(self, places: Source, count: Value) -> None:
        """A place is its own key."""

    def add(self, key: Value, value: Value) -> None:
        cell, slot = self._result.at(key).pointer, self._sums.at(key & self.length - 1).pointer
        bits = integer(value.dtype.bits, signed=True)
        is_live = select(cell.load(self._zero.dtype).differs(0), self.k.constant(-1, bits), 0)
        total = (slot.load(bits) & is_live.opaque()).view(value.dtype) + value
        slot.store(total)
        cell.store(convert(total, self._result.dtype))

    def end(self) -> None:
        self.reach(self._whole_grains - 1)


class Strip(NamedTuple):
    """Addresses some of each cell's channels as if they were all of them."""

    corner: Source
    width: Value  # A power of two, unless there is only one strip.
    strips: Value | None  # None for only one.

    @property
    def dtype(self) -> DType:
        return self.corner.dtype

    def at(self, element: Value) -> Source:
        if self.strips is None:
            return self.corner.at(element)
        return self.corner.at((element & -self.width) * self.strips + (element & self.width - 1))
