"""A call of any function with xarray objects: it runs on their data, and labels the results."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from lanewise._chunked import coordinates, names
from lanewise._chunked.describe import describe
from lanewise._core import arrays
from lanewise._core.geometry import Windows
from lanewise._core.indexed import Indexed
from lanewise._core.operation import Operation
from lanewise._core.pieces import Pieces
from lanewise._core.pooling import Pooling
from lanewise._core.spreading import Spreading
from lanewise._plan.calls import OPERATORS, call_many

_WITH_DIMS = (xr.DataArray, xr.Variable)


def call(name: str, inputs: Sequence[Any], out: Any, keywords: dict[str, Any]) -> Any:
    if any(isinstance(x, xr.Dataset) for x in inputs):
        return _call_dataset(name, inputs, out, keywords)
    if not any(isinstance(x, xr.DataArray) for x in inputs):
        return _call_variables(name, inputs, out, keywords)
    array_name = OPERATORS[name].array_name
    with_dims = {array_name(n): x for n, x in enumerate(inputs) if isinstance(x, _WITH_DIMS)}
    _require_same_dims(with_dims)
    labelled = {key: x for key, x in with_dims.items() if isinstance(x, xr.DataArray)}
    model = next(iter(labelled.values()))
    keywords = names.numbered(keywords, model.sizes)
    data = [_data(x) for x in inputs]
    shaped = [_shaped(x, array_name(number)) for number, x in enumerate(data)]
    operation = describe(name, shaped, keywords)
    _require_same_labels(labelled, [model.dims[axis] for axis in _free_axes(operation)])

    targets = list(map(_data, out)) if isinstance(out, tuple | list) else _data(out)
    results = call_many(name, data, targets, tuple(keywords.values()))
    if out is not None:
        return out

    def label(result: Any, dims: Sequence[Hashable], coords: Any) -> Any:
        return xr.DataArray(result, coords, dims, model.name, model.attrs)

    if isinstance(operation, Pieces) and operation.is_split:
        dim, coords = model.dims[operation.axis], model.coords.to_dataset()
        sides = itertools.pairwise(itertools.accumulate(operation.lengths, initial=0))
        return [
            label(piece, model.dims, coords.isel({dim: slice(*side)}, missing_dims="ignore").coords)
            for piece, side in zip(results, sides, strict=True)
        ]
    dims, coords = _labels(operation, inputs, model)
    if operation.returns == "pair":  # Attributes such as units are not true of the indices.
        return label(results[0], dims, coords), xr.DataArray(results[1], coords, dims, model.name)
    return label(results, dims, coords)


def _labels(operation: Operation, inputs: Sequence[Any], model: Any) -> tuple[Any, Any]:
    """The result's dimensions and coordinates."""
    dims = model.dims
    if isinstance(operation, Pooling):
        windows = {dims[axis]: operation.windows[axis] for axis in operation.axes}
        if operation.keepdims:
            return dims, coordinates.pooled(model.coords, windows)
        return [d for d in dims if d not in windows], coordinates.without(model.coords, {*windows})
    if isinstance(operation, Pieces):
        return dims, _joined_coordinates(inputs, model, dims[operation.axis])
    if isinstance(operation, Spreading):
        lost = [a for a in operation.axes if not coordinates.keeps_labels(operation.windows[a])]
    elif isinstance(operation, Indexed) and not operation.scatters:
        # The result has a cell for each index.
        has_labels = isinstance(inputs[-1], xr.DataArray)
        model, lost = (inputs[-1], []) if has_labels else (model, list(operation.whole_axes))
    else:
        lost = list(operation.whole_axes)
    return dims, coordinates.without(model.coords, {dims[axis] for axis in lost})


def _joined_coordinates(pieces: Sequence[Any], model: Any, dim: Hashable) -> Any:
    """Those along `dim` that every piece has, and the others on which no two pieces differ."""
    labelled = [x for x in pieces if isinstance(x, xr.DataArray)]
    joined, differing = {}, []
    for name, ours in model.coords.variables.items():
        theirs = [x.coords.variables[name] for x in labelled if name in x.coords]
        if dim in ours.dims:
            if len(theirs) == len(pieces):
                joined[name] = xr.Variable.concat([v.to_base_variable() for v in theirs], dim)
        elif all(v.chunks is None for v in theirs) and not all(map(ours.equals, theirs)):
            differing.append(name)
    return coordinates.without(model.drop_vars(differing).coords, {dim}).assign(joined)


def _call_variables(name: str, inputs: Sequence[Any], out: Any, keywords: dict[str, Any]) -> Any:
    """Where no DataArray takes part, the results are Variables."""
    wrapped = [
        xr.DataArray(x.to_base_variable()) if isinstance(x, xr.Variable) else x for x in inputs
    ]
    results = call(name, wrapped, out, keywords)
    if out is not None:
        return results
    if isinstance(results, xr.DataArray):
        return results.variable
    return type(results)(result.variable for result in results)


def _call_dataset(name: str, inputs: Sequence[Any], out: Any, keywords: dict[str, Any]) -> Any:
    """Variables with none of the pooled dimensions are kept as they are."""
    is_simple = OPERATORS[name].array_names == ("x",) and name != "split"
    if not is_simple or keywords.get("return_indices") or out is not None:
        raise TypeError(
            f"a Dataset can be pooled or activated, with no indices and no out; to {name}, "
            'pass one of its variables, such as dataset["name"]'
        )
    (dataset,), variables, windows = inputs, {}, dict[Hashable, Windows]()
    for key in dataset.data_vars:
        variable = variables[key] = dataset.variables[key]
        own = names.for_variable(keywords, dataset.sizes, variable.dims)
        if own.get("axes") == []:
            continue
        try:
            operation = describe(name, [variable], own)
        except (TypeError, ValueError) as error:
            raise type(error)(f"variable {key!r}: {error}") from None
        dims = variable.dims
        if isinstance(operation, Pooling):
            windows |= {dims[axis]: operation.windows[axis] for axis in operation.axes}
            dims = [dim for dim in dims if operation.keepdims or dim not in windows]
        result = call_many(name, [variable.data], None, tuple(own.values()))
        variables[key] = xr.Variable(dims, result, variable.attrs)
    for dim in dataset.sizes.keys() - windows:  # One that only coordinates have is pooled too.
        if (own := names.for_variable(keywords, dataset.sizes, [dim])).get("axes"):
            operation = describe(name, [np.broadcast_to(np.uint8(0), dataset.sizes[dim])], own)
            assert isinstance(operation, Pooling)
            windows[dim] = operation.windows[0]
    if keywords.get("keepdims", True):
        return xr.Dataset(variables, coordinates.pooled(dataset.coords, windows), dataset.attrs)
    return xr.Dataset(variables, coordinates.without(dataset.coords, set(windows)), dataset.attrs)


def _data(value: Any) -> Any:
    return value.data if isinstance(value, _WITH_DIMS) else value


def _shaped(value: Any, name: str) -> Any:
    try:
        return arrays.view(value, name)[0]
    except arrays.Deferred:
        return value


def _free_axes(operation: Operation) -> Sequence[int]:
    """Those along which the inputs need not match."""
    if isinstance(operation, Pieces):
        return [operation.axis]
    return operation.whole_axes


def _require_same_dims(labelled: dict[str, Any]) -> None:
    (first, model), *others = labelled.items()
    for name, x in others:
        if x.dims != model.dims:
            raise ValueError(
                f"{name} has dimensions {x.dims}, but {first} has {model.dims}; "
                "transpose or rename one"
            )


def _require_same_labels(labelled: dict[str, Any], free: Sequence[Hashable]) -> None:
    (first, model), *others = labelled.items()
    for name, x in others:
        try:
            xr.align(model, x, join="exact", copy=False, exclude=free)
        except ValueError:
            raise ValueError(
                f"{name} has other coordinates than {first}; match them with xarray.align"
            ) from None
