"""Sizes the kernels for concat and split.

Usually the whole array is rows of bytes, of which each piece takes some columns. Narrow pieces
are `shuffled`, and others are copied by `rows`. Any other layout is `strided`.
"""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cpu.sizing import cpu_launch, even_tile
from lanewise._core.counting import ceil_div
from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._ops.concat.cpu import view_sizing
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Program, Slot
from lanewise._runtime.recipe import Launch, Symbol

STRIDED_RUN = 1 << 14  # Elements of the innermost axis in one task.
_TILE_BYTES = 16 << 10
_LONG_TILE_BYTES = 512 << 10
_LEAST_VIEW_BYTES = 4 << 10


class Problem(NamedTuple):
    is_split: bool
    whole: Layout
    pieces: Sequence[Layout | None]  # None is skipped, and gets no array.
    lengths: Sequence[int]
    axis: int
    target: Target


class ShuffleSpec(NamedTuple):
    is_split: bool
    widths: tuple[int, ...]  # In bytes.
    slots: tuple[int | None, ...]  # Each piece's place among the kernel's arrays.
    whole_slot: int


class ShuffleParameters(NamedTuple):
    rows: Parameter
    tile: Parameter  # Rows in a task.


class RowParameters(NamedTuple):
    memcpy: Parameter
    whole_slot: Parameter
    rows: Parameter
    pitch: Parameter
    width: Parameter  # In bytes, as are the columns.
    tile: Parameter  # Rows in a task.
    columns: Parameter  # In a task.
    count: Parameter
    table: Parameter  # For each piece: its first column, its stop, its pitch and its slot.


class StridedParameters(NamedTuple):
    whole_slot: Parameter
    count: Parameter
    whole_steps: Parameter
    # For each piece: its first task, its stop, its offset in the whole array, its slot, whether
    # its bytes are swapped, and then each axis's length and stride.
    table: Parameter


class _Rows(NamedTuple):
    total: int
    pitch: int  # The whole array's.
    widths: list[int]
    pitches: list[int]


def shuffled(problem: Problem) -> Launch | None:
    if not (problem.is_split or all(problem.pieces)):  # It would write over a skipped piece.
        return None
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
    spec = ShuffleSpec(problem.is_split, widths, tuple(slots[n] for n in kept), whole_slot)
    parameters, tasks = ShuffleParameters(rows.total, tile), ceil_div(rows.total, tile)
    return _launch(problem, "shuffled", spec, parameters, tasks)


def shuffle_group(widths: Sequence[int], target: Target) -> int:
    """The fewest rows of which every piece is whole vectors."""
    return target.lanes(8) // math.gcd(16, *widths)


def by_rows(problem: Problem) -> Launch | None:
    if not (rows := _as_rows(problem)):
        return None
    whole_slot, slots = _slots(problem)
    edges = list(itertools.accumulate(rows.widths, initial=0))
    table = [
        (start, start + width, pitch, slot)
        for start, width, pitch, slot in zip(edges, rows.widths, rows.pitches, slots, strict=False)
        if width and slot is not None
    ]
    return rows_launch(problem, whole_slot, rows.total, rows.pitch, edges[-1], _packed(table))


def rows_launch(
    problem: Problem, whole_slot: int, rows: int, pitch: int, width: int, table: bytes
) -> Launch:
    columns = even_tile(width, _LONG_TILE_BYTES, 64)
    are_narrow = columns < 16 * (len(problem.lengths) + 1)
    tile = even_tile(rows, max(_TILE_BYTES // columns, 16 if are_narrow else 1))
    sizes = rows, pitch, width, tile, columns
    parameters = RowParameters(Symbol("memcpy"), whole_slot, *sizes, len(table) // 32, table)
    tasks = ceil_div(rows, tile) * ceil_div(width, columns)
    return _launch(problem, "rows", problem.is_split, parameters, tasks)


def strided(problem: Problem) -> Launch | Program | None:
    """Each piece gets a launch that suits its strides, unless they are many and small."""
    if _gains_by_staging(problem):
        return None
    are_few = len(problem.pieces) <= max(1, problem.whole.nbytes // _LEAST_VIEW_BYTES)
    return _one_by_one(problem) if are_few else _from_table(problem)


def _gains_by_staging(problem: Problem) -> bool:
    """Whether dense tiles would be `shuffled`, but these pieces would move a pixel at a time."""
    whole, count = problem.whole, len(problem.pieces)
    if not 2 <= count <= 16 or whole.nbytes < count * _LEAST_VIEW_BYTES or not all(problem.pieces):
        return False
    is_narrow = max(problem.lengths) * whole.dtype.itemsize <= 16
    return is_narrow and whole.order[-1] == problem.axis and whole.size > 64 * sum(problem.lengths)


def _one_by_one(problem: Problem) -> Program:
    whole, axis, count = problem.whole, problem.axis, len(problem.pieces)
    steps, starts = [], itertools.accumulate(problem.lengths, initial=0)
    for number, (start, piece) in enumerate(zip(starts, problem.pieces, strict=False)):
        if piece and piece.size:
            place = Slot(0 if problem.is_split else count, start * whole.strides[axis])
            part = (whole._replace(shape=piece.shape), place)
            own = (piece, Slot(number + problem.is_split))
            source, result = (part, own) if problem.is_split else (own, part)
            steps.append(view_sizing.configure(*source, *result, problem.target))
    return Program(tuple(steps))


def _from_table(problem: Problem) -> Launch:
    whole, axis = problem.whole, problem.axis
    whole_slot, slots = _slots(problem)
    order = [a for a in whole.order if whole.shape[a] > 1] or [axis]
    starts, table, tasks = itertools.accumulate(problem.lengths, initial=0), [], 0
    for start, piece, slot in zip(starts, problem.pieces, slots, strict=False):
        if piece and piece.size and slot is not None:
            *outer, inner = (piece.shape[a] for a in order)
            first, tasks = tasks, tasks + math.prod(outer) * ceil_div(inner, STRIDED_RUN)
            axes = (word for a in order for word in (piece.shape[a], piece.strides[a]))
            offset, swaps = start * whole.strides[axis], piece.is_swapped != whole.is_swapped
            table.append((first, tasks, offset, slot, swaps, *axes))
    steps = [whole.strides[a] for a in order]
    parameters = StridedParameters(whole_slot, len(table), steps, _packed(table))
    spec = (problem.is_split, whole.dtype)
    launch = _launch(problem, "strided", spec, parameters, tasks)
    # Small elements move one at a time, no faster than large ones.
    return launch._replace(work=max(launch.work, 8 * whole.size + 32 * tasks))


def _launch(
    problem: Problem, generator: str, spec: object, parameters: object, tasks: int
) -> Launch:
    module = f"{__package__}.copy_{generator}"
    work = 2 * problem.whole.nbytes
    return cpu_launch(module, spec, parameters, problem.target, tasks, work)


def _packed(table: Sequence[Sequence[int]]) -> bytes:
    return b"".join(struct.pack(f"{len(entry)}q", *entry) for entry in table)


def _slots(problem: Problem) -> tuple[int, list[int | None]]:
    """Number the whole array and each piece among the kernel's arrays: inputs, then outputs."""
    numbers = itertools.count(problem.is_split)
    slots = [next(numbers) if piece else None for piece in problem.pieces]
    return 0 if problem.is_split else next(numbers), slots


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
    total = math.prod(whole.shape[axis] for axis in outer)
    widths = [n * slab for n in problem.lengths]
    return _Rows(total, pitch, widths, [each or 0 for each in pitches])


def _one_step(layout: Layout, axes: Sequence[int], default: int) -> int | None:
    """The stride of these axes as one, if they can be walked as one."""
    moves = [(layout.shape[axis], layout.strides[axis]) for axis in axes if layout.shape[axis] > 1]
    if any(outer != length * inner for (_, outer), (length, inner) in itertools.pairwise(moves)):
        return None
    return moves[-1][1] if moves else default
