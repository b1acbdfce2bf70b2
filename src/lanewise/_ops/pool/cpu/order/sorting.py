"""Sorts a tile's cells by their keys, in time that is linear in their number."""

from __future__ import annotations

from lanewise._codegen.cpu.tasks import Kernel, tiles
from lanewise._core.dtypes import I64, U32, U64
from lanewise._ir import Pointer, Value, Variable, convert, maximum, minimum, select
from lanewise._ir.bits import bit_length
from lanewise._ops.pool.cpu.order.tile_sizing import TileParameters

_MOVES_PER_CELL = 4  # More than this by insertion, and radix passes would be quicker.


class Sorter:
    """A record is a cell's number in its low half, and some bits of its key in its high half.

    A radix sort takes the leading bits of the keys' range, which leaves few cells out of order,
    and insertion places those. If there are too many, the radix sort takes every bit.
    """

    def __init__(self, k: Kernel, p: TileParameters, key_bits: int) -> None:
        self.k, self.p, self.key_bits = k, p, key_bits
        self.keys = k.take(8 * p.capacity)  # By cell.
        self.records, self.spare = (Variable(k.take(8 * p.capacity)) for _ in range(2))
        self.buckets = k.take(k.constant(4) << p.digit_bits)
        self.count, self.lowest, self.highest = (Variable(k.constant(0)) for _ in range(3))

    def clear(self) -> None:
        self.count.value = self.k.constant(0)
        self.lowest.value, self.highest.value = map(self.k.constant, (I64.highest, I64.lowest))

    def add(self, cell: Value, key: Value, is_left_out: Value) -> None:
        (self.keys + 8 * cell).store(key)
        (self.records.value + 8 * self.count.value).store(cell)
        self.count.value += convert(~is_left_out, I64)
        self.lowest.value = minimum(self.lowest.value, select(is_left_out, I64.highest, key))
        self.highest.value = maximum(self.highest.value, select(is_left_out, I64.lowest, key))

    def cell(self, position: Value) -> Value:
        return convert((self.records.value + 8 * position).load(U32), I64)

    def key(self, cell: Value) -> Value:
        return (self.keys + 8 * cell).load(I64)

    def sort(self) -> None:
        k = self.k
        bits = bit_length(self.highest.value - self.lowest.value)
        if self.key_bits <= 16:
            self._by_radix(k.constant(0), bits)
            return
        dropped = maximum(bits - self.p.sorted_bits, 0)
        self._by_radix(dropped, bits - dropped)
        with k.when(dropped > 0), k.when(~self._by_insertion()), k.loop(0, bits, 32) as shift:
            self._by_radix(shift, minimum(bits - shift, 32))

    def _by_radix(self, shift: Value, bits: Value) -> None:
        """A stable sort by up to 32 bits of each key's distance from the lowest."""
        k, count = self.k, self.count.value
        with k.loop(0, count) as position:
            cell = self.cell(position)
            part = self.key(cell) - self.lowest.value >> shift
            (self.records.value + 8 * position).store(part << 32 | cell)
        width = tiles(bits, maximum(tiles(bits, self.p.digit_bits), 1))
        digits = k.constant(1) << width
        with k.loop(0, bits, width) as done:
            source, sorted_ = self.records.value, self.spare.value
            mask = (k.constant(1) << minimum(width, bits - done)) - 1

            def bucket(record: Value) -> Pointer:
                return self.buckets + 4 * (record >> 32 + done & mask)

            with k.loop(0, digits, 8) as digit:
                (self.buckets + 4 * digit).store(k.constant(0, U32, 8))
            with k.loop(0, count) as position:
                place = bucket((source + 8 * position).load(I64))
                place.store(place.load(U32) + 1)
            before = Variable(k.constant(0, U32))
            with k.loop(0, digits) as digit:
                held = (self.buckets + 4 * digit).load(U32)
                (self.buckets + 4 * digit).store(before.value)
                before.value += held
            with k.loop(0, count) as position:
                record = (source + 8 * position).load(I64)
                free = bucket(record).load(U32)
                bucket(record).store(free + 1)
                (sorted_ + 8 * convert(free, I64)).store(record)
            self.records.value, self.spare.value = sorted_, source

    def _by_insertion(self) -> Value:
        """Finishes the sort, unless that takes too many moves. Returns whether it did."""
        k, records = self.k, self.records.value
        moves_left, position = Variable(_MOVES_PER_CELL * self.count.value), Variable(k.constant(1))
        with k.repeat_while(lambda: position.value < self.count.value):
            before, record = ((records + 8 * (position.value - n)).load(U64) for n in (1, 0))
            with k.when((before ^ record) >> 32 < 1, rarely=True):
                key, hole = self.key(self.cell(position.value)), Variable(position.value)
                with k.repeat_while(
                    lambda: (
                        (hole.value > 0) & (self.key(self.cell(maximum(hole.value - 1, 0))) > key)
                    )
                ):
                    (records + 8 * hole.value).store((records + 8 * (hole.value - 1)).load(U64))
                    hole.value -= 1
                (records + 8 * hole.value).store(record)
                moves_left.value -= position.value - hole.value
                position.value = select(moves_left.value < 0, self.count.value, position.value)
            position.value += 1
        return moves_left.value >= 0
