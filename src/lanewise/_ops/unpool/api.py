"""The public functions that read a pooling's indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._core.aliases import IndexSpace, Input, Ints, Invalid, Padding, PaddingMode, T
from lanewise._dispatch.calls import call, call_several
from lanewise._dispatch.operators import operator
from lanewise._ops.unpool import checks as describe


@operator(describe.unpooling, arrays=2)
def max_unpool(
    y: Input[T],
    indices: Any,
    shape: Sequence[int],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    fill: float = 0,
    index_space: IndexSpace = "plane",
    invalid: Invalid = "raise",
    out: Any = None,
) -> T:
    """Puts each value of `y` where its index points, in an array of `fill`.

    `shape` is the whole shape of the array that was pooled. Of equal indices the last wins. One
    outside its plane is an IndexError, or is passed over with `invalid="skip"`.

    >>> lw.max_unpool([3, 5], [1, 2], shape=(4,))
    array([0, 3, 5, 0])
    """
    arguments = (shape, axes, layout, fill, index_space, invalid)
    return call_several("max_unpool", (y, indices), out, arguments)


def unpool_shape(
    shape: Sequence[int],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    padding_mode: PaddingMode = None,
) -> tuple[int, ...]:
    """Returns the smallest shape that pools to `shape`: `(m - 1) * stride + size - padding`.

    `axes` or `layout` names the pooled axes, as it did for the pooling. `padding_mode` is checked,
    but changes no shape.

    >>> lw.unpool_shape((8, 56, 56), 2, axes=(1, 2))
    (8, 112, 112)
    """
    return describe.smallest_shape(shape, size, stride, axes, layout, padding, padding_mode)


@operator(describe.gathering, arrays=2)
def max_unpool_grad(
    dy: Input[T],
    indices: Any,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    index_space: IndexSpace = "plane",
    invalid: Invalid = "raise",
    out: Any = None,
) -> T:
    """Returns the cell of `dy` that each index points to; 0 for one that is skipped.

    >>> lw.max_unpool_grad([0.1, 0.2, 0.3, 0.4], [1, 2])
    array([0.2, 0.3])
    """
    return call_several("max_unpool_grad", (dy, indices), out, (axes, layout, index_space, invalid))


@operator(describe.scattered_sum, arrays=2)
def max_pool_grad(
    dy: Input[T],
    indices: Any,
    shape: Sequence[int],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    index_space: IndexSpace = "plane",
    invalid: Invalid = "raise",
    out: Any = None,
) -> T:
    """As `max_unpool`, but values with equal indices are added, in a wider type.

    >>> lw.max_pool_grad([1.0, 2.0], [1, 1], shape=(3,))
    array([0., 3., 0.])
    """
    arguments = (shape, axes, layout, index_space, invalid)
    return call_several("max_pool_grad", (dy, indices), out, arguments)


@operator(describe.conversion)
def convert_indices(
    indices: Input[T],
    shape: Sequence[int],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    source: IndexSpace = "plane",
    target: IndexSpace = "plane",
    out: Any = None,
) -> T:
    """Renumbers indices from the space `source` to `target`. The -1 of an empty window stays.

    An index counts row-major within its "plane", its "sample" (one entry of axis 0) or the whole
    "tensor"; "tensor_colmajor" is as "tensor", with the pooled axes innermost and reversed.

    >>> lw.convert_indices([[1], [0]], (2, 3), axes=1, target="tensor").tolist()
    [[1], [3]]
    """
    return call("convert_indices", indices, out, (shape, axes, layout, source, target))
