"""What every CPU kernel starts from: its parameters, its arrays and the loop over its tasks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Self

from lanewise._core.dtypes import F64, I64
from lanewise._core.target import Target
from lanewise._ir import Builder, Operand, Pointer, Value, Variable, minimum, select
from lanewise._runtime.abi import JobField
from lanewise._runtime.native_pool import poll
from lanewise._runtime.parameters import CpuOutline, map_tree
from lanewise._runtime.recipe import KERNEL_SYMBOL, Symbol

STORES_AHEAD = 2048  # How far ahead to prefetch the result.
_PASSES_PER_POLL = 4096  # Loop passes between Ctrl-C checks. Brief even if each pass faults a page.


@dataclass(frozen=True)
class _Slot:
    """Where a parameter lies, and its type."""

    offset: int
    kind: type


class Kernel(Builder):
    """Emits `kernel(parameters, arrays, scratch, first_task, last_task) -> status`."""

    def __init__(self, outline: CpuOutline, target: Target) -> None:
        super().__init__(target, KERNEL_SYMBOL, pointers=3, integers=2)
        self._parameters, self._arrays, self.scratch = self.pointers
        self.spec, offsets = outline.spec, itertools.count(0, 8)
        self.slots = map_tree(lambda kind: _Slot(next(offsets), kind), outline.tree)
        if target.polls:
            self._job = self._parameters + -8 * len(JobField)
            self._passes_left = Variable(self.constant(_PASSES_PER_POLL))

    @classmethod
    def generator(cls, body: Callable[[Self, Any], None]) -> Callable[[CpuOutline, Target], Any]:
        """Turn `body(kernel, spec)` into the `generate` that the compiler calls."""

        def generate(outline: CpuOutline, target: Target) -> Any:
            kernel = cls(outline, target)
            body(kernel, kernel.spec)
            kernel.finish(0)
            return kernel.module

        return generate

    def read(self, slots: Any) -> Any:
        """Load a branch of `slots`, as the tree that sizing gave. A table becomes its address."""

        def load(slot: _Slot) -> Value | Pointer:
            place = self._parameters + slot.offset
            if slot.kind is bytes:
                return place
            if slot.kind is Symbol:
                return place.load_pointer()
            return place.load(F64 if slot.kind is float else I64)

        return map_tree(load, slots)

    def array(self, number: Operand) -> Pointer:
        """The address of an array. Inputs are numbered first, then outputs."""
        return (self._arrays + 8 * number).load_pointer()

    def take(self, size: Operand) -> Pointer:
        """Take `size` bytes from the front of the thread's scratch memory."""
        taken = self.scratch
        self.scratch += size
        return taken

    def tasks(self, counts: Sequence[Value]) -> AbstractContextManager[list[Value]]:
        """Loop over this call's tasks, as points of a grid of this shape."""
        return self.walk(self.integers[0], self.integers[1], counts)

    @contextmanager
    def walk(
        self,
        first: Value,
        last: Value,
        counts: Sequence[Value],
        after_run: Callable[[], None] = lambda: None,
    ) -> Iterator[list[Value]]:
        """Loop over the points `first` to `last` of a grid. Only the first costs divisions.

        The last axis has a loop of its own, so LLVM hoists what depends only on the others.
        """
        digits: list[Variable[Value]] = []
        rest = first
        for count in reversed(counts):
            digits.insert(0, Variable(rest % count))
            rest //= count
        remaining = Variable(last - first)
        with self.repeat_while(lambda: remaining.value > 0):
            *outer, start = (digit.value for digit in digits)
            stop = minimum(counts[-1], start + remaining.value)
            with self.loop(start, stop) as inner:
                yield [*outer, inner]
            after_run()
            remaining.value -= stop - start
            digits[-1].value = self.constant(0)
            carry = self.constant(1)
            for digit, count in zip(digits[-2::-1], counts[-2::-1], strict=True):
                wraps = (digit.value + carry).equals(count)
                digit.value = select(wraps, 0, digit.value + carry)
                carry = select(wraps, carry, 0)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        """In a polling build, also check for Ctrl-C. All loops share one count of passes."""
        with super().repeat_while(condition):
            if self.target.polls:
                self._passes_left.value -= 1
                with self.when(self._passes_left.value.equals(0), rarely=True):
                    status = poll(self._job)
                    with self.when(status.differs(0)):
                        self.finish(status)
                    self._passes_left.value = self.constant(_PASSES_PER_POLL)
            yield


def tiles(total: Value, size: Operand) -> Value:
    return (total + size - 1) // size


def prefetch_stores(place: Pointer, size: int) -> None:
    """Prefetch ahead of a loop's store of `size` bytes, on the CPUs that gain by it."""
    if place.builder.target.prefetches_stores:
        (place + STORES_AHEAD).prefetch(size)
