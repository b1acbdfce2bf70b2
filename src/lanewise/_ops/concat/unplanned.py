"""Joins many dense pieces without a plan, which would cost Python time for each piece.

NumPy checks the pieces, and builds the table of `copy_rows`, from the call's signature.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise._arrays import host
from lanewise._arrays.host import Array
from lanewise._core.layout import dense
from lanewise._core.target import Target
from lanewise._dispatch import registry
from lanewise._ops.concat.cpu.sizing import Problem, rows_launch
from lanewise._runtime import launcher, warming
from lanewise._runtime.host import current_target
from lanewise._runtime.program import Program, Step, in_order
from lanewise._runtime.recipe import Launch

_LEAST_PIECES = 17  # Fewer may be for `copy_shuffled`.
_recent: deque[int] = deque(maxlen=8)  # A call that comes again so soon is worth a plan.


def concat(pieces: Sequence[Array], signature: bytes, arguments: tuple[Any, ...]) -> Array | None:
    """None leaves the call to be checked and planned as usual."""
    (axis, *others), first, rank = arguments, pieces[0], pieces[0].ndim
    is_plain = type(axis) is int and -rank <= axis < rank and all(each is None for each in others)
    if len(pieces) < _LEAST_PIECES or not is_plain or hash(signature) in _recent:
        return None
    _recent.append(hash(signature))
    layout, axis, order = host.layout_of(first, "arrays[0]"), axis % rank, tuple(range(rank))
    has_own_kernel = registry.rows("concat")[0].name != "copy_shuffled"
    if has_own_kernel or layout.is_swapped or layout.order != order:
        return None
    if (lengths := _lengths(signature, first, axis)) is None:
        return None
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    whole = dense((*before, int(lengths.sum()), *after), layout.dtype, order)
    if not whole.size:
        return None
    result, rows = host.allocate(whole), math.prod(before)
    widths = lengths * (math.prod(after) * first.itemsize)
    table = np.empty((len(pieces), 4), np.int64)  # As in `RowParameters`.
    table[:, 1], table[:, 2], table[:, 3] = widths.cumsum(), widths, np.arange(len(pieces))
    table[:, 0] = table[:, 1] - widths
    entries, width = (table if widths.all() else table[widths > 0]).tobytes(), whole.nbytes // rows
    slots = in_order(len(pieces) + 1)

    def launch(target: Target) -> Launch:
        problem = Problem(False, whole, (), lengths, axis, target)  # type: ignore[arg-type]
        return rows_launch(problem, len(pieces), rows, width, width, entries)

    if warming.targets():  # The planned call is warmed as well, since a repeat would take it.
        warming.warm(lambda target: Program((Step(launch(target), slots),)))
        return None
    launcher.load_launch(launch(current_target()), slots, False)(*pieces, result)
    return result


def _lengths(signature: bytes, first: Array, axis: int) -> Array | None:
    """The pieces' lengths, if all are dense in C order and otherwise like the first."""
    words, size = np.frombuffer(signature, np.int64), 3 + 2 * first.ndim
    if words.size % size:
        return None
    repeats, ranks, dtypes, *axes = words.reshape(-1, size).T
    lengths: Array = axes[2 * axis]
    differs = (ranks != first.ndim) | (dtypes != dtypes[0])
    dense_stride: Any = first.itemsize
    for number in reversed(range(first.ndim)):
        along, strides = axes[2 * number : 2 * number + 2]
        if number != axis:
            differs |= along != first.shape[number]
        differs |= (strides != dense_stride) & (along > 1) & (lengths > 0)
        dense_stride = dense_stride * along
    return None if differs.any() else lengths.repeat(repeats)
