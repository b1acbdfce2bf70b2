"""A call of any function with Dask arrays. It is checked at once, and computed later."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da

from lanewise._chunked import edges, graph, partials, pieces, sources
from lanewise._chunked.describe import describe
from lanewise._core import arrays
from lanewise._core.operation import Operation
from lanewise._core.pieces import Pieces
from lanewise._core.pooling import Pooling
from lanewise._plan.calls import OPERATORS


def call(name: str, inputs: Sequence[Any], out: Any, keywords: dict[str, Any]) -> Any:
    if out is not None:
        raise TypeError(
            "out cannot go with Dask arrays, whose results are lazy; "
            "drop it, and write the result with dask.array.store(result, out)"
        )
    names = map(OPERATORS[name].array_name, range(len(inputs)))
    inputs = [
        sources.checked(x, label) if isinstance(x, da.Array) else arrays.view(x, label)[0]
        for x, label in zip(inputs, names, strict=True)
    ]
    operation = describe(name, inputs, keywords)
    return _results(operation, _all_chunked(inputs))


def _results(operation: Operation, inputs: Sequence[Any]) -> Any:
    if isinstance(operation, Pieces):
        if operation.is_split:
            return pieces.split(operation, inputs[0])
        return pieces.concat(operation, inputs)
    if isinstance(operation, Pooling) and not operation.keepdims:
        kept = _results(replace(operation, keepdims=True), inputs)
        if operation.returns == "pair":
            return tuple(result.squeeze(operation.axes) for result in kept)
        return kept.squeeze(operation.axes)
    grid = edges.following(operation, inputs)
    if isinstance(operation, Pooling) and (
        axes := partials.spanned_axes(operation, inputs[0], grid)
    ):
        return partials.pool(operation, inputs[0], grid, axes)
    return graph.map_regions(operation, inputs, edges.bounded(operation, inputs, grid))


def _all_chunked(inputs: Sequence[Any]) -> list[Any]:
    """Cuts the NumPy arrays like the first Dask one, so that a task is sent only what it reads."""
    model = next(x for x in inputs if isinstance(x, da.Array))

    def chunked(x: Any) -> Any:
        own = [axis for axis, length in enumerate(x.shape) if length != model.shape[axis]]
        chunk = edges.doubled(model.chunksize, x.shape, sources.CHUNK_BYTES // x.itemsize, own)
        grid = [
            edges.regular(length, chunk[axis]) if axis in own else edges.finest([model], axis)
            for axis, length in enumerate(x.shape)
        ]
        return sources.from_numpy(x, grid)

    return [x if isinstance(x, da.Array) else chunked(x) for x in inputs]
