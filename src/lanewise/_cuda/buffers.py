"""The arrays of a call as kernels address them, and the scratch memory that joins them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lanewise._core.dtypes import DType
from lanewise._core.layout import Layout, Region, dense
from lanewise._core.operation import Operation
from lanewise._runtime.grid import SCRATCH, WIDEST, Place

GENERATORS = f"{__package__}.generators"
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
        """No element is further than this from the first."""
        shape, dtype, strides, _ = self.layout
        return dtype.itemsize + sum(abs(s) * (n - 1) for s, n in zip(strides, shape, strict=True))

    def crop(self, region: Region) -> Buffer:
        skipped = sum(s.start * n for s, n in zip(region, self.layout.strides, strict=True))
        return Buffer(self.slot, self.layout.crop(region), self.offset + skipped)

    def seen_as(self, shape: Iterable[int], strides: Iterable[int]) -> Buffer:
        return self._replace(layout=Layout(tuple(shape), self.dtype, tuple(strides)))

    def place(self, moves: Iterable[int]) -> Place:
        """`moves` are the distances in bytes between one access and another."""
        return Place(self.slot, self.offset, math.gcd(WIDEST, self.offset, *moves))


class Scratch:
    def __init__(self, size: int = 0) -> None:
        self.size = size

    def take(self, shape: Sequence[int], dtype: DType) -> Buffer:
        start = self.size + -self.size % 256
        self.size = start + math.prod(shape) * dtype.itemsize
        return Buffer(SCRATCH, dense(shape, dtype, range(len(shape))), start)


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # What a step along it adds to each of several things.


def buffers_of(
    operation: Operation, outputs: Sequence[Layout | None]
) -> tuple[list[Buffer], list[Buffer]]:
    """The inputs, and the outputs that are not skipped."""
    inputs = [Buffer(*pair) for pair in enumerate(operation.inputs)]
    return inputs, [Buffer(slot, y) for slot, y in enumerate(outputs, len(inputs)) if y]


def merged(
    shape: Sequence[int], strides: Sequence[Sequence[int]], order: Iterable[int]
) -> list[Axis]:
    """The axes in `order`, joined wherever everything moves evenly. There is at least one."""
    axes: list[Axis] = []
    for number in order:
        axis = Axis(shape[number], tuple(each[number] for each in strides))
        if axis.length == 1:
            continue
        if axes and axes[-1].strides == tuple(axis.length * stride for stride in axis.strides):
            axis = axis._replace(length=axes.pop().length * axis.length)
        axes.append(axis)
    return axes or [Axis(1, (0,) * len(strides))]


def power_above(number: int) -> int:
    """The least power of two that is at least the number."""
    return 1 << max(number - 1, 0).bit_length()
