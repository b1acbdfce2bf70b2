"""The public pooling functions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVar, Unpack, overload

from lanewise._core.aliases import (
    Divisor,
    IndexSpace,
    Input,
    Ints,
    NanPolicy,
    Padding,
    PaddingMode,
    Quant,
    Rounding,
    T,
)
from lanewise._core.geometry import CeilMode
from lanewise._dispatch.calls import call
from lanewise._dispatch.operators import operator
from lanewise._ops.pool.checks import adaptive, sliding, whole

OutputSize: TypeAlias = int | Sequence[int | None]
_Flag = TypeVar("_Flag", bound=bool)
_Yes: TypeAlias = Literal[True]
_No: TypeAlias = Literal[False]


class _Extreme(TypedDict, Generic[_Flag], total=False):
    """The keywords of every pooling that can return indices, for its overloads."""

    axes: Ints | None
    layout: str | None
    nan_policy: NanPolicy
    nodata: float | None
    min_count: int | None
    return_indices: _Flag  # The first overload also takes a call that leaves it out.
    index_dtype: Any
    index_space: IndexSpace
    quant: Quant | None
    out_quant: Quant | None
    out: Any


class _Sliding(_Extreme[_Flag], total=False):
    padding: Padding
    padding_mode: PaddingMode
    dilation: Ints
    ceil_mode: CeilMode


class _Global(_Extreme[_Flag], total=False):
    keepdims: bool


@overload
def max_pool(
    x: Input[T], size: Ints, stride: Ints | None = None, **options: Unpack[_Sliding[_No]]
) -> T: ...
@overload
def max_pool(
    x: Input[T], size: Ints, stride: Ints | None = None, **options: Unpack[_Sliding[_Yes]]
) -> tuple[T, T]: ...
@overload
def max_pool(
    x: Input[T], size: Ints, stride: Ints | None = None, **options: Unpack[_Sliding[bool]]
) -> T | tuple[T, T]: ...
@operator(partial(sliding, "max"))
def max_pool(
    x: Input[T],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    padding_mode: PaddingMode = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    return_indices: bool = False,
    index_dtype: Any = "int64",
    index_space: IndexSpace = "plane",
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> T | tuple[T, T]:
    """Returns the largest cell of each window. Padding never wins.

    With `return_indices`, an index is the row-major offset, over the pooled axes, of the window's
    first largest cell, or of its last NaN.

    >>> lw.max_pool([1, 3, 2, 5, 4, 0], 2)
    array([3, 5, 4])
    >>> lw.max_pool([1, 3, 2, 5, 4, 0], 3, return_indices=True)
    (array([3, 5]), array([1, 3]))
    """
    arguments = (
        size, stride, axes, layout, padding, padding_mode, dilation, ceil_mode, nan_policy, nodata,
        min_count, return_indices, index_dtype, index_space, quant, out_quant,
    )  # fmt: skip
    return call("max_pool", x, out, arguments)


@overload
def min_pool(
    x: Input[T], size: Ints, stride: Ints | None = None, **options: Unpack[_Sliding[_No]]
) -> T: ...
@overload
def min_pool(
    x: Input[T], size: Ints, stride: Ints | None = None, **options: Unpack[_Sliding[_Yes]]
) -> tuple[T, T]: ...
@overload
def min_pool(
    x: Input[T], size: Ints, stride: Ints | None = None, **options: Unpack[_Sliding[bool]]
) -> T | tuple[T, T]: ...
@operator(partial(sliding, "min"))
def min_pool(
    x: Input[T],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    padding_mode: PaddingMode = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    return_indices: bool = False,
    index_dtype: Any = "int64",
    index_space: IndexSpace = "plane",
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> T | tuple[T, T]:
    """Returns the smallest cell of each window. Indices are as for `max_pool`.

    >>> lw.min_pool([1, 3, 2, 5, 4, 0], 2)
    array([1, 2, 0])
    """
    arguments = (
        size, stride, axes, layout, padding, padding_mode, dilation, ceil_mode, nan_policy, nodata,
        min_count, return_indices, index_dtype, index_space, quant, out_quant,
    )  # fmt: skip
    return call("min_pool", x, out, arguments)


@operator(partial(sliding, "avg"))
def avg_pool(
    x: Input[T],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    padding_mode: PaddingMode = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    divisor: Divisor = "valid",
    rounding: Rounding = "half_even",
    dtype: Any = None,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> T:
    """Returns the mean of each window.

    Integers are summed exactly and rounded once, and bool gives float64. With `quant`, counted
    padding is the zero point.

    >>> lw.avg_pool([1.0, 3.0, 2.0, 5.0], 2, stride=1)
    array([2. , 2.5, 3.5])
    """
    arguments = (
        size, stride, axes, layout, padding, padding_mode, dilation, ceil_mode, nan_policy, nodata,
        min_count, divisor, rounding, dtype, quant, out_quant,
    )  # fmt: skip
    return call("avg_pool", x, out, arguments)


@operator(partial(sliding, "sum"))
def sum_pool(
    x: Input[T],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    padding_mode: PaddingMode = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    dtype: Any = None,
    out: Any = None,
) -> T:
    """Returns the sum of each window.

    Sums of integers and bool are 64 bits wide unless `dtype` says otherwise, and wrap.

    >>> lw.sum_pool([1, 3, 2, 5], 2, stride=1, padding="causal")
    array([1, 4, 5, 7])
    """
    arguments = (
        size, stride, axes, layout, padding, padding_mode, dilation, ceil_mode, nan_policy, nodata,
        min_count, dtype,
    )  # fmt: skip
    return call("sum_pool", x, out, arguments)


@operator(partial(sliding, "lp"))
def lp_pool(
    x: Input[T],
    size: Ints,
    stride: Ints | None = None,
    *,
    p: float = 2,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    padding_mode: PaddingMode = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    out: Any = None,
) -> T:
    """Returns `sum(abs(x) ** p) ** (1 / p)` of each window.

    `p` is above zero, and may be infinite. Integers give float64.

    >>> lw.lp_pool([3.0, 4.0, 5.0, 12.0], 2)
    array([ 5., 13.])
    """
    arguments = (
        size, stride, p, axes, layout, padding, padding_mode, dilation, ceil_mode, nan_policy,
        nodata, min_count,
    )  # fmt: skip
    return call("lp_pool", x, out, arguments)


@overload
def adaptive_max_pool(
    x: Input[T], output_size: OutputSize, **options: Unpack[_Extreme[_No]]
) -> T: ...
@overload
def adaptive_max_pool(
    x: Input[T], output_size: OutputSize, **options: Unpack[_Extreme[_Yes]]
) -> tuple[T, T]: ...
@overload
def adaptive_max_pool(
    x: Input[T], output_size: OutputSize, **options: Unpack[_Extreme[bool]]
) -> T | tuple[T, T]: ...
@operator(partial(adaptive, "max"))
def adaptive_max_pool(
    x: Input[T],
    output_size: OutputSize,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    return_indices: bool = False,
    index_dtype: Any = "int64",
    index_space: IndexSpace = "plane",
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> T | tuple[T, T]:
    """Returns the largest cell of each of `output_size` bins; None keeps an axis's length.

    Bin `i` of `m` over `n` cells runs from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.

    >>> lw.adaptive_max_pool([1, 3, 2, 5, 4], 2)
    array([3, 5])
    """
    arguments = (
        output_size, axes, layout, nan_policy, nodata, min_count, return_indices, index_dtype,
        index_space, quant, out_quant,
    )  # fmt: skip
    return call("adaptive_max_pool", x, out, arguments)


@overload
def adaptive_min_pool(
    x: Input[T], output_size: OutputSize, **options: Unpack[_Extreme[_No]]
) -> T: ...
@overload
def adaptive_min_pool(
    x: Input[T], output_size: OutputSize, **options: Unpack[_Extreme[_Yes]]
) -> tuple[T, T]: ...
@overload
def adaptive_min_pool(
    x: Input[T], output_size: OutputSize, **options: Unpack[_Extreme[bool]]
) -> T | tuple[T, T]: ...
@operator(partial(adaptive, "min"))
def adaptive_min_pool(
    x: Input[T],
    output_size: OutputSize,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    return_indices: bool = False,
    index_dtype: Any = "int64",
    index_space: IndexSpace = "plane",
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> T | tuple[T, T]:
    """Returns the smallest cell of each bin of `adaptive_max_pool`.

    >>> lw.adaptive_min_pool([1, 3, 2, 5, 4], 2)
    array([1, 2])
    """
    arguments = (
        output_size, axes, layout, nan_policy, nodata, min_count, return_indices, index_dtype,
        index_space, quant, out_quant,
    )  # fmt: skip
    return call("adaptive_min_pool", x, out, arguments)


@operator(partial(adaptive, "avg"))
def adaptive_avg_pool(
    x: Input[T],
    output_size: OutputSize,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    rounding: Rounding = "half_even",
    dtype: Any = None,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> T:
    """Returns the mean of each bin of `adaptive_max_pool`.

    >>> lw.adaptive_avg_pool([1.0, 3.0, 2.0, 5.0, 2.0], 2)
    array([2., 3.])
    """
    arguments = (
        output_size, axes, layout, nan_policy, nodata, min_count, rounding, dtype, quant, out_quant,
    )  # fmt: skip
    return call("adaptive_avg_pool", x, out, arguments)


@overload
def global_max_pool(x: Input[T], **options: Unpack[_Global[_No]]) -> T: ...
@overload
def global_max_pool(x: Input[T], **options: Unpack[_Global[_Yes]]) -> tuple[T, T]: ...
@overload
def global_max_pool(x: Input[T], **options: Unpack[_Global[bool]]) -> T | tuple[T, T]: ...
@operator(partial(whole, "max"))
def global_max_pool(
    x: Input[T],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    keepdims: bool = True,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    return_indices: bool = False,
    index_dtype: Any = "int64",
    index_space: IndexSpace = "plane",
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> T | tuple[T, T]:
    """Returns the largest cell of each whole plane.

    >>> lw.global_max_pool([[1, 3], [5, 2]], axes=1, keepdims=False)
    array([3, 5])
    """
    arguments = (
        axes, layout, keepdims, nan_policy, nodata, min_count, return_indices, index_dtype,
        index_space, quant, out_quant,
    )  # fmt: skip
    return call("global_max_pool", x, out, arguments)


@overload
def global_min_pool(x: Input[T], **options: Unpack[_Global[_No]]) -> T: ...
@overload
def global_min_pool(x: Input[T], **options: Unpack[_Global[_Yes]]) -> tuple[T, T]: ...
@overload
def global_min_pool(x: Input[T], **options: Unpack[_Global[bool]]) -> T | tuple[T, T]: ...
@operator(partial(whole, "min"))
def global_min_pool(
    x: Input[T],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    keepdims: bool = True,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    return_indices: bool = False,
    index_dtype: Any = "int64",
    index_space: IndexSpace = "plane",
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> T | tuple[T, T]:
    """Returns the smallest cell of each whole plane.

    >>> lw.global_min_pool([[1, 3], [5, 2]], axes=1, keepdims=False)
    array([1, 2])
    """
    arguments = (
        axes, layout, keepdims, nan_policy, nodata, min_count, return_indices, index_dtype,
        index_space, quant, out_quant,
    )  # fmt: skip
    return call("global_min_pool", x, out, arguments)


@operator(partial(whole, "avg"))
def global_avg_pool(
    x: Input[T],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    keepdims: bool = True,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    rounding: Rounding = "half_even",
    dtype: Any = None,
    quant: Quant | None = None,
    out_quant: Quant | None = None,
    out: Any = None,
) -> T:
    """Returns the mean of each whole plane, to 2 ULP.

    >>> lw.global_avg_pool([[1.0, 3.0], [5.0, 2.0]], axes=1, keepdims=False)
    array([2. , 3.5])
    """
    arguments = (
        axes, layout, keepdims, nan_policy, nodata, min_count, rounding, dtype, quant, out_quant,
    )  # fmt: skip
    return call("global_avg_pool", x, out, arguments)


@operator(partial(sliding, "mode"))
def mode_pool(
    x: Input[T],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    padding_mode: PaddingMode = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    out: Any = None,
) -> T:
    """Returns the commonest label of each window.

    The smallest wins a tie, and padding is not counted.

    >>> lw.mode_pool([7, 2, 7, 4, 4, 9], 3)
    array([7, 4])
    """
    arguments = (
        size, stride, axes, layout, padding, padding_mode, dilation, ceil_mode, nan_policy, nodata,
        min_count,
    )  # fmt: skip
    return call("mode_pool", x, out, arguments)


@operator(partial(sliding, "var"))
def var_pool(
    x: Input[T],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    padding_mode: PaddingMode = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    ddof: int = 0,
    dtype: Any = None,
    out: Any = None,
) -> T:
    """Returns the variance of each window.

    It is never negative, and exactly 0 where the cells are equal. Integers give float64.

    >>> lw.var_pool([1.0, 3.0, 2.0, 2.0], 2)
    array([1., 0.])
    """
    arguments = (
        size, stride, axes, layout, padding, padding_mode, dilation, ceil_mode, nan_policy, nodata,
        min_count, ddof, dtype,
    )  # fmt: skip
    return call("var_pool", x, out, arguments)


@operator(partial(sliding, "std"))
def std_pool(
    x: Input[T],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    padding_mode: PaddingMode = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    ddof: int = 0,
    dtype: Any = None,
    out: Any = None,
) -> T:
    """Returns the standard deviation of each window, the root of `var_pool`.

    >>> lw.std_pool([1.0, 5.0, 2.0, 2.0], 2)
    array([2., 0.])
    """
    arguments = (
        size, stride, axes, layout, padding, padding_mode, dilation, ceil_mode, nan_policy, nodata,
        min_count, ddof, dtype,
    )  # fmt: skip
    return call("std_pool", x, out, arguments)


@operator(partial(sliding, "median"))
def median_pool(
    x: Input[T],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    padding_mode: PaddingMode = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    nan_policy: NanPolicy = "propagate",
    nodata: float | None = None,
    min_count: int | None = None,
    out: Any = None,
) -> T:
    """Returns the median of each window.

    An even count gives the mean of the middle two, which for integers rounds half to even.

    >>> lw.median_pool([7, 2, 90, 4, 4, 9], 3)
    array([7, 4])
    """
    arguments = (
        size, stride, axes, layout, padding, padding_mode, dilation, ceil_mode, nan_policy, nodata,
        min_count,
    )  # fmt: skip
    return call("median_pool", x, out, arguments)
