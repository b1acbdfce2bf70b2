"""Generates the walk over a range of tasks that are numbered across a grid."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lanewise._ir import Operand, Value, Variable, minimum, select


def tiles(total: Value, size: Operand) -> Value:
    return (total + size - 1) // size


@contextmanager
def walk(
    first: Value,
    last: Value,
    counts: Sequence[Value],
    after_run: Callable[[], None] = lambda: None,
) -> Iterator[list[Value]]:
    """Yields each task's place in the grid. Only the first costs divisions.

    The last axis is a loop of its own, out of which LLVM hoists what depends only on the others.
    """
    b = first.builder
    digits: list[Variable[Value]] = []
    rest = first
    for count in reversed(counts):
        digits.insert(0, Variable(rest % count))
        rest //= count
    remaining = Variable(last - first)
    with b.repeat_while(lambda: remaining.value > 0):
        *outer, start = (digit.value for digit in digits)
        stop = minimum(counts[-1], start + remaining.value)
        with b.loop(start, stop) as inner:
            yield [*outer, inner]
        after_run()
        remaining.value -= stop - start
        digits[-1].value = b.constant(0)
        carry = b.constant(1)
        for digit, count in zip(digits[-2::-1], counts[-2::-1], strict=True):
            wraps = (digit.value + carry).equals(count)
            digit.value = select(wraps, 0, digit.value + carry)
            carry = select(wraps, carry, 0)
