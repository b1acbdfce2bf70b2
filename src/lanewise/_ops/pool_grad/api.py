"""The public gradients of the averages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._core.aliases import Divisor, Input, Ints, Padding, PaddingMode, T
from lanewise._core.geometry import CeilMode
from lanewise._dispatch.calls import call
from lanewise._dispatch.operators import operator
from lanewise._ops.pool_grad import checks as describe


@operator(describe.sliding)
def avg_pool_grad(
    dy: Input[T],
    shape: Sequence[int],
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    padding_mode: PaddingMode = None,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    divisor: Divisor = "valid",
    out: Any = None,
) -> T:
    """Returns the gradient of `avg_pool`, for an input of `shape` and the same arguments.

    >>> lw.avg_pool_grad([2.0, 6.0], shape=(4,), size=2)
    array([1., 1., 3., 3.])
    """
    arguments = (
        shape, size, stride, axes, layout, padding, padding_mode, dilation, ceil_mode, divisor,
    )  # fmt: skip
    return call("avg_pool_grad", dy, out, arguments)


@operator(describe.adaptive)
def adaptive_avg_pool_grad(
    dy: Input[T],
    shape: Sequence[int],
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    out: Any = None,
) -> T:
    """Returns the gradient of `adaptive_avg_pool` or `global_avg_pool`, for an input of `shape`.

    >>> lw.adaptive_avg_pool_grad([6.0], shape=(3,))
    array([2., 2., 2.])
    """
    return call("adaptive_avg_pool_grad", dy, out, (shape, axes, layout))
