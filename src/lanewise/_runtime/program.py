"""A bound call as data: the kernels to run, in order, and the arrays that each is given.

A program holds no address and loads nothing. Python, XLA, the GPU and `assembly` all consume it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from lanewise._runtime.recipe import Launch

# The numbers of a program's own memory. A call's inputs, and then its outputs, count from 0.
SCRATCH, CONSTANTS = -1, -2


class Slot(NamedTuple):
    """A position in one of the call's arrays."""

    array: int
    offset: int = 0  # In bytes.

    def plus(self, offset: int) -> Slot:
        return Slot(self.array, self.offset + offset)


class Fault(Protocol):
    """The error that a kernel's status means: one of the call's inputs holds a bad value."""

    @property
    def input(self) -> int: ...

    def error(self, values: Any = None) -> Exception:
        """Its message names the bad value if `values`, an ndarray that holds it, is given."""


class Table(Protocol):
    """Bytes that end a launch's parameters, and that take running another kernel to find."""

    def compute(self) -> bytes: ...


class Step(NamedTuple):
    launch: Any  # A `Launch`, or on a GPU a `GridLaunch`.
    slots: tuple[Slot, ...]  # The kernel's arrays.
    # A kernel that assumes something of its data returns a status if that is false. These are
    # then tried in turn, on the same arrays, until one returns none.
    retries: tuple[Launch, ...] = ()
    fault: Fault | None = None  # What a status from the last of them means.
    table: Table | None = None


class Program(NamedTuple):
    steps: tuple[Step, ...] = ()
    scratch_bytes: int = 0  # Shared by the steps. What a kernel's threads need is its own affair.
    cleared_bytes: int = 0  # So much of the scratch starts as zeros. Only GPU kernels ask for it.
    # Finds the steps' fault from the inputs alone, so that `out` can be left untouched.
    check: Program | None = None
    constants: bytes = b""  # Arrays that a plan of a fused function has frozen, each on 64 bytes.

    def placed(self, slots: Sequence[Slot], scratch_offset: int = 0) -> Program:
        """The same work as part of another call, in which its arrays lie at `slots`."""
        places = (*slots, Slot(CONSTANTS), Slot(SCRATCH, scratch_offset))

        def moved(slot: Slot) -> Slot:
            return places[slot.array].plus(slot.offset)

        steps = tuple(step._replace(slots=tuple(map(moved, step.slots))) for step in self.steps)
        check = self.check and self.check.placed(slots, scratch_offset)
        return Program(steps, scratch_offset + self.scratch_bytes, self.cleared_bytes, check)


@functools.lru_cache(maxsize=64)
def in_order(count: int) -> tuple[Slot, ...]:
    """The starts of a call's first `count` arrays."""
    return tuple(map(Slot, range(count)))


def sequence(programs: Iterable[Program]) -> Program:
    """Runs CPU programs one after another, in the same scratch memory."""
    parts = list(programs)
    checks = [part.check for part in parts if part.check]
    return Program(
        tuple(step for part in parts for step in part.steps),
        max((part.scratch_bytes for part in parts), default=0),
        check=sequence(checks) if checks else None,
    )
