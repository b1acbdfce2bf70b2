"""`concat` and `split`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._core import checks
from lanewise._core.aliases import Input, T
from lanewise._dispatch.calls import call, call_several
from lanewise._dispatch.operators import operator
from lanewise._dispatch.specs import shapes_of
from lanewise._ops.concat import unplanned
from lanewise._ops.concat.checks import concatenation, division


@operator(concatenation)
def concat(
    arrays: Sequence[Input[T]],
    axis: int = 0,
    *,
    quant: Sequence[tuple[float, int]] | None = None,
    out_quant: tuple[float, int] | None = None,
    out: Any = None,
) -> T:
    """Joins any number of arrays of one dtype along an axis, bit for bit.

    `quant` has a pair for each piece, and they are all requantized to `out_quant`: by default, the
    first pair. A piece that already lies in its place in `out` is not copied.

    >>> lw.concat([[1, 2], [3]])
    array([1, 2, 3])
    """
    return call_several(
        "concat", checks.pieces(arrays), out, (axis, quant, out_quant), unplanned.concat
    )


@operator(division)
def split(
    x: Input[T],
    sizes: Sequence[int] | None = None,
    *,
    parts: int | None = None,
    like: Sequence[Any] | None = None,
    axis: int = 0,
    out: Sequence[Any] | None = None,
) -> list[T]:
    """Cuts `x` along an axis into a list of dense copies.

    Pass one of: `sizes`, of which one may be -1; `parts`, a number of equal pieces; or `like`,
    arrays or specs whose lengths the pieces take. A None in `out` skips that piece.

    >>> lw.split([1, 2, 3, 4, 5], [2, -1])
    [array([1, 2]), array([3, 4, 5])]
    """
    return call("split", x, out, (sizes, parts, like if like is None else shapes_of(like), axis))
