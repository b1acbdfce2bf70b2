"""What a sliding window remembers of the ranks in it: a set for a median, or counts for a mode."""

from __future__ import annotations

from lanewise._codegen.trees import pairwise
from lanewise._core.dtypes import F64, I32, I64
from lanewise._ir import (
    Pointer,
    Value,
    Variable,
    clear_bytes,
    convert,
    maximum,
    minimum,
    select,
    split,
)
from lanewise._ir.bits import count_ones, nth_one
from lanewise._ops.pool.cpu.order.tile_sizing import GROUP_BITS


class RankSet:
    """A bit for each rank, and a cursor on the word that last held the median.

    Between two clusters of values the cursor may cross many empty words at every step, so large
    sets also count their groups of words.
    """

    def __init__(self, memory: Pointer, capacity: Value, has_groups: bool) -> None:
        self.k, self.words, self.capacity = memory.builder, memory, capacity
        self.groups = memory + (capacity >> 3) if has_groups else None
        self.cursor = Variable(self.k.constant(0))  # The first rank of its word.
        self.below = Variable(self.k.constant(0))  # How many members are under it.

    def clear(self) -> None:
        groups = 4 * (self.capacity >> GROUP_BITS) + 4 if self.groups else 0
        clear_bytes(self.words, (self.capacity >> 3) + groups)
        self.below.value = self.k.constant(0)

    def update(self, rank: Value, change: int, is_number: Value) -> None:
        """Adds or drops a rank. Those of NaN and of missing cells are too high to be found."""
        place = self.words + 8 * (rank >> 6)
        place.store(place.load(I64) ^ self.k.constant(1) << (rank & 63))
        self.below.value += change * convert(rank < self.cursor.value, I64)
        if self.groups:
            group = self.groups + 4 * (rank >> GROUP_BITS)
            group.store(group.load(I32) + change)

    def find(self, number: Value) -> Value:
        """The member that has so many smaller ones. It must exist."""
        k, cursor, below = self.k, self.cursor, self.below

        def word() -> Value:
            return (self.words + (cursor.value >> 3)).load(I64)

        with k.repeat_while(lambda: number < below.value):
            self._skip_empty_groups(-1)
            cursor.value -= 64
            below.value -= count_ones(word())
        with k.repeat_while(lambda: number >= below.value + count_ones(word())):
            below.value += count_ones(word())
            cursor.value += 64
            self._skip_empty_groups(1)
        return cursor.value + nth_one(word(), number - below.value)

    def _skip_empty_groups(self, direction: int) -> None:
        k, cursor = self.k, self.cursor
        if self.groups:
            ahead = self.groups + 4 * min(direction, 0)
            with (
                k.when((cursor.value & (1 << GROUP_BITS) - 1).equals(0), rarely=True),
                k.repeat_while(
                    lambda: (ahead + 4 * (cursor.value >> GROUP_BITS)).load(I32).equals(0)
                ),
            ):
                cursor.value += direction << GROUP_BITS


class LabelCounts:
    """A score for each label, which orders them by count and then with the smallest first.

    The leader is searched for again only when it falls below a bound on all the others.
    """

    # Scores are also normal floats in the same order, since every target has their maximum.
    _ZERO, _ONE = (1 << 61) + (1 << 31) - 1, 1 << 31

    def __init__(self, memory: Pointer, labels: Value) -> None:
        self.k, self.scores, self.labels = memory.builder, memory, labels
        self.lanes = self.k.target.lanes(64)
        self.leader, self.bound = Variable(self.k.constant(0)), Variable(self.k.constant(0))

    def clear(self) -> None:
        k = self.k
        with k.loop(0, self.labels, self.lanes) as label:
            (self.scores + 8 * label).store(self._ZERO - k.iota(I64, self.lanes) - label)
        self.leader.value, self.bound.value = k.constant(0), k.constant(0)

    def update(self, label: Value, change: int, is_number: Value) -> None:
        place = self.scores + 8 * label
        score = place.load(I64) + select(is_number, change * self._ONE, label.constant(0))
        place.store(score)
        if change > 0:
            is_rival = is_number & label.differs(self.leader.value)
            self.bound.value = maximum(self.bound.value, select(is_rival, score, 0))

    def commonest(self) -> Value:
        k = self.k
        with k.when((self.scores + 8 * self.leader.value).load(I64) < self.bound.value):
            best, second = (Variable(k.constant(0, F64, self.lanes)) for _ in range(2))
            with k.loop(0, self.labels, self.lanes) as label:
                scores = (self.scores + 8 * label).load(F64, self.lanes)
                second.value = maximum(second.value, minimum(best.value, scores))
                best.value = maximum(best.value, scores)
            most = pairwise(split(best.value, 1), maximum)
            rest = select(best.value.equals(most), second.value, best.value)
            self.leader.value = ~most.view(I64) & self._ONE - 1
            self.bound.value = pairwise(split(rest, 1), maximum).view(I64)
        return self.leader.value
