"""A call of any function with xarray objects: it runs on their data, and labels the results."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from lanewise._arrays import host
from lanewise._chunked import coordinates, names, times
from lanewise._chunked.route import describe
from lanewise._core import checks
from lanewise._core.geometry import Windows
from lanewise._core.operation import Operation
from lanewise._dispatch.calls import call_many
from lanewise._dispatch.operators import OPERATORS
from lanewise._ops.concat.operation import Pieces
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.pool_grad.operation import AvgPoolGrad
from lanewise._ops.prelu.operation import Prelu
from lanewise._ops.unpool.operation import Indexed

_WITH_DIMS = (xr.DataArray, xr.Variable)
_ABOUT_VALUES = ("nodata", "min_count", "quant", "out_quant")  # They change no window.


def call(name: str, inputs: Sequence[Any], out: Any, keywords: dict[str, Any]) -> Any:
    if any(isinstance(x, xr.Dataset) for x in inputs):
        return _call_dataset(name, inputs, out, keywords)
    if isinstance(inputs[0], _WITH_DIMS) and out is None and times.can_pool(name, inputs[0]):
        return times.pooled(inputs[0], keywords, lambda x, own: call(name, [x], None, own))
    if not any(isinstance(x, xr.DataArray) for x in inputs):
        return _call_variables(name, inputs, out, keywords)
    array_name = OPERATORS[name].array_name
    if array_name(len(inputs) - 1) == "slope" and isinstance(inputs[-1], _WITH_DIMS):
        return _call_with_slope(name, inputs, out)
    with_dims = {array_name(n): x for n, x in enumerate(inputs) if isinstance(x, _WITH_DIMS)}
    _require_same_dims(with_dims)
    labelled = {key: x for key, x in with_dims.items() if isinstance(x, xr.DataArray)}
    model = next(iter(labelled.values()))
    keywords = names.numbered(keywords, model.sizes)
    data = [_data(x) for x in inputs]
    shaped = [_shaped(x, array_name(number)) for number, x in enumerate(data)]
    operation = describe(name, shaped, keywords)
    _require_same_labels(labelled, [model.dims[axis] for axis in _free_axes(operation)])

    if isinstance(operation, Pooling):
        warn_of_nodata(model, keywords["nodata"])
    targets = list(map(_data, out)) if isinstance(out, tuple | list) else _data(out)
    results = call_many(name, data, targets, tuple(keywords.values()))
    if out is not None:
        return out

    def label(result: Any, dims: Sequence[Hashable], coords: Any, attrs: Any = model.attrs) -> Any:
        array = xr.DataArray(result, coords, dims, attrs=attrs)
        array.name = model.name  # For None, the constructor would take a Dask graph's name.
        return array

    if isinstance(operation, Pieces) and operation.is_split:
        dim, coords = model.dims[operation.axis], model.coords.to_dataset()
        sides = itertools.pairwise(itertools.accumulate(operation.lengths, initial=0))
        return [
            label(piece, model.dims, coords.isel({dim: slice(*side)}, missing_dims="ignore").coords)
            for piece, side in zip(results, sides, strict=True)
        ]
    dims, coords = labels_of(operation, inputs, model)
    if isinstance(operation, Prelu) and operation.is_gradient:  # Its slope had no labels.
        return label(results[0], dims, coords), results[1]
    if operation.returns == "pair":  # Attributes such as units are not true of the indices.
        return label(results[0], dims, coords), label(results[1], dims, coords, None)
    return label(results, dims, coords)


def warn_of_nodata(x: Any, nodata: Any) -> None:
    """Warns if the attributes declare a no-data number, which would be pooled as a value."""
    for key in ("_FillValue", "nodata") if nodata is None else ():
        if isinstance(value := x.attrs.get(key), numbers.Real) and not math.isnan(value):
            checks.warn(
                f"x declares {key}={value}, but such cells are pooled like any others; "
                f"pass nodata={value} to leave them out"
            )
            return


def labels_of(operation: Operation, inputs: Sequence[Any], model: Any) -> tuple[Any, Any]:
    """The result's dimensions and coordinates."""
    dims = model.dims
    if isinstance(operation, Pooling):
        windows = {dims[axis]: operation.input_windows[axis] for axis in operation.axes}
        if operation.keepdims:
            return dims, coordinates.pooled(model.coords, windows)
        return [d for d in dims if d not in windows], coordinates.without(model.coords, {*windows})
    if isinstance(operation, Pieces):
        return dims, _joined_coordinates(inputs, model, dims[operation.axis])
    if isinstance(operation, AvgPoolGrad):
        unpadded = {
            a: operation.windows[a]._replace(length=operation.shape[a]) for a in operation.axes
        }
        lost = [a for a, along in unpadded.items() if not coordinates.keeps_labels(along)]
    elif isinstance(operation, Indexed) and not operation.scatters:
        # The result has a cell for each index.
        has_labels = isinstance(inputs[-1], xr.DataArray)
        model, lost = (inputs[-1], []) if has_labels else (model, list(operation.whole_axes))
    else:
        lost = list(_free_axes(operation))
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


def _call_with_slope(name: str, inputs: Sequence[Any], out: Any) -> Any:
    """A slope with dimensions is broadcast by their names, and gives its gradient its labels."""
    *arrays, slope = inputs
    model = next((x for x in arrays if isinstance(x, _WITH_DIMS)), None)
    if model is None or not set(slope.dims) <= set(model.dims):
        raise ValueError(
            f"slope has dimensions {slope.dims}, but x has {getattr(model, 'dims', 'none')}; "
            "rename them, or pass slope.data"
        )
    if isinstance(slope, xr.DataArray) and isinstance(model, xr.DataArray):
        _require_same_labels({"x": model, "slope": slope}, ())
    dims = [dim for dim in model.dims if dim in slope.dims]
    padding = (*(slice(None) if dim in dims else None for dim in model.dims), ...)
    targets = out
    if isinstance(out, tuple | list) and len(out) == 2 and isinstance(out[1], _WITH_DIMS):
        targets = out[0], out[1].transpose(*dims).data[padding]
    results = call(name, [*arrays, slope.transpose(*dims).data[padding]], targets, {})
    if out is not None or len(arrays) == 1:
        return results if out is None else out
    dslope = xr.Variable(dims, results[1].reshape([slope.sizes[dim] for dim in dims]))
    return results[0], slope.copy(deep=False, data=dslope.transpose(*slope.dims).data)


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
    return type(results)(getattr(result, "variable", result) for result in results)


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
        if own.get("axes") == [] or ("axis" in own and own["axis"] is None):
            continue
        try:
            if holds_times := times.can_pool(name, variable):  # These are meant for the numbers.
                own |= {key: None for key in ("dtype", "nodata") if key in own}
            model = np.broadcast_to(np.int64(0), variable.shape) if holds_times else variable
            operation = describe(name, [model], times.for_ticks(own) if holds_times else own)
        except (TypeError, ValueError) as error:
            raise type(error)(f"variable {key!r}: {error}") from None
        dims = variable.dims
        if isinstance(operation, Pooling):
            warn_of_nodata(variable, keywords["nodata"])
            windows |= {dims[axis]: operation.input_windows[axis] for axis in operation.axes}
            dims = [dim for dim in dims if operation.keepdims or dim not in windows]
        if holds_times:
            result = call(name, [variable], None, own).data
        else:
            result = call_many(name, [variable.data], None, tuple(own.values()))
        variables[key] = xr.Variable(dims, result, variable.attrs)
    for dim in dataset.sizes.keys() - windows:  # One that only coordinates have is pooled too.
        if (own := names.for_variable(keywords, dataset.sizes, [dim])).get("axes"):
            own |= {key: None for key in _ABOUT_VALUES if key in own}
            operation = describe(name, [np.broadcast_to(np.uint8(0), dataset.sizes[dim])], own)
            assert isinstance(operation, Pooling)
            windows[dim] = operation.input_windows[0]
    if keywords.get("keepdims", True):
        return xr.Dataset(variables, coordinates.pooled(dataset.coords, windows), dataset.attrs)
    return xr.Dataset(variables, coordinates.without(dataset.coords, set(windows)), dataset.attrs)


def _data(value: Any) -> Any:
    return value.data if isinstance(value, _WITH_DIMS) else value


def _shaped(value: Any, name: str) -> Any:
    try:
        return host.view(value, name)[0]
    except host.Deferred:
        return value


def _free_axes(operation: Operation) -> Sequence[int]:
    """Those along which the inputs need not match."""
    if isinstance(operation, Pieces):
        return [operation.axis]
    return operation.whole_axes if isinstance(operation, Indexed) else ()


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
