"""Checks the arguments of the pooling functions, and infers their results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise._core import checks
from lanewise._core.dtypes import BOOL, F32, F64, I32, I64, NUMBERS, U32, DType, integer
from lanewise._core.geometry import Windows
from lanewise._core.planes import Planes
from lanewise._core.windows import adaptive_windows, extended_windows, most_cells
from lanewise._dispatch.operators import Call
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.pool.options import PoolOptions

_MOST_CELLS_OF_INTEGERS = 1 << 31  # Of 64-bit ones, whose low limbs must sum within 63 bits.


def sliding(kind: str, call: Call, size: Any, axes: Any, layout: Any, **keywords: Any) -> Pooling:
    (x,), options = call.inputs, _options(kind, call, **keywords)
    pooled = checks.pooled_axes(x.shape, axes, layout, size)
    counted = options.divisor if isinstance(options.divisor, str) else "valid"
    names = ("stride", "padding", "padding_mode", "dilation", "ceil_mode")
    geometry, padding_mode = {name: keywords[name] for name in names}, keywords["padding_mode"]
    windows, extensions = extended_windows(x.shape, pooled, size, counted=counted, **geometry)
    pooling = _pooling(call, keywords, options, windows, pooled)
    if pooling.planes and any(mode is not None for mode in checks.entries(padding_mode)):
        raise ValueError(
            f"padding_mode={padding_mode!r} cannot go with return_indices, since a cell of the "
            "padding has no index; drop one"
        )
    if not extensions:
        return pooling
    return replace(pooling, extensions=tuple(map(extensions.get, range(len(windows)))))


def adaptive(
    kind: str, call: Call, output_size: Any, axes: Any, layout: Any, **keywords: Any
) -> Pooling:
    (x,), options = call.inputs, _options(kind, call, **keywords)._replace(is_adaptive=True)
    pooled = checks.pooled_axes(x.shape, axes, layout, output_size)
    return _pooling(call, keywords, options, adaptive_windows(x.shape, pooled, output_size), pooled)


def whole(kind: str, call: Call, axes: Any, layout: Any, keepdims: Any, **keywords: Any) -> Pooling:
    (x,) = call.inputs
    options = _options(kind, call, **keywords)._replace(is_adaptive=True, is_global=True)
    pooled = checks.pooled_axes(x.shape, axes, layout)
    windows = adaptive_windows(x.shape, pooled, 1)
    return _pooling(call, keywords, options, windows, pooled, checks.flag(keepdims, "keepdims"))


def _pooling(
    call: Call,
    keywords: dict[str, Any],
    options: PoolOptions,
    windows: tuple[Windows, ...],
    axes: Sequence[int],
    keepdims: bool = True,
) -> Pooling:
    (x,) = call.inputs
    is_mean_or_float = options.kind == "avg" or (options.kind == "sum" and options.result.is_float)
    sums_exactly = is_mean_or_float and not x.dtype.is_float
    cells = (
        most_cells(windows) if options.divisor == "valid" else math.prod(w.size for w in windows)
    )
    is_too_large = cells >= _MOST_CELLS_OF_INTEGERS and cells << x.dtype.bits > 1 << 50
    if sums_exactly and is_too_large:
        raise ValueError(
            f"a window of {cells} {x.dtype} cells is too large to average exactly; "
            "use a size with fewer than 2**31, or convert x to float64"
        )
    # A variance has no global function of its own, so the sliding one's kernels run it.
    name = f"{options.kind}_pool" if options.kind in ("var", "std") else call.name
    pooling = Pooling(name, (x,), options, windows, tuple(sorted(axes)), keepdims)
    if "return_indices" in keywords:
        pooling = _with_indices(pooling, call.has_64_bits, keywords)
    for output in pooling.outputs:
        checks.allocatable(output)
    return pooling


def _with_indices(pooling: Pooling, has_64_bits: bool, keywords: dict[str, Any]) -> Pooling:
    index_dtype = keywords["index_dtype"]
    (x,), dtype = pooling.inputs, checks.dtype_named(index_dtype, "index_dtype")
    if dtype not in (I64, I32, U32):
        raise TypeError(f"index_dtype={index_dtype!r} must be int64, int32 or uint32")
    planes = Planes(x.shape, pooling.axes, (0,) * len(x.shape))
    space = checks.index_space(keywords["index_space"], "index_space", planes)
    if not checks.flag(keywords["return_indices"], "return_indices"):
        return pooling
    dtype = I32 if dtype == I64 and not has_64_bits else dtype
    checks.holds_indices(dtype, f"index_dtype={index_dtype!r}", planes, space)
    if dtype == U32 and any(w.total and w.is_empty(w.total - 1) for w in pooling.windows):
        raise ValueError(
            f"index_dtype={index_dtype!r} cannot hold the -1 of the empty window that "
            'ceil_mode="keep" leaves; use int32 or int64'
        )
    if dtype == U32 and pooling.options.min_count:
        raise ValueError(
            f"index_dtype={index_dtype!r} cannot hold the -1 of a window with too few cells; "
            "use int32 or int64"
        )
    options = pooling.options._replace(
        index_type=dtype, has_long_indices=planes.size("plane") >= 1 << 29
    )
    return replace(pooling, options=options, planes=planes, index_space=space)


def _options(
    kind: Any,
    call: Call,
    nan_policy: Any = "propagate",
    dtype: Any = None,
    rounding: Any = "half_even",
    divisor: Any = "valid",
    p: Any = 2,
    quant: Any = None,
    out_quant: Any = None,
    nodata: Any = None,
    min_count: Any = None,
    ddof: Any = 0,
    **_: Any,
) -> PoolOptions:
    (x,) = call.inputs
    checks.takes("x", x, NUMBERS if kind in ("lp", "median") else (*NUMBERS, BOOL), call.name)
    if quant is not None and dtype is not None:
        raise TypeError(
            f"dtype={dtype!r} cannot go with quant, whose result has the dtype of x; drop one"
        )
    options = PoolOptions(
        kind,
        x.dtype,
        _result_type(kind, x.dtype, dtype, call.has_64_bits),
        checks.one_of(nan_policy, "nan_policy", ("propagate", "omit")) == "omit",
        checks.divisor(divisor),
        checks.one_of(rounding, "rounding", ("half_even", "half_away", "trunc")),
        _norm_order(p),
        quantization=checks.quantization(x.dtype, quant, out_quant),
        ddof=_at_least(ddof, "ddof", 0),
    )
    return _with_gaps(options, nodata, min_count)


def _with_gaps(options: PoolOptions, nodata: Any, min_count: Any) -> PoolOptions:
    """Adds which cells are missing, and what a window gives if too few are left."""
    if nodata is None and min_count is None:
        return options
    source, result = options.source, options.result
    least = least_count(min_count)
    value = None if nodata is None else _nodata(nodata, source)
    if value is not None and math.isnan(value):
        return options._replace(omit_nan=True, min_count=least)
    gap = None if value is None else result.nearest(value)
    if gap is None and not result.is_float:
        if value is None:
            raise ValueError(
                f"min_count={min_count!r} needs a value for windows with too few cells, and "
                f"{result} has no NaN; pass nodata, or ask for a float result"
            )
        raise ValueError(
            f"nodata={nodata!r} marks windows with too few cells, but does not fit the result's "
            f"{result}; use a dtype that holds it"
        )
    return options._replace(nodata=value, min_count=least, gap=gap)


def _nodata(nodata: Any, dtype: DType) -> float:
    if isinstance(nodata, np.generic):
        nodata = nodata.item()
    number = nodata if isinstance(nodata, int) else checks.real_number(nodata, "nodata")
    if (value := dtype.nearest(number)) is None:
        whole = "" if dtype.is_float else f", a whole number from {dtype.lowest} to {dtype.highest}"
        raise ValueError(f"nodata={nodata!r} does not fit x; pass a value of its {dtype}{whole}")
    return value


def least_count(min_count: Any) -> int:
    """The fewest cells that give a window a result."""
    return 1 if min_count is None else _at_least(min_count, "min_count", 1)


def _at_least(value: Any, name: str, least: int) -> int:
    number = checks.whole_number(value, name)
    if not least <= number < 1 << 62:
        raise ValueError(f"{name}={value!r} must be at least {least}, and below 2**62")
    return number


def _result_type(kind: str, source: DType, wanted: Any, has_64_bits: bool) -> DType:
    needs_float = source.is_float or kind in ("lp", "var", "std")
    if wanted is None:
        if source.is_float:
            return source
        if needs_float or (kind == "avg" and source == BOOL):
            return F64 if has_64_bits else F32
        if kind == "sum":
            return integer(64 if has_64_bits else 32, signed=source.kind != "uint")
        return source
    result = checks.dtype_named(wanted, "dtype")
    if result not in NUMBERS or (needs_float and not result.is_float):
        allowed = [d.name for d in NUMBERS if d.is_float or not needs_float]
        held = source if source.is_float or not needs_float else "fractional"
        raise TypeError(
            f"dtype={wanted!r} cannot hold {held} results; use one of: {', '.join(allowed)}"
        )
    if result.bits == 64 and not has_64_bits:
        raise TypeError(f"dtype={wanted!r} needs JAX's 64-bit mode; set jax_enable_x64")
    return result


def _norm_order(p: Any) -> float:
    order = checks.real_number(p, "p")
    if not order > 0:
        raise ValueError(f"p={p!r} must be above zero")
    return order
