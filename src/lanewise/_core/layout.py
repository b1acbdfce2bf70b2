"""An array's shape, dtype and strides, without its data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from lanewise._core.dtypes import DType

Region: TypeAlias = tuple[slice, ...]


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...]  # In bytes.
    is_swapped: bool = False  # Whether its bytes are in the other order than the CPU's.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost in memory to innermost. Those that tell nothing stay put."""
        telling = [a for a, n in enumerate(self.shape) if n > 1 and self.strides[a]]
        by_stride = iter(sorted(telling, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(by_stride) if a in telling else a for a in range(len(self.shape)))

    @property
    def steps(self) -> tuple[int, ...] | None:
        """The strides in elements, if kernels can walk them: whole, forwards, and native."""
        size = self.dtype.itemsize
        strides = [s if n > 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)]
        if self.is_swapped or any(stride < 0 or stride % size for stride in strides):
            return None
        return tuple(stride // size for stride in strides)

    def crop(self, region: Region) -> Layout:
        return self._replace(shape=shape_of(region))

    def is_like(self, other: Layout) -> bool:
        """Equal, but for strides that no element is reached by."""
        pairs = zip(self.shape, self.strides, other.strides, strict=False)
        same_strides = self.size == 0 or all(n == 1 or ours == theirs for n, ours, theirs in pairs)
        return same_strides and self._replace(strides=()) == other._replace(strides=())


def dense(shape: Sequence[int], dtype: DType, order: Sequence[int]) -> Layout:
    strides, stride = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return Layout(tuple(shape), dtype, tuple(strides))


def whole(shape: Sequence[int]) -> Region:
    return tuple(slice(0, length) for length in shape)


def shape_of(region: Region) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in region)


def within(region: Region, outer: Region) -> Region:
    """The region, in the coordinates of one that holds it."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, outer, strict=True)
    )


def intersection(first: Region, second: Region) -> Region:
    starts = [max(a.start, b.start) for a, b in zip(first, second, strict=True)]
    sides = zip(starts, first, second, strict=True)
    return tuple(slice(start, max(min(a.stop, b.stop), start)) for start, a, b in sides)
