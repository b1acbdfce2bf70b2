"""Sizes the kernels for concat and split.

Usually the whole array is rows of bytes, of which each piece takes some columns. Narrow pieces
are `shuffled`; others are copied by `rows`; and any other layout is `strided`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._cpu.sizing import even_tile
from lanewise._runtime.launcher import c_function
from lanewise._runtime.recipe import Launch, Recipe

STRIDED_RUN = 1 << 14  # Elements of the innermost axis in one task.
_TILE_BYTES = 16 << 10
_LONG_TILE_BYTES = 512 << 10


class Problem(NamedTuple):
    is_split: bool
    whole: Layout
    pieces: Sequence[Layout | None]  # None is skipped, and gets no array.
    lengths: Sequence[int]
    axis: int
    target: Target


class Shuffle(NamedTuple):
    is_split: bool
    widths: tuple[int, ...]  # In bytes.
    slots: tuple[int | None, ...]  # Each piece's place among the kernel's arrays.
    whole_slot: int


class _Rows(NamedTuple):
    total: int
    pitch: int  # The whole array's.
    widths: list[int]
    pitches: list[int]


def shuffled(problem: Problem) -> Launch | None:
    if len(problem.lengths) > 16 or not (rows := _as_rows(problem)):
        return None
    whole_slot, slots = _slots(problem)
    kept = [number for number, width in enumerate(rows.widths) if width]
    widths = tuple(rows.widths[number] for number in kept)
    is_dense = all(rows.pitches[n] == rows.widths[n] or slots[n] is None for n in kept)
    if len(kept) < 2 or max(widths) > 16 or rows.pitch != sum(widths) or not is_dense:
        return None
    group = shuffle_group(widths, problem.target)
    if rows.total < max(group, 64) or group * rows.pitch > 32 * problem.target.lanes(8):
        return None
    tile = even_tile(rows.total, _TILE_BYTES // rows.pitch, group)
    spec = Shuffle(problem.is_split, widths, tuple(slots[number] for number in kept), whole_slot)
    return _launch(problem, "shuffled", spec, (rows.total, tile), pieces(rows.total, tile))


def shuffle_group(widths: Sequence[int], target: Target) -> int:
    """The fewest rows of which every piece is whole vectors."""
    return target.lanes(8) // math.gcd(16, *widths)


def by_rows(problem: Problem) -> Launch | None:
    if not (rows := _as_rows(problem)):
        return None
    whole_slot, slots = _slots(problem)
    edges = list(itertools.accumulate(rows.widths, initial=0))
    columns = even_tile(edges[-1], _LONG_TILE_BYTES, 64)
    tile = even_tile(
        rows.total, max(_TILE_BYTES // columns, 16 if columns < 16 * len(edges) else 1)
    )
    table = [
        (start, start + width, pitch, slot)
        for start, width, pitch, slot in zip(edges, rows.widths, rows.pitches, slots, strict=False)
        if width and slot is not None
    ]
    words = [
        c_function("memcpy"),
        whole_slot,
        rows.total,
        rows.pitch,
        edges[-1],
        tile,
        columns,
        len(table),
    ]
    words += itertools.chain.from_iterable(table)
    tasks = pieces(rows.total, tile) * pieces(edges[-1], columns)
    return _launch(problem, "rows", problem.is_split, words, tasks)


def strided(problem: Problem) -> Launch:
    whole, axis = problem.whole, problem.axis
    whole_slot, slots = _slots(problem)
    order = [a for a in whole.order if whole.shape[a] > 1] or [axis]
    starts, table, tasks = itertools.accumulate(problem.lengths, initial=0), [], 0
    for start, piece, slot in zip(starts, problem.pieces, slots, strict=False):
        if piece and piece.size and slot is not None:
            *outer, inner = (piece.shape[a] for a in order)
            first, tasks = tasks, tasks + math.prod(outer) * pieces(inner, STRIDED_RUN)
            axes = (word for a in order for word in (piece.shape[a], piece.strides[a]))
            table.append(
                (
                    first,
                    tasks,
                    start * whole.strides[axis],
                    slot,
                    piece.is_swapped != whole.is_swapped,
                    *axes,
                )
            )
    words = [
        whole_slot,
        len(table),
        *(whole.strides[a] for a in order),
        *itertools.chain.from_iterable(table),
    ]
    spec = (problem.is_split, whole.dtype, len(order))
    launch = _launch(problem, "strided", spec, words, tasks)
    # Small elements move one at a time, no faster than large ones.
    return launch._replace(work=max(launch.work, 8 * whole.size + 32 * tasks))


STRATEGIES: dict[str, Callable[[Problem], Launch | None]] = {
    "shuffled": shuffled,
    "rows": by_rows,
    "strided": strided,
}


def _launch(
    problem: Problem, generator: str, spec: object, words: Sequence[int], tasks: int
) -> Launch:
    recipe = Recipe(f"{__package__}.{generator}", spec, problem.target)
    return Launch(
        recipe, tuple(words), tasks, 0, 2 * problem.whole.size * problem.whole.dtype.itemsize
    )


def _slots(problem: Problem) -> tuple[int, list[int | None]]:
    """The arrays come as inputs, then outputs."""
    numbers = itertools.count(problem.is_split)
    slots = [next(numbers) if piece else None for piece in problem.pieces]
    return 0 if problem.is_split else len(slots), slots


def _as_rows(problem: Problem) -> _Rows | None:
    whole, order = problem.whole, problem.whole.order
    outer, inner = order[: order.index(problem.axis)], order[order.index(problem.axis) :]

    @functools.cache
    def pitch_of(layout: Layout | None) -> int | None:
        if layout is None or layout.size == 0:
            return 0
        is_run = _one_step(layout, inner, layout.dtype.itemsize) == layout.dtype.itemsize
        return _one_step(layout, outer, 0) if is_run and not layout.is_swapped else None

    pitch, *pitches = map(pitch_of, (whole, *problem.pieces))
    if pitch is None or None in pitches:
        return None
    slab = math.prod(whole.shape[axis] for axis in inner[1:]) * whole.dtype.itemsize
    total, widths = (
        math.prod(whole.shape[axis] for axis in outer),
        [n * slab for n in problem.lengths],
    )
    return _Rows(total, pitch, widths, [each or 0 for each in pitches])


def _one_step(layout: Layout, axes: Sequence[int], default: int) -> int | None:
    """The stride of these axes as one, if they can be walked as one."""
    moves = [(layout.shape[axis], layout.strides[axis]) for axis in axes if layout.shape[axis] > 1]
    if any(outer != length * inner for (_, outer), (length, inner) in itertools.pairwise(moves)):
        return None
    return moves[-1][1] if moves else default
