"""An array's shape, dtype and strides, without its data."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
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
        """The axes, outermost first. Those of length 1 or stride 0 keep their position."""
        return _order(self.shape, self.strides)

    @property
    def steps(self) -> tuple[int, ...] | None:
        """The strides in elements, if kernels can walk them: whole, forwards, and native."""
        steps = self.signed_steps
        return None if steps and min(steps) < 0 else steps

    @property
    def signed_steps(self) -> tuple[int, ...] | None:
        size = self.dtype.itemsize
        strides = [s if n > 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)]
        if self.is_swapped or math.gcd(*strides) % size:
            return None
        return tuple([stride // size for stride in strides])

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def reach(self) -> int:
        """The bytes from its lowest address to past its highest."""
        axes = zip(self.shape, self.strides, strict=True)
        return self.dtype.itemsize + sum(abs(stride) * (length - 1) for length, stride in axes)

    def crop(self, region: Region) -> Layout:
        return Layout(shape_of(region), *self[1:])

    def with_rank(self, ndim: int) -> Layout:
        """With axes of length 1 in front, until it has `ndim` axes."""
        return self.broadcast((1,) * (ndim - len(self.shape)) + self.shape)

    def broadcast(self, shape: tuple[int, ...]) -> Layout:
        """Seen with a larger shape, by NumPy's rule."""
        strides = [stride * (n > 1) for n, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(strides)), *strides))

    def transposed(self, axes: Sequence[int]) -> Layout:
        shape, strides = (tuple(each[a] for a in axes) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def offset_of(self, region: Region) -> int:
        """The bytes from the array's first element to the region's."""
        return sum(side.start * stride for side, stride in zip(region, self.strides, strict=True))

    def is_like(self, other: Layout) -> bool:
        """Equal, but for strides that no element is reached by."""
        pairs = zip(self.shape, self.strides, other.strides, strict=False)
        same_strides = self.size == 0 or all(n == 1 or ours == theirs for n, ours, theirs in pairs)
        return same_strides and self[:2] == other[:2] and self.is_swapped == other.is_swapped


@functools.lru_cache(maxsize=64)  # Planning one call asks for it many times.
def _order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    moving = [a for a, n in enumerate(shape) if n > 1 and strides[a]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple([next(by_stride) if a in moving else a for a in range(len(shape))])


def dense(shape: Sequence[int], dtype: DType, order: Sequence[int]) -> Layout:
    strides, stride = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return Layout(tuple(shape), dtype, tuple(strides))


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # One for each array, or counter, that moves along the axis.


def merged(
    shape: Sequence[int], strides: Sequence[Sequence[int]], order: Iterable[int]
) -> list[Axis]:
    """The axes in `order`, merged where every stride allows it. There is at least one."""
    axes: list[Axis] = []
    for number in order:
        axis = Axis(shape[number], tuple(each[number] for each in strides))
        if axis.length == 1:
            continue
        if axes and axes[-1].strides == tuple(axis.length * stride for stride in axis.strides):
            axis = axis._replace(length=axes.pop().length * axis.length)
        axes.append(axis)
    return axes or [Axis(1, (0,) * len(strides))]


def whole(shape: Sequence[int]) -> Region:
    return tuple(slice(0, length) for length in shape)


def shape_of(region: Region) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in region)


def edges(region: Region) -> tuple[tuple[int, int], ...]:
    """A region as a key. Slices cannot be hashed before Python 3.12."""
    return tuple([(side.start, side.stop) for side in region])


def from_edges(pairs: Sequence[tuple[int, int]]) -> Region:
    return tuple(slice(*pair) for pair in pairs)


def within(region: Region, outer: Region) -> Region:
    """The region, in the coordinates of one that holds it."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, outer, strict=True)
    )


def intersection(first: Region, second: Region) -> Region:
    starts = [max(a.start, b.start) for a, b in zip(first, second, strict=True)]
    sides = zip(starts, first, second, strict=True)
    return tuple(slice(start, max(min(a.stop, b.stop), start)) for start, a, b in sides)
