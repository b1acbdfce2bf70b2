"""The arrays of a call as kernels address them, and the scratch memory that joins them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lanewise._core.dtypes import DType
from lanewise._core.layout import Axis as Axis, Layout, Region, dense, merged as merged
from lanewise._core.operation import Operation
from lanewise._runtime.grid import WIDEST, Place
from lanewise._runtime.program import SCRATCH

BUSY_THREADS = 1 << 18  # About as many as the largest GPUs hold at once.


class Buffer(NamedTuple):
    slot: int
    layout: Layout
    offset: int = 0

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def reach(self) -> int:
        """A bound on any element's distance from the first, in bytes."""
        return self.layout.reach

    def crop(self, region: Region) -> Buffer:
        return Buffer(
            self.slot, self.layout.crop(region), self.offset + self.layout.offset_of(region)
        )

    def seen_as(self, shape: Iterable[int], strides: Iterable[int]) -> Buffer:
        return self._replace(layout=Layout(tuple(shape), self.dtype, tuple(strides)))

    def place(self, moves: Iterable[int]) -> Place:
        """A pointer parameter. `moves`, the byte distances between accesses, give its alignment."""
        return Place(self.slot, self.offset, math.gcd(WIDEST, self.offset, *moves))


class Scratch:
    def __init__(self, size: int = 0) -> None:
        self.size = size

    def take(self, shape: Sequence[int], dtype: DType) -> Buffer:
        start = self.size + -self.size % 256
        self.size = start + math.prod(shape) * dtype.itemsize
        return Buffer(SCRATCH, dense(shape, dtype, range(len(shape))), start)


def buffers_of(
    operation: Operation, outputs: Sequence[Layout | None]
) -> tuple[list[Buffer], list[Buffer]]:
    """The inputs, and the outputs that are not skipped."""
    inputs = [Buffer(*pair) for pair in enumerate(operation.inputs)]
    return inputs, [Buffer(slot, y) for slot, y in enumerate(outputs, len(inputs)) if y]


def next_power_of_two(number: int) -> int:
    """The least power of two that is at least the number."""
    return 1 << max(number - 1, 0).bit_length()
