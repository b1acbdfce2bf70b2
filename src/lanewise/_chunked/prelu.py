"""Lazy `prelu` and its gradient, whose slope is broadcast."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from lanewise._chunked import edges, graph, tasks
from lanewise._core.dtypes import F64
from lanewise._ops.prelu.operation import Prelu


def results(operation: Prelu, arrays: Sequence[Any]) -> Any:
    """The slope has been given as many axes as x."""
    *others, slope = operation.inputs
    operation = replace(operation, inputs=(*others, slope.with_rank(len(operation.shape))))
    grid = edges.finest_grid(operation.shape, arrays)
    if not operation.is_gradient:
        return graph.map_regions(operation, arrays, grid)
    # Each chunk gives its own part of the slope's gradient, in float64.
    (dtype, slope_dtype), axes = operation.results, operation.shared_axes
    in_parts, sources = replace(operation, results=(dtype, F64)), list(map(graph.Source, arrays))
    layer = graph.Graph(operation.name, sources, operation, grid)
    for place, arguments in layer.restrict(in_parts, sources, list(map(edges.sides, grid))):
        layer.add((layer.name, *place), tasks.compute, *arguments)
    pairs = layer.array(grid, dtype)
    chunks = [(1,) * len(c) if axis in axes else c for axis, c in enumerate(pairs.chunks)]
    dx = da.map_blocks(operator.getitem, pairs, 0, meta=da.utils.meta_from_array(pairs))
    parts = da.map_blocks(operator.getitem, pairs, 1, chunks=chunks, meta=np.empty((0,) * dx.ndim))
    return dx, parts.sum(axes).reshape(slope.shape).astype(slope_dtype.to_numpy())
