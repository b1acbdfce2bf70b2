"""A call of any function with Dask arrays. It is checked at once, and computed later."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da

from lanewise._arrays import host
from lanewise._chunked import edges, graph, partials, pieces, prelu, sources
from lanewise._chunked.route import describe
from lanewise._core.layout import dense
from lanewise._core.operation import Operation
from lanewise._dispatch.operators import OPERATORS
from lanewise._ops.concat.operation import Pieces
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.prelu.operation import Prelu


def call(name: str, inputs: Sequence[Any], out: Any, keywords: dict[str, Any]) -> Any:
    refuse_out(out)
    names = map(OPERATORS[name].array_name, range(len(inputs)))
    inputs = [
        sources.checked(x, label) if isinstance(x, da.Array) else host.view(x, label)[0]
        for x, label in zip(inputs, names, strict=True)
    ]
    operation = describe(name, inputs, keywords)
    if isinstance(operation, Prelu):
        *others, slope = inputs
        padded = slope[(None,) * (len(operation.shape) - slope.ndim) + (...,)]
        return prelu.results(operation, _all_chunked([*others, padded]))
    return results(operation, _all_chunked(inputs))


def refuse_out(out: Any) -> None:
    if out is not None:
        raise TypeError(
            "out cannot go with Dask arrays, whose results are lazy; "
            "drop it, and write the result with dask.array.store(result, out)"
        )


def results(operation: Operation, inputs: Sequence[Any]) -> Any:
    if isinstance(operation, Pieces):
        if operation.is_split:
            return pieces.split(operation, inputs[0])
        return pieces.concat(operation, inputs)
    if isinstance(operation, Pooling) and not operation.keepdims:
        kept = results(replace(operation, keepdims=True), inputs)
        if operation.returns == "pair":
            return tuple(result.squeeze(operation.axes) for result in kept)
        return kept.squeeze(operation.axes)
    if isinstance(operation, Pooling) and operation.extensions:
        return results(*_extended(operation, inputs[0]))
    grid = edges.following(operation, inputs)
    pooling = operation if isinstance(operation, Pooling) else None
    if pooling and (axes := partials.spanned_axes(pooling, inputs[0], grid)):
        return partials.pool(pooling, inputs[0], grid, axes)
    return graph.map_regions(operation, inputs, edges.bounded(operation, inputs, grid))


def _extended(pooling: Pooling, x: Any) -> tuple[Pooling, list[Any]]:
    """Gives the padding chunks of its own, so that a task never reads across the whole array."""
    for axis, extension in enumerate(pooling.extensions):
        if extension:
            pieces = []
            for first, count, step in extension.runs(slice(0, pooling.windows[axis].length)):
                stop = first + count * step if step else first + 1
                piece = x[
                    (*[slice(None)] * axis, slice(first, None if stop < 0 else stop, step or 1))
                ]
                shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
                pieces.append(da.broadcast_to(piece, shape))
            x = da.concatenate(pieces, axis)
    padded = dense(x.shape, pooling.inputs[0].dtype, range(x.ndim))
    return replace(pooling, inputs=(padded,), extensions=()), [x]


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
