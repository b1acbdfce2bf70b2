"""Multiscale pyramids of arrays larger than memory. The main functions take Dask arrays too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

try:
    import dask.array as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        'lanewise.dask needs Dask; in the checkout of lanewise, run: pip install ".[dask]"'
    ) from error

from lanewise._chunked import edges, graph, sources
from lanewise._core import arrays
from lanewise._ops import checks
from lanewise._ops.aliases import Ints
from lanewise._ops.windows import positive_per_axis
from lanewise._plan.calls import OPERATORS

__all__ = ["pyramid"]


def pyramid(
    x: Any,
    factor: Ints = 2,
    levels: int | None = None,
    method: Literal["avg", "max", "mode"] = "avg",
    *,
    axes: Ints | None = None,
    layout: str | None = None,
) -> list[Any]:
    """Returns a list of lazy levels: `x`, and then each pooled from the one before."""
    pool = OPERATORS[f"{checks.one_of(method, 'method', ('avg', 'max', 'mode'))}_pool"].function
    if not sources.is_stored(x):
        x = arrays.view(x, "x")[0]
    factors = _factors(x.shape, factor, axes, layout)
    pooled = [axis for axis, k in enumerate(factors) if k > 1]
    result = [sources.as_dask(x, "x", factors)]
    for _ in range(_count(levels, x.shape, factors) - 1):
        level = pool(result[-1], factors, ceil_mode=True)
        chunk = [max(side, 1) for side in result[-1].chunksize]
        cells = math.prod(result[0].chunksize)
        chunk = edges.doubled(chunk, level.shape, cells, pooled)
        chunk = edges.doubled(chunk, level.shape, cells, range(level.ndim))
        result.append(graph.regroup(level, list(map(edges.regular, level.shape, chunk))))
    return result


def _factors(shape: Sequence[int], factor: Any, axes: Any, layout: Any) -> list[int]:
    """One for every axis, pooled or not."""
    if axes is None and layout is None and len(shape) == 3:
        axes = (0, 1, 2)
    pooled = checks.pooled_axes(shape, axes, layout, factor)
    given = dict(zip(pooled, positive_per_axis(factor, "factor", len(pooled)), strict=True))
    return [given.get(axis, 1) for axis in range(len(shape))]


def _count(levels: Any, shape: Sequence[int], factors: Sequence[int]) -> int:
    if levels is not None:
        if (count := checks.whole_number(levels, "levels")) < 1:
            raise ValueError(f"levels={levels!r} must be 1 or more: x itself is the first")
        return count
    count = 1
    while any(k > 1 and k ** (count - 1) < n for n, k in zip(shape, factors, strict=True)):
        count += 1
    return count
