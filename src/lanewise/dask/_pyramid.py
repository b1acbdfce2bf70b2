"""Builds a pyramid's levels as lazy arrays, each pooled from the one before."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from lanewise._chunked import edges, graph, names, sources
from lanewise._chunked.route import is_labelled
from lanewise._core.geometry import sliding
from lanewise._core.lazy import no_fork
from lanewise._ops import checks
from lanewise._ops.aliases import Ints
from lanewise._ops.windows import positive_per_axis
from lanewise._plan.calls import OPERATORS

_METHODS = ("avg", "max", "mode")


def pyramid(
    x: Any,
    factor: Ints | Mapping[str, int] = 2,
    levels: int | None = None,
    method: Literal["avg", "max", "mode"] = "avg",
    *,
    axes: Ints | str | Sequence[str] | None = None,
    layout: str | None = None,
) -> list[Any]:
    """Returns a list of lazy levels: `x`, and then each pooled from the one before.

    `x` is a Dask, NumPy, memory-mapped or Zarr array, or an xarray one, which gives its kind.
    `factor` is an int, or one for each pooled axis. With neither `axes` nor `layout`, an array of
    up to three axes is pooled along all. `levels` counts `x`; by default they go on until every
    pooled axis has one cell.

    A last, partial window is pooled over the cells that it has. The dtype is kept, and integer
    averages round half to even. Compute or store the levels together, and `x` is read once.
    """
    pool = OPERATORS[f"{checks.one_of(method, 'method', _METHODS)}_pool"].function
    keywords = {"factor": factor, "axes": axes, "layout": layout}
    if is_labelled(x):
        if not hasattr(x, "shape"):
            raise TypeError('x is a Dataset; pass one of its variables, such as x["name"]')
        keywords = names.numbered(keywords, x.sizes)
    data = sources.readable(x.data if is_labelled(x) else x, "x")
    factors = _factors(data.shape, **keywords)
    count = _count(levels, data.shape, factors)
    result = [source := sources.as_dask(data, "x", factors)]
    while len(result) < count:
        level = pool(result[-1], list(factors.values()), axes=list(factors), ceil_mode=True)
        result.append(_regrouped(level, result[-1], source, factors))
    return _labelled(x, result, factors) if is_labelled(x) else result


def _factors(shape: Sequence[int], factor: Any, axes: Any, layout: Any) -> dict[int, int]:
    """By pooled axis."""
    if axes is None and layout is None and len(shape) == 3:
        axes = (0, 1, 2)
    pooled = checks.pooled_axes(shape, axes, layout, factor)
    return dict(zip(pooled, positive_per_axis(factor, "factor", len(pooled)), strict=True))


def _count(levels: Any, shape: Sequence[int], factors: Mapping[int, int]) -> int:
    if levels is not None:
        if (count := checks.whole_number(levels, "levels")) < 1:
            raise ValueError(f"levels={levels!r} must be 1 or more: x itself is the first")
        return count
    count = 1
    while any(k > 1 and k ** (count - 1) < shape[axis] for axis, k in factors.items()):
        count += 1
    return count


def _regrouped(level: Any, before: Any, source: Any, pooled: Iterable[int]) -> Any:
    """Joins the shrunken chunks into regular ones, as large as the source's.

    Their sides are multiples of those of the level before, so each is made from a few neighbours.
    """
    chunk, cells = before.chunksize, math.prod(source.chunksize)
    for axes in (pooled, range(level.ndim)):
        chunk = edges.doubled(chunk, level.shape, cells, axes)
    return graph.regroup(level, list(map(edges.regular, level.shape, chunk)))


def _labelled(x: Any, levels: Sequence[Any], factors: Mapping[int, int]) -> list[Any]:
    if not hasattr(x, "coords"):
        variable = type(x.to_base_variable())
        return [variable(x.dims, level, x.attrs) for level in levels]
    with no_fork:
        from lanewise._chunked import coordinates

    result = [x.copy(deep=False, data=levels[0])]
    for level in levels[1:]:
        before = result[-1]
        windows = {
            x.dims[axis]: sliding(before.shape[axis], k, k, ceil_mode=True)
            for axis, k in factors.items()
        }
        coords = coordinates.pooled(before.coords, windows)
        result.append(type(x)(level, coords, x.dims, x.name, x.attrs))
    return result
