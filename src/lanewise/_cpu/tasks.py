"""Generates what kernels share: their entry, their parameters, and the walk over their tasks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lanewise._core.dtypes import I64
from lanewise._core.target import Target
from lanewise._ir import Builder, Operand, Pointer, Value, Variable, minimum, select
from lanewise._runtime.abi import JobField
from lanewise._runtime.native_pool import poll
from lanewise._runtime.recipe import KERNEL_SYMBOL

STORES_AHEAD = 2048  # Bytes of the result. The hardware reads the inputs ahead well enough.
_PASSES_PER_POLL = 4096  # Microseconds usually; still brief if each pass takes a page fault.


class _PollingBuilder(Builder):
    """Counts the passes of all loops together, so that no shape of nest can hide from it."""

    def __init__(self, target: Target) -> None:
        super().__init__(target, KERNEL_SYMBOL, pointers=3, integers=2)
        self._job = self.pointers[0] + -8 * len(JobField)
        self._passes_left = Variable(self.constant(_PASSES_PER_POLL))

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        with super().repeat_while(condition):
            self._passes_left.value -= 1
            with self.when(self._passes_left.value.equals(0), rarely=True):
                status = poll(self._job)
                with self.when(status.differs(0)):
                    self.finish(status)
                self._passes_left.value = self.constant(_PASSES_PER_POLL)
            yield


def kernel_builder(target: Target) -> Builder:
    """For `kernel(parameters, arrays, scratch, first_task, last_task)`."""
    if target.polls:
        return _PollingBuilder(target)
    return Builder(target, KERNEL_SYMBOL, pointers=3, integers=2)


def words_at(parameters: Pointer) -> Iterator[Value]:
    """Loads each when it is asked for."""
    return ((parameters + 8 * index).load(I64) for index in itertools.count())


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


def prefetch_stores(place: Pointer, size: int) -> None:
    """Goes before a loop's plain store of so many bytes, for the CPUs that gain by it."""
    if place.builder.target.prefetches_stores:
        (place + STORES_AHEAD).prefetch(size)
