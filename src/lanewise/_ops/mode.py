"""`mode_pool`."""

from __future__ import annotations

from typing import Any

from lanewise._core.dtypes import BOOL, NUMBERS
from lanewise._core.geometry import CeilMode
from lanewise._core.pooling import Pooling
from lanewise._core.reduction import Statistic
from lanewise._ops import checks
from lanewise._ops.aliases import Ints, Padding
from lanewise._ops.windows import sliding_windows
from lanewise._plan.calls import Call, call, operator


def _describe(call: Call, size: Any, axes: Any, layout: Any, **geometry: Any) -> Pooling:
    (x,) = call.inputs
    checks.takes("x", x, (*NUMBERS, BOOL), call.name)
    pooled = checks.pooled_axes(x.shape, axes, layout, size)
    windows = sliding_windows(x.shape, pooled, size, **geometry)
    statistic = Statistic("mode", x.dtype, x.dtype)
    pooling = Pooling(call.name, (x,), statistic, windows, tuple(sorted(pooled)))
    checks.allocatable(pooling.outputs[0])
    return pooling


@operator(_describe)
def mode_pool(
    x: Any,
    size: Ints,
    stride: Ints | None = None,
    *,
    axes: Ints | None = None,
    layout: str | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: CeilMode = False,
    out: Any = None,
) -> Any:
    """Returns the commonest label of each window, whose geometry is as for `max_pool`.

    The smallest wins a tie, and padding is not counted. A NaN makes its windows NaN.
    """
    return call("mode_pool", x, out, (size, stride, axes, layout, padding, dilation, ceil_mode))
