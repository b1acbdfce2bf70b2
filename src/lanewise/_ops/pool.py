"""The public pooling functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._core.geometry import CeilMode
from lanewise._ops.aliases import Divisor, IndexSpace, Ints, NanPolicy, Padding, Quant, Rounding
from lanewise._ops.pool_checks import adaptive, sliding, whole
from lanewise._plan.calls import call, operator


@operator(sliding)
def max_pool(
    x: Any,
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    return_indices: bool = False,
    index_dtype: Any = "int64",
    index_space: IndexSpace = "plane",
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> Any:
    """Returns the largest cell of each window. Padding never wins.

    `axes=(0, 1)` or `layout="HWC"` says which axes are pooled; with neither, all are, if there
    are at most two or `size` has an entry for each. `size`, `stride` (by default `size`),
    `padding` and `dilation` are an int, or one for each pooled axis. `padding` also takes
    `(before, after)` pairs, "valid", "same", "same_lower" and "causal". `ceil_mode=True` adds a
    last, partial window unless it would start past the input; "keep" adds it even then.
    A NaN makes its windows NaN, unless `nan_policy="omit"`.

    With `return_indices`, the result is a pair. An index is the row-major offset, over the pooled
    axes, of the window's first largest cell, or of its last NaN. `quant=(scale, zero_point)` says
    that 8-bit integers are quantized; `out_quant` is the result's, by default the same.
    """
    arguments = (
        size, stride, axes, layout, padding, dilation, ceil_mode, nan_policy, return_indices,
        index_dtype, index_space, quant, out_quant,
    )  # fmt: skip
    return call("max_pool", x, out, arguments)


@operator(sliding)
def min_pool(
    x: Any,
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    return_indices: bool = False,
    index_dtype: Any = "int64",
    index_space: IndexSpace = "plane",
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> Any:
    """Returns the smallest cell of each window. The arguments are those of `max_pool`."""
    arguments = (
        size, stride, axes, layout, padding, dilation, ceil_mode, nan_policy, return_indices,
        index_dtype, index_space, quant, out_quant,
    )  # fmt: skip
    return call("min_pool", x, out, arguments)


@operator(sliding)
def avg_pool(
    x: Any,
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    divisor: Divisor = "valid",
    rounding: Rounding = "half_even",
    dtype: Any = None,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> Any:
    """Returns the mean of each window, whose geometry is as for `max_pool`.

    `divisor` is the cells inside the input ("valid"), those and the padding ("padded"), the whole
    window ("size"), or a number. Integers are summed exactly and rounded once, by `rounding`.
    `dtype` asks for another result type than that of `x`. With `quant`, counted padding is the
    zero point.
    """
    arguments = (
        size, stride, axes, layout, padding, dilation, ceil_mode, nan_policy, divisor, rounding,
        dtype, quant, out_quant,
    )  # fmt: skip
    return call("avg_pool", x, out, arguments)


@operator(sliding)
def sum_pool(
    x: Any,
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Returns the sum of each window, whose geometry is as for `max_pool`.

    Integer sums are 64 bits wide unless `dtype` says otherwise, and wrap.
    """
    arguments = (size, stride, axes, layout, padding, dilation, ceil_mode, nan_policy, dtype)
    return call("sum_pool", x, out, arguments)


@operator(sliding)
def lp_pool(
    x: Any,
    size: Ints,
    stride: Ints | None = None,
    *,
    p: float = 2,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    out: Any = None,
) -> Any:
    """Returns `sum(abs(x) ** p) ** (1 / p)` of each window, whose geometry is as for `max_pool`.

    `p` is above zero, and may be infinite. Integers give float64.
    """
    arguments = (size, stride, p, axes, layout, padding, dilation, ceil_mode)
    return call("lp_pool", x, out, arguments)


@operator(adaptive)
def adaptive_max_pool(
    x: Any,
    output_size: int | Sequence[int | None],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    nan_policy: NanPolicy = "propagate",
    return_indices: bool = False,
    index_dtype: Any = "int64",
    index_space: IndexSpace = "plane",
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> Any:
    """Returns the largest cell of each of `output_size` bins; None keeps an axis's length.

    Bin `i` of `m` over `n` cells runs from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.
    """
    arguments = (
        output_size, axes, layout, nan_policy, return_indices, index_dtype, index_space, quant,
        out_quant,
    )  # fmt: skip
    return call("adaptive_max_pool", x, out, arguments)


@operator(adaptive)
def adaptive_avg_pool(
    x: Any,
    output_size: int | Sequence[int | None],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    nan_policy: NanPolicy = "propagate",
    rounding: Rounding = "half_even",
    dtype: Any = None,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> Any:
    """Returns the mean of each bin of `adaptive_max_pool`. The options are those of `avg_pool`."""
    arguments = (output_size, axes, layout, nan_policy, rounding, dtype, quant, out_quant)
    return call("adaptive_avg_pool", x, out, arguments)


@operator(whole)
def global_max_pool(
    x: Any,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    keepdims: bool = True,
    nan_policy: NanPolicy = "propagate",
    return_indices: bool = False,
    index_dtype: Any = "int64",
    index_space: IndexSpace = "plane",
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> Any:
    """Returns the largest cell of each whole plane."""
    arguments = (
        axes, layout, keepdims, nan_policy, return_indices, index_dtype, index_space, quant,
        out_quant,
    )  # fmt: skip
    return call("global_max_pool", x, out, arguments)


@operator(whole)
def global_avg_pool(
    x: Any,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    keepdims: bool = True,
    nan_policy: NanPolicy = "propagate",
    rounding: Rounding = "half_even",
    dtype: Any = None,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> Any:
    """Returns the mean of each whole plane, to 2 ULP. The options are those of `avg_pool`."""
    arguments = (axes, layout, keepdims, nan_policy, rounding, dtype, quant, out_quant)
    return call("global_avg_pool", x, out, arguments)
