"""Gives NumPy a large array a slab at a time, since it does not look out for Ctrl-C."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lanewise._arrays.host import Array

_SLAB_ELEMENTS = 1 << 22


def slabs(*arrays: Array) -> Iterator[tuple[Array, ...]]:
    """Cuts arrays of one shape alike, across the axes that are outermost in the first."""
    first = arrays[0]
    if first.size <= _SLAB_ELEMENTS:
        yield arrays
        return
    axis = max(range(first.ndim), key=lambda a: (first.shape[a] > 1, abs(first.strides[a])))
    middle = first.shape[axis] // 2
    for half in (slice(middle), slice(middle, None)):
        yield from slabs(*(array[(slice(None),) * axis + (half,)] for array in arrays))


def copy_into(target: Array, source: Array) -> None:
    """The two must not overlap."""
    for target_slab, source_slab in slabs(target, source):
        np.copyto(target_slab, source_slab)
