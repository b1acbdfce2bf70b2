"""What a pooled result must be, computed in float64 by a method that no timed call shares."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from .pooling import PoolCase

# Absolute, for inputs in [-1, 1]: enough for any order of summation, not for a narrower type.
AVERAGE_TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def bounds(case: PoolCase, i: int, same: bool) -> tuple[np.ndarray, np.ndarray]:
    """Where the windows start and stop along pooled axis `i`."""
    n, m = case.spatial[i], case.out_spatial[i]
    index = np.arange(m)
    if case.kind != "window":
        return index * n // m, -(-(index + 1) * n // m)
    size, stride = case.size[i], case.stride[i]
    before = max((m - 1) * stride + size - n, 0) // 2 if same else case.padding[i]
    start = index * stride - before
    return start.clip(0, n), (start + size).clip(0, n)


def expected(case: PoolCase, x: np.ndarray, same: bool = False) -> np.ndarray:
    """The unrounded result; with `same`, for windows placed as SAME padding places them."""
    ufunc = np.maximum if case.reducer == "max" else np.add
    y, count = x, np.ones(())
    for i, axis in enumerate(case.axes):
        start, stop = bounds(case, i, same)
        # reduceat wants every edge in range, hence the spare cell. Odd slots are the gaps.
        rows = np.moveaxis(y, axis, -1)
        spare = np.zeros((*rows.shape[:-1], rows.shape[-1] + 1))
        spare[..., :-1] = rows
        edges = np.stack([start, stop], axis=1).ravel()
        y = np.moveaxis(ufunc.reduceat(spare, edges, axis=-1)[..., ::2], -1, axis)
        count = count * (stop - start).reshape([-1 if a == axis else 1 for a in range(x.ndim)])
    return np.ascontiguousarray(y if case.reducer == "max" else y / count)
