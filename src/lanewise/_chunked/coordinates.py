"""The coordinates of a pooled xarray object. NumPy finds them, so a lazy call compiles nothing."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from lanewise._arrays.host import Array
from lanewise._chunked import times
from lanewise._core.geometry import Windows


def keeps_labels(windows: Windows) -> bool:
    """Whether each cell has a window of its own, as in xarray's `rolling`."""
    return windows.total == windows.length and windows.step == windows.scale


def without(coords: Any, dims: set[Hashable]) -> Any:
    """Those that lie along none of the dimensions, with their indexes."""
    return coords.to_dataset().drop_dims(dims, errors="ignore").coords


def pooled(coords: Any, windows: Mapping[Hashable, Windows]) -> Any:
    """Numbers and times are averaged over a window's cells. Other labels are its first cell's."""
    windows = {dim: along for dim, along in windows.items() if not keeps_labels(along)}
    changed = {}
    for name, variable in coords.variables.items():
        for dim in variable.dims:
            if dim in windows:
                variable = changed[name] = _pool(variable.to_base_variable(), dim, windows[dim])
    return without(coords, set(windows)).assign(changed)


def regular(pooled: Any, original: Any, factors: Mapping[Hashable, int]) -> Any:
    """Puts coordinates that were evenly spaced back on their grid, after pooling by `factors`."""
    changed = {}
    for name, variable in original.variables.items():
        factor = factors.get(variable.dims[0], 1) if variable.ndim == 1 else 1
        if factor == 1 or variable.size < 2 or not isinstance(variable.dtype, np.dtype):
            continue
        if (origin := times.calendar_origin(variable)) is not None:
            variable = times.since(origin, variable)
        dtype = variable.dtype
        if dtype.kind in "iufmM" and (step := _even_step(values := variable.values)) is not None:
            halves = (2 * np.arange(pooled[name].size) + 1) * factor - 1
            middles = values[0] + (halves * step // 2 if dtype.kind in "mM" else halves * step / 2)
            middles = middles.astype(dtype if dtype.kind in "fmM" else np.float64)
            even = xr.Variable(variable.dims, middles, variable.attrs)
            changed[name] = even if origin is None else times.after(origin, even)
    return pooled.assign(changed)


def _even_step(values: Array) -> Any:
    """None unless they are evenly spaced: times exactly, and numbers to their rounding."""
    if values.dtype.kind in "mM":
        return values[1] - values[0] if (np.diff(values) == values[1] - values[0]).all() else None
    wide, epsilon = values.astype(np.float64), np.finfo(np.result_type(values, 1.0)).eps
    grid, step = np.linspace(wide[0], wide[-1], len(wide), retstep=True)
    tolerance = max(4 * float(epsilon) * abs(wide).max(), 1e-6 * abs(step))
    return step if (abs(wide - grid) <= tolerance).all() else None


def _pool(variable: Any, dim: Hashable, windows: Windows) -> Any:
    if (origin := times.calendar_origin(variable)) is not None:
        return times.after(origin, _pool(times.since(origin, variable), dim, windows))
    first, counts = _taps(windows)
    is_averaged = isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "iufmM"
    if not is_averaged or (counts == 1).all():
        return xr.Variable(variable.dims, variable.isel({dim: first}).data, variable.attrs)
    axis, data = variable.get_axis_num(dim), variable.data
    dtype = np.dtype(np.float64) if data.dtype.kind in "iu" else data.dtype.newbyteorder("=")
    if variable.chunks is None:
        means = _means(data, axis, windows, dtype)
    else:
        data = data.rechunk({axis: -1})
        chunks = (*data.chunks[:axis], (windows.total,), *data.chunks[axis + 1 :])
        meta = np.empty((0,) * data.ndim, dtype)
        means = data.map_blocks(_means, axis, windows, dtype, chunks=chunks, meta=meta)
    return xr.Variable(variable.dims, means, variable.attrs)


def _taps(windows: Windows) -> tuple[Array, Array]:
    """Each window's first cell inside the axis, and how many it has there."""
    origins = np.arange(windows.total) * windows.step + windows.offset
    starts = origins // windows.scale
    stops = np.minimum((origins + windows.extent) // windows.scale, windows.length)
    first = np.where(starts < 0, starts % windows.dilation, starts)
    counts = np.maximum(-((first - stops) // windows.dilation), 0)
    return np.minimum(first, windows.length - 1), counts


def _means(values: Array, axis: int, windows: Windows, dtype: np.dtype[Any]) -> Array:
    """NaN or NaT for a window that holds one, or no cell at all."""
    values, (first, counts) = np.moveaxis(values, axis, -1), _taps(windows)
    # In this order, the taps of a dilated window are neighbours too.
    order = np.argsort(np.arange(windows.length) % windows.dilation, kind="stable")
    starts = np.argsort(order)[first]
    bounds = np.stack([starts, starts + counts], axis=1).ravel()

    def sums(cells: Array) -> Array:
        # One more cell, since `reduceat` takes no bound at the very end.
        return np.add.reduceat(cells[..., np.append(order, 0)], bounds, axis=-1)[..., ::2]

    divisors = np.maximum(counts, 1)
    if dtype.kind == "f":
        means = np.where(counts, sums(values.astype(np.float64)) / divisors, np.nan)
    else:
        # A float64 cannot hold a date in nanoseconds, nor an int64 their sum.
        ticks = sums(values.astype(np.int64).astype(object)) // divisors
        is_known = (counts > 0) & (sums(np.isnat(values).astype(np.int64)) == 0)
        means = np.where(is_known, ticks.astype(np.int64).astype(dtype), np.array("NaT", dtype))
    return np.moveaxis(means.astype(dtype), -1, axis)
