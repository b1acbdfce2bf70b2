"""`prelu`, a `leaky_relu` whose slope is an array, and its gradient."""

from __future__ import annotations

from typing import Any

from lanewise._core.aliases import Input, T
from lanewise._dispatch.calls import call_many, call_several
from lanewise._dispatch.operators import operator
from lanewise._ops.prelu.checks import rectification


@operator(rectification, arrays=2)
def prelu(x: Input[T], slope: Any, *, out: Any = None) -> T:
    """Returns `slope * x` where `x < 0`, else `x`. `slope` must broadcast to the shape of `x`.

    >>> lw.prelu([[-2.0, -2.0], [3.0, -4.0]], [0.5, 0.25]).tolist()
    [[-1.0, -0.5], [3.0, -1.0]]
    """
    return call_several("prelu", (x, slope), out, ())


@operator(rectification, arrays=3)
def prelu_grad(dy: Input[T], x: Any, slope: Any, *, out: Any = None) -> tuple[T, T]:
    """Returns the gradients with respect to `x` and to `slope`, each in the shape of that array.

    >>> lw.prelu_grad(np.ones((2, 2)), [[-2.0, -2.0], [3.0, -4.0]], [0.5, 0.25])[1]
    array([-2., -6.])
    """
    return call_many("prelu_grad", (dy, x, slope), out, ())
