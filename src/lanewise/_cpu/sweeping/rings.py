"""Generates the rings of wide sums, and the two ways in which their sums reach the result."""

from __future__ import annotations

from abc import ABC, abstractmethod

from lanewise._core.dtypes import U32, integer
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.sweeping.sizing import GRAIN
from lanewise._cpu.sweeping.strips import Strip
from lanewise._ir import Value, Variable, convert, minimum, select


class Ring(ABC):
    """It holds the sums of `length` places from `first`."""

    def __init__(self, sums: Source, length: Value) -> None:
        self.b, self._sums = length.builder, sums
        self._lanes = self.b.target.lanes(32)
        self._length, self._first = Variable(length), Variable(self.b.constant(0))
        self.resize(length)

    @property
    def length(self) -> Value:
        return self._length.value

    @property
    def first(self) -> Value:
        return self._first.value

    def resize(self, length: Value) -> None:
        """Drops all the sums."""
        self._length.value = length

    @abstractmethod
    def begin(self, result: Strip, stop: Value) -> None:
        """Starts on the result's places from 0 to `stop`."""

    @abstractmethod
    def reach(self, place: Value) -> None:
        """Moves on no further than it must, to hold the place."""

    @abstractmethod
    def to_keys(self, places: Source, count: Value) -> None:
        """Rewrites places that it holds as `add` takes them."""

    @abstractmethod
    def add(self, key: Value, value: Value) -> None: ...

    @abstractmethod
    def end(self) -> None:
        """Completes the result."""


class DrainedRing(Ring):
    """Sums are rounded by vectors as they leave, and their slots are zeroed."""

    def resize(self, length: Value) -> None:
        super().resize(length)
        self._sums.pointer.clear(length * self._sums.dtype.itemsize)

    def begin(self, result: Strip, stop: Value) -> None:
        self._result, self._stop = result, stop
        self._first.value, self._first_slot = self.b.constant(0), Variable(self.b.constant(0))

    def reach(self, place: Value) -> None:
        self._drain((place - self.length + GRAIN) & -GRAIN)

    def to_keys(self, places: Source, count: Value) -> None:
        shift = convert(self._first_slot.value - self.first, U32)
        wrapped = shift - convert(self.length, U32)
        with self.b.loop(0, count, self._lanes) as at:
            vector = places.at(at).load(self._lanes)
            slots = minimum(vector + shift, vector + wrapped)
            places.at(at).pointer.store(slots * self._sums.dtype.itemsize)

    def add(self, key: Value, value: Value) -> None:
        total = self._sums.pointer + key
        total.store(total.load(value.dtype) + value)

    def end(self) -> None:
        self._drain(self._stop & -GRAIN)
        rest = self._stop & GRAIN - 1
        with self.b.loop(0, rest, self._lanes) as at:
            sums = self._take(self._sums.at(self._first_slot.value + at))
            self._result.at(self.first + at).pointer.store_first(sums, rest - at)

    def _drain(self, stop: Value) -> None:
        b = self.b
        with b.repeat_while(lambda: self.first < stop):
            slot = self._first_slot.value
            count = minimum(stop - self.first, self.length - slot)
            with b.loop(0, count, GRAIN) as at:
                sums, result = self._sums.at(slot + at), self._result.at(self.first + at)
                for step in range(0, GRAIN, self._lanes):
                    result.at(step).pointer.store(self._take(sums.at(step)))
            self._first.value += count
            self._first_slot.value = select(slot + count < self.length, slot + count, 0)

    def _take(self, sums: Source) -> Value:
        taken = sums.load(self._lanes)
        sums.pointer.store(taken.constant(0))
        return convert(taken, self._result.dtype).fenced()


class MirroredRing(Ring):
    """Each sum is rounded into the result whenever it changes, so other cells cost only a zero.

    Slots are never cleared. One is stale unless its cell is nonzero, and no other sum than zero
    rounds to zero, since all are multiples of the result's least number. `length` is a power of 2.
    """

    def begin(self, result: Strip, stop: Value) -> None:
        self._result, self._whole_grains = result, stop & -GRAIN
        self._zero = self.b.constant(0, integer(result.dtype.bits, signed=False))
        self._first.value = -self.length
        with self.b.loop(self._whole_grains, stop) as place:
            result.at(place).pointer.store(self._zero)

    def reach(self, place: Value) -> None:
        b, filled, stop = self.b, self.first + self.length, (place + GRAIN) & -GRAIN
        lanes = min(b.target.lanes(self._zero.dtype.bits), GRAIN)
        with b.loop(filled, minimum(stop, self._whole_grains), GRAIN) as at:
            for step in range(0, GRAIN, lanes):
                self._result.at(at).at(step).pointer.store(self._zero.splat(lanes))
        self._first.value = select(stop > filled, stop, filled) - self.length

    def to_keys(self, places: Source, count: Value) -> None:
        """A place is its own key."""

    def add(self, key: Value, value: Value) -> None:
        cell, slot = self._result.at(key).pointer, self._sums.at(key & self.length - 1).pointer
        bits = integer(value.dtype.bits, signed=True)
        is_live = select(cell.load(self._zero.dtype).differs(0), self.b.constant(-1, bits), 0)
        total = (slot.load(bits) & is_live.opaque()).view(value.dtype) + value
        slot.store(total)
        cell.store(convert(total, self._result.dtype))

    def end(self) -> None:
        self.reach(self._whole_grains - 1)
