"""Checks the arguments of `concat` and `split`, and infers their results."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

from lanewise._core import checks
from lanewise._core.dtypes import I8, U8, Quantization
from lanewise._core.layout import Layout
from lanewise._dispatch.operators import Call
from lanewise._dispatch.specs import shapes_of
from lanewise._ops.concat.operation import Pieces

_MOST_EMPTY_PIECES = 1 << 24


def concatenation(call: Call, axis: Any, quant: Any, out_quant: Any) -> Pieces:
    first = call.inputs[0]
    along = _axis(first, axis, "arrays[0]")
    for piece in dict.fromkeys(call.inputs):
        if piece.dtype == first.dtype and _fits(piece.shape, first.shape, along):
            continue
        name = f"arrays[{call.inputs.index(piece)}]"
        if piece.dtype == first.dtype:
            raise _misfit(name, piece.shape, "arrays[0]", first.shape, along)
        raise TypeError(
            f"{name} has dtype {piece.dtype}, but arrays[0] has {first.dtype}; convert one"
        )
    lengths = tuple(x.shape[along] for x in call.inputs)
    pieces = Pieces(call.name, call.inputs, along, lengths, _quantizations(call, quant, out_quant))
    checks.allocatable(pieces.outputs[0])
    return pieces


def division(call: Call, sizes: Any, parts: Any, like: Any, axis: Any) -> Pieces:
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


def _quantizations(call: Call, quant: Any, out_quant: Any) -> tuple[Quantization, ...]:
    dtype, count = call.inputs[0].dtype, len(call.inputs)
    if quant is None:
        if out_quant is not None:
            raise ValueError(f"out_quant={out_quant!r} needs quant, a pair for each of the arrays")
        return ()
    if dtype not in (I8, U8):
        raise TypeError(f"quant needs the arrays to be int8 or uint8, not {dtype}")
    if not checks.is_sequence(quant) or not checks.has_length(quant, count):
        raise (ValueError if checks.is_sequence(quant) else TypeError)(
            f"quant={reprlib.repr(quant)} must be a list of {count} pairs (scale, zero_point), "
            "one for each of the arrays"
        )
    pairs = [checks.scale_and_zero(pair, f"quant[{n}]", dtype) for n, pair in enumerate(quant)]
    wanted = pairs[0] if out_quant is None else checks.scale_and_zero(out_quant, "out_quant", dtype)
    return tuple(Quantization(*pair, *wanted) for pair in pairs)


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
    same_before = len(shape) == len(other) and shape[:axis] == other[:axis]
    return same_before and shape[axis + 1 :] == other[axis + 1 :]


def _misfit(
    name: str, shape: Sequence[int], other: str, wanted: Sequence[int], axis: int
) -> ValueError:
    return ValueError(
        f"{name} has shape {shape}, but {other} has {wanted}; "
        f"they may differ only along axis {axis}"
    )
