"""Searches the table of pieces in a kernel's parameters. Each entry starts with its range."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise._core.dtypes import I64
from lanewise._ir import Pointer, Value, Variable, select


@contextmanager
def entries_within(
    table: Pointer, count: Value, words: int, start: Value, stop: Value
) -> Iterator[list[Value]]:
    """Loops over the entries whose ranges meet `start` to `stop`, which it finds by bisection."""
    k, size = table.builder, 8 * words
    low, high = Variable(k.constant(0)), Variable(count)
    with k.repeat_while(lambda: low.value < high.value):
        middle = low.value + high.value >> 1
        is_before = (table + middle * size + 8).load(I64) <= start
        low.value = select(is_before, middle + 1, low.value)
        high.value = select(is_before, high.value, middle)

    def meets() -> Value:
        is_entry = low.value < count
        first = (table + select(is_entry, low.value * size, -8)).load(I64)  # Never past the table.
        return is_entry & (first < stop)

    with k.repeat_while(meets):
        yield [(table + low.value * size + 8 * word).load(I64) for word in range(words)]
        low.value += 1
