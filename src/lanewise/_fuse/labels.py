"""Follows xarray's dimensions and coordinates through a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import xarray as xr

from lanewise._chunked import coordinates, labelled
from lanewise._fuse.graph import CALLS, Graph, Node
from lanewise._ops.pool.operation import Pooling


class _Labels(NamedTuple):
    dims: tuple[Hashable, ...]  # None is an axis that has no name.
    coords: Any


def of_outputs(graph: Graph, arrays: Sequence[Any]) -> list[Callable[[Any], Any]]:
    """For each output, what makes its data an object like the first labelled argument."""
    found: list[_Labels] = []
    for node in graph.nodes:
        if node.op == "input" and hasattr(array := arrays[node.detail], "dims"):
            found.append(_Labels(array.dims, getattr(array, "coords", xr.Coordinates())))
        else:
            operands = [(graph.nodes[n].shape, found[n]) for n in node.operands]
            found.append(_following(node, operands))
            _warn_of_nodata(graph, node, arrays)
    model = next(array for array in arrays if hasattr(array, "dims"))
    return [functools.partial(_wrap, model, found[output]) for output in graph.outputs]


def _warn_of_nodata(graph: Graph, node: Node, arrays: Sequence[Any]) -> None:
    """If it pools an argument. A global pooling may be NumPy's reduction, which has no `nodata`."""
    if node.op == "call" and isinstance(node.detail, Pooling):
        options, source = node.detail.options, graph.nodes[node.operands[0]]
        x = arrays[source.detail] if source.op == "input" else None
        if hasattr(x, "dims") and not options.is_global:
            labelled.warn_of_nodata(x, options.nodata)


def _wrap(model: Any, labels: _Labels, data: Any) -> Any:
    dims = [f"dim_{axis}" if dim is None else dim for axis, dim in enumerate(labels.dims)]
    result = xr.DataArray(data, labels.coords, dims, getattr(model, "name", None), model.attrs)
    return result if isinstance(model, xr.DataArray) else result.variable


def _following(node: Node, operands: Sequence[tuple[tuple[int, ...], _Labels]]) -> _Labels:
    if node.op == "view":
        return _of_view(node, operands[0][1])
    if node.op in CALLS and isinstance(node.detail, Pooling):
        dims, coords = labelled.labels_of(node.detail, (), operands[0][1])
        return _Labels(tuple(dims), coords)
    # Each axis takes its labels from the operands that have its whole length.
    dims, kept = [None] * len(node.shape), xr.Dataset()
    for shape, labels in operands:
        for axis, dim in enumerate(labels.dims, len(dims) - len(shape)):
            if dim is not None and dims[axis] != dim and (dims[axis] is not None or dim in dims):
                raise ValueError(
                    f"an array with dimensions {labels.dims} meets one with {tuple(dims)}, and "
                    "a fused function matches axes by position; transpose or expand one first"
                )
            dims[axis] = dims[axis] or dim
        sides = zip(labels.dims[::-1], shape[::-1], node.shape[::-1], strict=False)
        own = coordinates.without(labels.coords, {dim for dim, a, b in sides if a != b})
        try:
            kept = xr.merge([kept, own.to_dataset()], compat="override", join="exact")
        except ValueError:
            raise ValueError(
                "two arrays have other coordinates; match them with xarray.align"
            ) from None
    return _Labels(tuple(dims), kept.coords)


def _of_view(node: Node, source: _Labels) -> _Labels:
    starts, axes = node.detail
    chosen: dict[Hashable, Any] = dict(zip(source.dims, starts, strict=True))
    for (axis, step), length in zip(axes, node.shape, strict=True):
        if step:
            stop = starts[axis] + step * length
            chosen[source.dims[axis]] = slice(starts[axis], stop if stop >= 0 else None, step)
    coords = source.coords.to_dataset().isel(chosen, drop=True, missing_dims="ignore").coords
    return _Labels(tuple(source.dims[axis] if step else None for axis, step in axes), coords)
