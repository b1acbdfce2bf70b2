"""Builds a pyramid's levels as lazy arrays, each pooled from the one before."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from lanewise._chunked import edges, graph, names, sources
from lanewise._chunked.route import is_labelled
from lanewise._core import checks
from lanewise._core.aliases import Ints, NanPolicy
from lanewise._core.geometry import sliding
from lanewise._core.lazy import imported
from lanewise._core.windows import positive_per_axis
from lanewise._dispatch.operators import OPERATORS
from lanewise._files.steps import METHODS

_Factor: TypeAlias = Ints | Mapping[str, int]


def pyramid(
    x: Any,
    factor: _Factor | list[_Factor] = 2,
    levels: int | None = None,
    method: Literal["avg", "max", "min", "median", "mode"] = "avg",
    *,
    axes: Ints | str | Sequence[str] | None = None,
    layout: str | None = None,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    chunks: _Factor | None = None,
    regular_coords: bool = False,
) -> list[Any]:
    """Returns a list of lazy levels: `x`, and then each pooled from the one before.

    `x` is a Dask, NumPy, memory-mapped or Zarr array, or an xarray one, which gives its kind.
    `factor` is an int, or one for each pooled axis; or a list of those, with one for each level
    after `x`. With neither `axes` nor `layout`, an array of up to three axes is pooled along all.
    `levels` counts `x`; by default they go on until every pooled axis has one cell, or the list
    ends. `method` names the pooling function, which is given `nan_policy` and `nodata`. `chunks`
    is every level's chunk shape. `regular_coords` keeps evenly spaced coordinates on their grid.

    A last, partial window is pooled over the cells that it has. The dtype is kept, and integer
    averages round half to even. Compute or store the levels together, and `x` is read once.
    """
    pool = OPERATORS[f"{checks.one_of(method, 'method', METHODS)}_pool"].function
    is_regular, sizes = checks.flag(regular_coords, "regular_coords"), None
    if is_labelled(x):
        if not hasattr(x, "shape"):
            raise TypeError('x is a Dataset; pass one of its variables, such as x["name"]')
        sizes = x.sizes
        imported("lanewise._chunked.labelled").warn_of_nodata(x, nodata)
    data = sources.readable(x.data if sizes is not None else x, "x")

    if method == "avg" and data.dtype == bool:
        raise TypeError('x has dtype bool, which an average does not keep; use method="mode"')

    def factors_of(entry: Any) -> dict[int, int]:
        keywords = {"factor": entry, "axes": axes, "layout": layout}
        return _factors(
            data.shape, **keywords if sizes is None else names.numbered(keywords, sizes)
        )

    steps = _steps(factor, levels, data.shape, factors_of)
    source = sources.as_dask(data, "x", steps[0] if steps else factors_of(factor))
    chunk = None if chunks is None else _chunk_shape(chunks, source, sizes)
    result = [source if chunk is None else _chunked(source, chunk)]
    gaps: dict[str, Any] = {"nan_policy": nan_policy, "nodata": nodata}
    for factors in steps:
        level = pool(result[-1], [*factors.values()], axes=[*factors], ceil_mode=True, **gaps)
        result.append(_chunked(level, chunk or _grown_chunk(level, result[-1], source, factors)))
    return result if sizes is None else _labelled(x, result, steps, is_regular)


def _steps(
    factor: Any, levels: Any, shape: Sequence[int], factors_of: Callable[[Any], dict[int, int]]
) -> list[dict[int, int]]:
    """The factors of each level after the first."""
    is_list = isinstance(factor, list | tuple) and len(factor) > 0
    is_by_level = is_list and any(checks.is_sequence(k) or isinstance(k, Mapping) for k in factor)
    if is_list and not is_by_level and isinstance(factor, list) and len(factor) != len(shape):
        is_by_level = len(factor) != len(factors_of(1))  # Otherwise it has one for each axis.
    if not is_by_level:
        factors = factors_of(factor)
        return [factors] * (_count(levels, shape, factors) - 1)
    steps = list(map(factors_of, factor))
    if levels is not None and _count(levels, shape, {}) > len(steps) + 1:
        raise ValueError(
            f"levels={levels!r} needs {levels - 1} entries in factor={factor!r}, one for each "
            "level after x; add some, or pass one factor for each pooled axis"
        )
    return steps if levels is None else steps[: levels - 1]


def _chunk_shape(chunks: Any, source: Any, sizes: Any) -> list[int]:
    """An int is every axis's side. An axis that a dict leaves out keeps the source's."""
    if isinstance(chunks, Mapping):
        if unknown := [dim for dim in chunks if dim not in (sizes or ())]:
            raise ValueError(f"chunks={chunks!r} names {unknown[0]!r}, which is no dimension of x")
        pairs = zip(sizes or range(source.ndim), source.chunksize, strict=True)
        chunks = [chunks.get(dim, side) for dim, side in pairs]
    if checks.is_sequence(chunks) and not checks.has_length(chunks, source.ndim):
        raise ValueError(f"chunks={chunks!r} must be an int, or one for each of {source.ndim} axes")
    return positive_per_axis(chunks, "chunks", source.ndim)


def _chunked(level: Any, chunk: Sequence[int]) -> Any:
    return graph.regroup(level, list(map(edges.regular, level.shape, chunk)))


def _factors(shape: Sequence[int], factor: Any, axes: Any, layout: Any) -> dict[int, int]:
    """By pooled axis."""
    if axes is None and layout is None and len(shape) == 3:
        axes = (0, 1, 2)
    pooled = checks.pooled_axes(shape, axes, layout, factor)
    return dict(zip(pooled, positive_per_axis(factor, "factor", len(pooled)), strict=True))


def level_count(levels: Any) -> int:
    if (count := checks.whole_number(levels, "levels")) < 1:
        raise ValueError(f"levels={levels!r} must be 1 or more: x itself is the first")
    return count


def _count(levels: Any, shape: Sequence[int], factors: Mapping[int, int]) -> int:
    if levels is not None:
        return level_count(levels)
    count = 1
    while any(k > 1 and k ** (count - 1) < shape[axis] for axis, k in factors.items()):
        count += 1
    return count


def _grown_chunk(level: Any, before: Any, source: Any, pooled: Iterable[int]) -> Sequence[int]:
    """The shape of regular chunks that join the shrunken ones, and are as large as the source's.

    Their sides are multiples of those of the level before, so each is made from a few neighbours.
    """
    chunk, cells = list(before.chunksize), math.prod(source.chunksize)
    for axes in (pooled, range(level.ndim)):
        chunk = edges.doubled(chunk, level.shape, cells, axes)
    return chunk


def _labelled(
    x: Any, levels: Sequence[Any], steps: Sequence[Mapping[int, int]], is_regular: bool
) -> list[Any]:
    if not hasattr(x, "coords"):
        variable = type(x.to_base_variable())
        return [variable(x.dims, level, x.attrs) for level in levels]
    coordinates = imported("lanewise._chunked.coordinates")
    result = [x.copy(deep=False, data=levels[0])]
    totals: defaultdict[Hashable, int] = defaultdict(lambda: 1)
    for level, factors in zip(levels[1:], steps, strict=True):
        before = result[-1]
        windows = {
            x.dims[axis]: sliding(before.shape[axis], k, k, ceil_mode=True)
            for axis, k in factors.items()
        }
        coords = coordinates.pooled(before.coords, windows)
        for axis, k in factors.items():
            totals[x.dims[axis]] *= k
        if is_regular:
            coords = coordinates.regular(coords, x.coords, totals)
        result.append(type(x)(level, coords, x.dims, x.name, x.attrs))
    return result
