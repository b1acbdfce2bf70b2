"""Pools windows that span many chunks: each chunk is reduced alone, and a tree joins the results.

A global pooling thus never holds a whole plane.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanewise._chunked import edges, reducers, tasks
from lanewise._chunked.edges import Edges
from lanewise._chunked.graph import Graph, Source, regions
from lanewise._chunked.tasks import Covers
from lanewise._core.geometry import bins
from lanewise._core.layout import Region
from lanewise._ops.pool.operation import Pooling

GATHERED_BYTES = 16 << 20  # A task may always join so much, or a few chunks, and pool it at once.
_GATHERED_CHUNKS = _FAN_IN = 4


def spanned_axes(pooling: Pooling, array: Any, grid: Sequence[Edges]) -> list[int]:
    """The axes to reduce chunk by chunk. None, if that is needless or cannot be done."""
    windows = pooling.windows
    cells = (
        min(w.span(max(edges.lengths(e))), w.length) for w, e in zip(windows, grid, strict=True)
    )
    gathered = math.prod(cells) * array.dtype.itemsize
    if (
        gathered <= max(_GATHERED_CHUNKS * edges.chunk_bytes(array), GATHERED_BYTES)
        or any(w.is_empty(w.total - 1) for w in windows)
        or not reducers.for_statistic(pooling.options)
    ):
        return []
    return [
        axis
        for axis, w in enumerate(windows)
        # Windows that overlap much would each reduce the same chunks again.
        if min(w.size, w.length) > array.chunksize[axis]
        and w.dilation == 1
        and (w.extent <= 2 * w.step or w.total == 1)
    ]


def pool(pooling: Pooling, array: Any, grid: Sequence[Edges], spanned: Sequence[int]) -> Any:
    """Along the spanned axes, each window is a chunk of the result."""
    grid = [edges.regular(e[-1], 1) if axis in spanned else e for axis, e in enumerate(grid)]
    source, reducer = Source(array), reducers.for_statistic(pooling.options)
    graph = Graph(pooling.name, [source], pooling, grid, spanned)
    assert reducer
    for place, region in regions(list(map(edges.sides, grid))):
        (read,) = pooling.input_regions(region)
        covers = list(itertools.starmap(source.cover, enumerate(read)))
        shares = ([(p,) for p in c] if a in spanned else [c] for a, c in enumerate(covers))
        states = []
        for number, share in enumerate(itertools.product(*shares)):
            starts = {axis: source.start(axis, share[axis][0]) for axis in spanned}
            key, chunks = (graph.name_of("partial"), *place, number), graph.read(source, share)
            states.append(graph.add(key, _reduce, reducer, pooling, region, starts, share, *chunks))
        depth = 0
        while len(states) > _FAN_IN:
            key = (graph.name_of("combine"), *place, depth)
            groups = ((at, states[at : at + _FAN_IN]) for at in range(0, len(states), _FAN_IN))
            states = [graph.add((*key, at), reducer.merge, *group) for at, group in groups]
            depth += 1
        graph.add((graph.name, *place), reducer.result, pooling, region, *states)
    return graph.results(pooling, grid)


def _reduce(
    reducer: reducers.Reducer,
    pooling: Pooling,
    region: Region,
    starts: dict[int, int],
    covers: Covers,
    *chunks: Any,
) -> reducers.State:
    """Shortens the region's window along each axis of `starts` to one chunk's share of it."""
    cells = tasks.join(covers, pooling.inputs[0].dtype, *chunks)
    windows, sides = list(pooling.windows), list(region)
    for axis, start in starts.items():
        windows[axis] = bins(cells.shape[axis], 1)._replace(
            length=windows[axis].length, offset=start
        )
        sides[axis] = slice(0, 1)
    return reducer.reduce(replace(pooling, windows=tuple(windows)), tuple(sides), cells)
