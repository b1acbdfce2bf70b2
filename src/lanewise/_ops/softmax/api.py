"""The public softmaxes, and their gradients. Their `out` may be an input."""

from __future__ import annotations

from typing import Any

from lanewise._core.aliases import Input, T
from lanewise._dispatch.calls import call, call_several
from lanewise._dispatch.operators import operator
from lanewise._ops.softmax.checks import normalisation


@operator(normalisation)
def softmax(x: Input[T], axis: int = -1, *, out: Any = None) -> T:
    """Returns `exp(x)` over its sum along an axis. It never overflows, and -inf gives 0.

    >>> lw.softmax([5000.0, 5001.0, -np.inf]).round(3)
    array([0.269, 0.731, 0.   ])
    """
    return call("softmax", x, out, (axis,))


@operator(normalisation)
def log_softmax(x: Input[T], axis: int = -1, *, out: Any = None) -> T:
    """Returns the logarithm of `softmax`, accurately even where that would be 0 or 1.

    >>> lw.log_softmax([0.0, 1.0, -999.0]).round(1).tolist()
    [-1.3, -0.3, -1000.3]
    """
    return call("log_softmax", x, out, (axis,))


@operator(normalisation, arrays=2)
def softmax_grad(dy: Input[T], y: Any, axis: int = -1, *, out: Any = None) -> T:
    """Returns `y * (dy - sum(dy * y))`, where `y` is the result of `softmax`.

    >>> lw.softmax_grad([1.0, 0.0], [0.25, 0.75])
    array([ 0.1875, -0.1875])
    """
    return call_several("softmax_grad", (dy, y), out, (axis,))


@operator(normalisation, arrays=2)
def log_softmax_grad(dy: Input[T], y: Any, axis: int = -1, *, out: Any = None) -> T:
    """Returns `dy - exp(y) * sum(dy)`, where `y` is the result of `log_softmax`.

    >>> lw.log_softmax_grad([1.0, 0.0], np.log([0.25, 0.75])).round(3)
    array([ 0.75, -0.75])
    """
    return call_several("log_softmax_grad", (dy, y), out, (axis,))
