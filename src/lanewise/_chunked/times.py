"""Dates and durations in xarray objects, NumPy's and cftime's. They are pooled as integer ticks."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from lanewise._arrays.host import is_instance

_NOT_A_TIME = np.iinfo(np.int64).min
_STATISTICS = ("avg_pool", "max_pool", "min_pool", "median_pool", "mode_pool")


def calendar_origin(x: Any) -> Any:
    """The first value, if they are cftime's dates. Only a value tells, so lazy ones compute it."""
    if "cftime" not in sys.modules or x.dtype != object or not x.size:
        return None
    first = x[(0,) * x.ndim].values.item()
    return first if is_instance(first, "cftime", "datetime") else None


def since(origin: Any, dates: Any) -> Any:
    return _mapped(dates, lambda values: np.asarray(values - origin, "m8[us]"), "m8[us]")


def after(origin: Any, durations: Any) -> Any:
    def add(values: Any) -> Any:
        dates = np.asarray(np.where(np.isnat(values), 0, values).astype("m8[us]"), object) + origin
        return np.where(np.isnat(values), np.nan, dates)

    return _mapped(durations, add, object)


def can_pool(name: str, x: Any) -> bool:
    """Whether they are times, and the function gives a time."""
    kind = x.dtype.kind if isinstance(x.dtype, np.dtype) else ""
    if name.endswith(_STATISTICS):
        return kind in ("m", "M") or calendar_origin(x) is not None
    return kind == "m" and name == "sum_pool"


def for_ticks(keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords that pool the integer ticks, in which NaT is what a gap gives."""
    has_gaps = keywords["nan_policy"] == "omit" or keywords["min_count"] is not None
    return keywords | {"nodata": _NOT_A_TIME if has_gaps else None}


def pooled(x: Any, keywords: dict[str, Any], pool: Callable[[Any, dict[str, Any]], Any]) -> Any:
    """NaT is treated as NaN is. `pool` takes an object like `x`, and the keywords."""
    origin = calendar_origin(x)
    values = x if origin is None else since(origin, x)
    for key in ("dtype", "nodata"):
        if keywords.get(key) is not None:
            raise TypeError(f"x holds times, which keep their dtype, with NaT for gaps; drop {key}")
    ticks = _mapped(values, functools.partial(np.asarray, dtype=np.int64), np.int64)
    result = pool(ticks, for_ticks(keywords))
    result, *indices = result if isinstance(result, tuple) else (result,)
    if keywords["nan_policy"] != "omit":
        gaps = _mapped(ticks, lambda t: np.where(t == _NOT_A_TIME, np.nan, 0.0), np.float64)
        gaps = pool(gaps, keywords)
        is_known = (gaps[0] if indices else gaps).notnull()
        result = result.where(is_known, _NOT_A_TIME)
        indices = [index.where(is_known, gaps[1]) for index in indices]
    result = _mapped(result, functools.partial(np.asarray, dtype=values.dtype), values.dtype)
    result = result if origin is None else after(origin, result)
    return (result, *indices) if indices else result


def _mapped(x: Any, function: Callable[[Any], Any], dtype: Any) -> Any:
    """Keeps the labels, and keeps chunks lazy."""
    x = x.to_base_variable() if isinstance(x, xr.Variable) else x
    return xr.apply_ufunc(function, x, dask="parallelized", output_dtypes=[dtype], keep_attrs=True)
