"""Whether writing an array could change another, or one of its own elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, product, starmap

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lanewise._arrays.host import Array
from lanewise._core.layout import Layout

_MOST_LISTED = 1 << 22


def overlaps_itself(layout: Layout) -> bool:
    """Interleaved strides on more than four million elements are taken to overlap."""
    if layout.size == 0:
        return False
    axes = sorted((abs(s), n) for s, n in zip(layout.strides, layout.shape, strict=True) if n > 1)
    reach = layout.dtype.itemsize
    for stride, length in axes:
        if stride < reach:
            break
        reach += stride * (length - 1)
    else:
        return False
    if layout.size > _MOST_LISTED:
        return True
    offsets = np.zeros(1, np.int64)
    for stride, length in axes:
        offsets = np.add.outer(np.arange(length) * stride, offsets).ravel()
    return bool(np.diff(np.sort(offsets)).min() < layout.dtype.itemsize)


def any_overlap(written: Sequence[Array], read: Sequence[Array] | None = None) -> bool:
    """Whether a written array shares memory with a read one; or, without those, with another."""
    if read is not None and min(len(written), len(read)) <= 4:
        return any(_overlap(first, second) for first in written for second in read)
    arrays = [*written, *(read or [])]
    spans = sorted(
        (*byte_bounds(array), number) for number, array in enumerate(arrays) if array.size
    )
    for start, stop, numbers in _crossing(spans):
        ours = [arrays[number] for number in numbers if number < len(written)]
        theirs = [arrays[number] for number in numbers if number >= len(written)]
        if len(numbers) > 16:
            collide = _marks_collide(start, stop, ours, None if read is None else theirs)
        else:
            pairs = combinations(ours, 2) if read is None else product(ours, theirs)
            collide = any(starmap(_overlap, pairs))
        if collide:
            return True
    return False


def _crossing(spans: Sequence[tuple[int, int, int]]) -> Iterator[tuple[int, int, list[int]]]:
    """Groups sorted spans of addresses into the stretches of memory that they share."""
    start, stop, numbers = 0, 0, list[int]()
    for low, high, number in spans:
        if low >= stop:
            yield start, stop, numbers
            start, numbers = low, []
        stop = max(stop, high)
        numbers.append(number)
    yield start, stop, numbers


def _marks_collide(
    start: int, stop: int, written: Sequence[Array], read: Sequence[Array] | None
) -> bool:
    """For many interleaved views, marking their bytes beats comparing every pair."""
    marks = np.zeros(stop - start, bool)

    def marks_of(array: Array) -> Array:
        shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
        return np.ndarray(shape, bool, marks, array.ctypes.data - start, strides)

    for own in map(marks_of, written):
        if read is None and own.any():
            return True
        own[...] = True
    return any(marks_of(array).any() for array in read or [])


def is_same_memory(first: Array, second: Array) -> bool:
    """Whether each element of one lies exactly on that of the other."""
    if first is second:
        return True
    axes = zip(first.shape, first.strides, second.strides, strict=False)
    is_alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    if not is_alike or any(length > 1 and ours != theirs for length, ours, theirs in axes):
        return False
    return np.may_share_memory(first, second) and byte_bounds(first) == byte_bounds(second)


def _overlap(first: Array, second: Array) -> bool:
    """Exact, unless finding out would take long."""
    if not np.may_share_memory(first, second):
        return False
    try:
        return bool(np.shares_memory(first, second, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
