"""Checks a caller's regions, and cuts an operation into regions."""

from __future__ import annotations

from typing import Any

from lanewise._core import checks
from lanewise._core.layout import Region
from lanewise._core.operation import Operation


def checked(region: Any, operation: Operation) -> Region:
    """Slices mean what they do in NumPy, and missing ones are whole axes."""
    shape, sides = operation.shape, (region,) if isinstance(region, slice) else region
    if not isinstance(sides, tuple | list) or not all(isinstance(side, slice) for side in sides):
        raise TypeError(f"region={region!r} must be a tuple of slices")
    if len(sides) > len(shape):
        raise ValueError(f"region={region!r} has more slices than shape {shape} has axes")
    result = []
    for axis, length in enumerate(shape):
        side = sides[axis] if axis < len(sides) else slice(None)
        try:
            start, stop, step = side.indices(length)
        except (TypeError, ValueError) as error:
            raise type(error)(f"region={region!r}: {error}") from None
        if step != 1:
            raise ValueError(f"region={region!r} must have steps of 1")
        if axis in operation.whole_axes and stop - start != length:
            reason = f"axis {axis}, all of which {operation.name} needs at once"
            if operation.memory_class and operation.name != "avg_pool_grad":
                reason = f"pooled axis {axis}, but an index may point anywhere in its plane"
            raise ValueError(f"region={region!r} splits {reason}; split only the other axes")
        result.append(slice(start, max(start, stop)))
    return tuple(result)


def partition(operation: Operation, n: Any) -> list[Region]:
    """`n` regions, or as many as there can be, cut along the outermost axes in memory."""
    count = checks.whole_number(n, "n")
    if count < 1:
        raise ValueError(f"n={n!r} must be 1 or more")
    shape = operation.shape
    axes = [a for a in operation.order if a not in operation.whole_axes and 0 not in shape]

    def cut(region: list[slice], axes: list[int], count: int) -> list[Region]:
        if count == 1 or not axes:
            return [tuple(region)]
        axis, *inner = axes
        pieces, regions = min(count, shape[axis]), []
        for piece in range(pieces):
            region[axis] = slice(*(shape[axis] * edge // pieces for edge in (piece, piece + 1)))
            share = count * (piece + 1) // pieces - count * piece // pieces
            regions += cut(list(region), inner, share)
        return regions

    return cut([slice(0, length) for length in shape], axes, count)
