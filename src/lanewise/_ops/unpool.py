"""The public functions that undo a pooling: unpooling, gradients, and converting indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._core.geometry import CeilMode
from lanewise._ops import unpool_checks as describe
from lanewise._ops.aliases import Divisor, IndexSpace, Ints, Invalid, Padding
from lanewise._plan.calls import call, call_several, operator


@operator(describe.unpooling, arrays=2)
def max_unpool(
    y: Any,
    indices: Any,
    shape: Sequence[int],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    fill: float = 0,
    index_space: IndexSpace = "plane",
    invalid: Invalid = "raise",
    out: Any = None,
) -> Any:
    """Puts each value of `y` where its index points, in an array of `fill`.

    `shape` is the whole shape of the array that was pooled. Of equal indices the last wins. One
    outside its plane is an IndexError, or is passed over with `invalid="skip"`.
    """
    return call_several(
        "max_unpool", (y, indices), out, (shape, axes, layout, fill, index_space, invalid)
    )


def unpool_shape(
    shape: Sequence[int],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
) -> tuple[int, ...]:
    """Returns the smallest shape that pools to `shape`: `(m - 1) * stride + size - padding`."""
    return describe.smallest_shape(shape, size, stride, axes, layout, padding)


@operator(describe.gathering, arrays=2)
def max_unpool_grad(
    dy: Any,
    indices: Any,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    index_space: IndexSpace = "plane",
    invalid: Invalid = "raise",
    out: Any = None,
) -> Any:
    """Returns the cell of `dy` that each index points to; 0 for one that is skipped."""
    return call_several("max_unpool_grad", (dy, indices), out, (axes, layout, index_space, invalid))


@operator(describe.scattered_sum, arrays=2)
def max_pool_grad(
    dy: Any,
    indices: Any,
    shape: Sequence[int],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    index_space: IndexSpace = "plane",
    invalid: Invalid = "raise",
    out: Any = None,
) -> Any:
    """As `max_unpool`, but values with equal indices are added, in a wider type."""
    return call_several(
        "max_pool_grad", (dy, indices), out, (shape, axes, layout, index_space, invalid)
    )


@operator(describe.sliding_spread)
def avg_pool_grad(
    dy: Any,
    shape: Sequence[int],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    divisor: Divisor = "valid",
    out: Any = None,
) -> Any:
    """Returns the gradient of `avg_pool`, for an input of `shape` and the same arguments."""
    arguments = (shape, size, stride, axes, layout, padding, dilation, ceil_mode, divisor)
    return call("avg_pool_grad", dy, out, arguments)


@operator(describe.adaptive_spread)
def adaptive_avg_pool_grad(
    dy: Any,
    shape: Sequence[int],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    out: Any = None,
) -> Any:
    """Returns the gradient of `adaptive_avg_pool` or `global_avg_pool`, for an input of `shape`."""
    return call("adaptive_avg_pool_grad", dy, out, (shape, axes, layout))


@operator(describe.conversion)
def convert_indices(
    indices: Any,
    shape: Sequence[int],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    source: IndexSpace = "plane",
    target: IndexSpace = "plane",
    out: Any = None,
) -> Any:
    """Renumbers indices into an array of `shape`. The -1 of an empty window stays as it is.

    An index counts row-major within its "plane", its "sample" (one entry of axis 0) or the whole
    "tensor"; "tensor_colmajor" is as "tensor", with the pooled axes innermost and reversed.
    """
    return call("convert_indices", indices, out, (shape, axes, layout, source, target))
