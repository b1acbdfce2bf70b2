"""Checks the arguments of the pooling functions, and infers their results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from lanewise._core.dtypes import BOOL, F32, F64, I32, I64, NUMBERS, U32, DType, integer
from lanewise._core.geometry import Windows
from lanewise._core.planes import Planes
from lanewise._core.pooling import Pooling
from lanewise._core.reduction import Statistic
from lanewise._ops import checks
from lanewise._ops.windows import adaptive_windows, most_cells, sliding_windows
from lanewise._plan.calls import Call

_KINDS: dict[str, Literal["max", "min", "sum", "avg", "lp"]] = {
    "max": "max", "min": "min", "sum": "sum", "avg": "avg", "lp": "lp",
}  # fmt: skip
_MOST_CELLS_OF_INTEGERS = 1 << 31  # Of 64-bit ones, whose low limbs must sum within 63 bits.


def sliding(
    call: Call,
    size: Any,
    stride: Any,
    axes: Any,
    layout: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    **options: Any,
) -> Pooling:
    (x,), statistic = call.inputs, _statistic(call, **options)
    pooled = checks.pooled_axes(x.shape, axes, layout, size)
    counted = statistic.divisor if isinstance(statistic.divisor, str) else "valid"
    windows = sliding_windows(x.shape, pooled, size, stride, padding, dilation, ceil_mode, counted)
    return _pooling(call, options, statistic, windows, pooled)


def adaptive(call: Call, output_size: Any, axes: Any, layout: Any, **options: Any) -> Pooling:
    (x,), statistic = call.inputs, _statistic(call, **options)._replace(is_adaptive=True)
    pooled = checks.pooled_axes(x.shape, axes, layout, output_size)
    return _pooling(
        call, options, statistic, adaptive_windows(x.shape, pooled, output_size), pooled
    )


def whole(call: Call, axes: Any, layout: Any, keepdims: Any, **options: Any) -> Pooling:
    (x,), statistic = (
        call.inputs,
        _statistic(call, **options)._replace(is_adaptive=True, is_global=True),
    )
    pooled = checks.pooled_axes(x.shape, axes, layout)
    windows = adaptive_windows(x.shape, pooled, 1)
    return _pooling(call, options, statistic, windows, pooled, checks.flag(keepdims, "keepdims"))


def _pooling(
    call: Call,
    options: dict[str, Any],
    statistic: Statistic,
    windows: tuple[Windows, ...],
    axes: Sequence[int],
    keepdims: bool = True,
) -> Pooling:
    (x,) = call.inputs
    is_exact_mean = statistic.kind == "avg" and not x.dtype.is_float
    sums_limbs = not x.dtype.is_float and statistic.kind == "sum" and statistic.result.is_float
    cells = (
        math.prod(w.size for w in windows) if statistic.divisor != "valid" else most_cells(windows)
    )
    if (
        (is_exact_mean or sums_limbs)
        and cells >= _MOST_CELLS_OF_INTEGERS
        and cells << x.dtype.bits > 1 << 50
    ):
        raise ValueError(
            f"a window of {cells} {x.dtype} cells is too large to average exactly; "
            "use a size with fewer than 2**31, or convert x to float64"
        )
    pooling = Pooling(call.name, (x,), statistic, windows, tuple(sorted(axes)), keepdims)
    if "return_indices" in options:
        pooling = _with_indices(pooling, call.has_64_bits, **options)
    for output in pooling.outputs:
        checks.allocatable(output)
    return pooling


def _with_indices(
    pooling: Pooling,
    has_64_bits: bool,
    return_indices: Any,
    index_dtype: Any,
    index_space: Any,
    **_: Any,
) -> Pooling:
    (x,), dtype = pooling.inputs, checks.dtype_named(index_dtype, "index_dtype")
    if dtype not in (I64, I32, U32):
        raise TypeError(f"index_dtype={index_dtype!r} must be int64, int32 or uint32")
    planes = Planes(x.shape, pooling.axes, (0,) * len(x.shape))
    space = checks.index_space(index_space, "index_space", planes)
    if not checks.flag(return_indices, "return_indices"):
        return pooling
    dtype = I32 if dtype == I64 and not has_64_bits else dtype
    checks.holds_indices(dtype, f"index_dtype={index_dtype!r}", planes, space)
    if dtype == U32 and any(w.total and w.is_empty(w.total - 1) for w in pooling.windows):
        raise ValueError(
            f"index_dtype={index_dtype!r} cannot hold the -1 of the empty window that "
            'ceil_mode="keep" leaves; use int32 or int64'
        )
    statistic = pooling.statistic._replace(
        index_type=dtype, has_long_indices=planes.size("plane") >= 1 << 29
    )
    return replace(pooling, statistic=statistic, planes=planes, index_space=space)


def _statistic(
    call: Call,
    nan_policy: Any = "propagate",
    dtype: Any = None,
    rounding: Any = "half_even",
    divisor: Any = "valid",
    p: Any = 2,
    quant: Any = None,
    out_quant: Any = None,
    **_: Any,
) -> Statistic:
    (x,), kind = call.inputs, _KINDS[call.name.split("_")[-2]]
    checks.takes("x", x, (*NUMBERS, BOOL) if kind in ("max", "min") else NUMBERS, call.name)
    if quant is not None and dtype is not None:
        raise TypeError(
            f"dtype={dtype!r} cannot go with quant, whose result has the dtype of x; drop one"
        )
    return Statistic(
        kind,
        x.dtype,
        _result_type(kind, x.dtype, dtype, call.has_64_bits),
        checks.one_of(nan_policy, "nan_policy", ("propagate", "omit")) == "omit",
        check_divisor(divisor),
        checks.one_of(rounding, "rounding", ("half_even", "half_away", "trunc")),
        _norm_order(p),
        quantization=checks.quantization(x.dtype, quant, out_quant),
    )


def _result_type(kind: str, source: DType, wanted: Any, has_64_bits: bool) -> DType:
    if wanted is None:
        if source.is_float or kind not in ("sum", "lp"):
            return source
        if kind == "lp":
            return F64 if has_64_bits else F32
        return integer(64 if has_64_bits else 32, signed=source.is_signed)
    result = checks.dtype_named(wanted, "dtype")
    if result not in NUMBERS or (source.is_float and not result.is_float):
        allowed = [d.name for d in NUMBERS if d.is_float or not source.is_float]
        raise TypeError(
            f"dtype={wanted!r} cannot hold {source} results; use one of: {', '.join(allowed)}"
        )
    if result.bits == 64 and not has_64_bits:
        raise TypeError(f"dtype={wanted!r} needs JAX's 64-bit mode; set jax_enable_x64")
    return result


def check_divisor(divisor: Any) -> str | float:
    if isinstance(divisor, str):
        return checks.one_of(divisor, "divisor", ("valid", "padded", "size"))
    number = checks.real_number(divisor, "divisor")
    if number == 0 or not math.isfinite(number):
        raise ValueError(f"divisor={divisor!r} must be finite and not zero")
    return number


def _norm_order(p: Any) -> float:
    order = checks.real_number(p, "p")
    if not order > 0:
        raise ValueError(f"p={p!r} must be above zero")
    return order
