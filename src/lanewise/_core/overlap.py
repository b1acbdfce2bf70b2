"""Whether writing an array could change another, or one of its own elements."""

from __future__ import annotations

import numpy as np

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


def may_overlap(first: np.ndarray, second: np.ndarray) -> bool:
    """Exact, unless finding out would take long."""
    if not np.may_share_memory(first, second):
        return False
    try:
        return bool(np.shares_memory(first, second, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
