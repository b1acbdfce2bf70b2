"""`concat` and `split`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._core.layout import Layout
from lanewise._core.pieces import Pieces
from lanewise._ops import checks
from lanewise._ops.specs import shapes_of
from lanewise._plan.calls import Call, call, call_several, operator

_MOST_EMPTY_PIECES = 1 << 24


def _concatenation(call: Call, axis: Any) -> Pieces:
    first = call.inputs[0]
    along = _axis(first, axis, "arrays[0]")
    for piece in dict.fromkeys(call.inputs):
        if piece.dtype != first.dtype:
            name = f"arrays[{call.inputs.index(piece)}]"
            raise TypeError(
                f"{name} has dtype {piece.dtype}, but arrays[0] has {first.dtype}; convert one"
            )
        if not _fits(piece.shape, first.shape, along):
            raise _misfit(
                f"arrays[{call.inputs.index(piece)}]", piece.shape, "arrays[0]", first.shape, along
            )
    pieces = Pieces(
        call.name, call.inputs, along, tuple(piece.shape[along] for piece in call.inputs)
    )
    checks.allocatable(pieces.outputs[0])
    return pieces


def _division(call: Call, sizes: Any, parts: Any, like: Any, axis: Any) -> Pieces:
    (x,) = call.inputs
    along = _axis(x, axis, "x")
    length = x.shape[along]
    if (sizes is None) + (parts is None) + (like is None) != 2:
        raise ValueError("pass exactly one of sizes, parts and like")
    if parts is not None:
        count = checks.whole_number(parts, "parts")
        if count < 1 or length % count:
            raise ValueError(
                f"parts={parts!r} must divide {length}, the length of axis {along}; or pass sizes"
            )
        if count > max(length, _MOST_EMPTY_PIECES):
            raise ValueError(
                f"parts={parts!r} is too many empty pieces; the most is {_MOST_EMPTY_PIECES}"
            )
        return Pieces(call.name, call.inputs, along, (length // count,) * count)
    if like is None:
        lengths, given = _sizes(sizes, length), "sizes"
    else:
        shapes, given = shapes_of(like), "the lengths of like"
        for number, shape in enumerate(shapes):
            if not _fits(shape, x.shape, along):
                raise _misfit(f"like[{number}]", shape, "x", x.shape, along)
        lengths = [shape[along] for shape in shapes]
    if sum(lengths) != length or not lengths:
        raise ValueError(
            f"{given} {checks.brief(lengths)} add up to {sum(lengths)}; "
            f"there must be one or more, adding up to {length}, the length of axis {along}"
        )
    return Pieces(call.name, call.inputs, along, tuple(lengths))


def _sizes(sizes: Any, length: int) -> list[int]:
    if not checks.is_sequence(sizes):
        raise TypeError(f"sizes={sizes!r} must be a list of lengths; for equal pieces, pass parts")
    if len(sizes[(most := length + _MOST_EMPTY_PIECES) :][:1]):
        raise ValueError(f"sizes has too many entries for a length of {length}; the most is {most}")
    lengths = [checks.whole_number(size, "sizes", sizes) for size in sizes]
    if min(lengths, default=0) < -1 or lengths.count(-1) > 1:
        raise ValueError(f"sizes={checks.brief(lengths)} must not be negative, but for one -1")
    if -1 in lengths:
        if (rest := length - sum(lengths) - 1) < 0:
            raise ValueError(
                f"sizes={checks.brief(lengths)} must add up to at most {length}, the axis's length"
            )
        lengths[lengths.index(-1)] = rest
    return lengths


def _axis(layout: Layout, axis: Any, name: str) -> int:
    if not layout.shape:
        raise ValueError(f"{name} has no axes; pass an array with at least one")
    return checks.axis_number(axis, len(layout.shape), "axis", axis)


def _fits(shape: Sequence[int], other: Sequence[int], axis: int) -> bool:
    return (
        len(shape) == len(other)
        and shape[:axis] == other[:axis]
        and shape[axis + 1 :] == other[axis + 1 :]
    )


def _misfit(
    name: str, shape: Sequence[int], other: str, wanted: Sequence[int], axis: int
) -> ValueError:
    return ValueError(
        f"{name} has shape {shape}, but {other} has {wanted}; "
        f"they may differ only along axis {axis}"
    )


@operator(_concatenation)
def concat(arrays: Sequence[Any], axis: int = 0, *, out: Any = None) -> Any:
    """Joins any number of arrays of one dtype along an axis, bit for bit."""
    return call_several("concat", checks.pieces(arrays), out, (axis,))


@operator(_division)
def split(
    x: Any,
    sizes: Sequence[int] | None = None,
    *,
    parts: int | None = None,
    like: Sequence[Any] | None = None,
    axis: int = 0,
    out: Sequence[Any] | None = None,
) -> Any:
    """Cuts `x` along an axis into a list of dense copies.

    Pass one of: `sizes`, of which one may be -1; `parts`, a number of equal pieces; or `like`,
    arrays or specs whose lengths the pieces take. A None in `out` skips that piece.
    """
    return call("split", x, out, (sizes, parts, like if like is None else shapes_of(like), axis))
