"""Copies each piece's columns of a tile of rows, with a loop chosen once for their width."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise._core.dtypes import I64, U8, integer
from lanewise._core.target import Target
from lanewise._cpu.pieces.table import entries_within
from lanewise._cpu.tasks import kernel_builder, prefetch_stores, tiles, walk
from lanewise._ir import Pointer, Value, maximum, minimum

_LIBRARY_FROM = 2048  # From here the C library's `memcpy` knows the CPU's string instructions best.


def generate(is_split: bool, target: Target) -> Any:
    b = kernel_builder(target)
    parameters, arrays, _ = b.pointers
    memcpy = parameters.load_pointer()
    whole_slot, rows, pitch, width, tile, columns, count = (
        (parameters + 8 * n).load(I64) for n in range(1, 8)
    )
    whole = (arrays + 8 * whole_slot).load_pointer()

    with walk(b.integers[0], b.integers[1], [tiles(rows, tile), tiles(width, columns)]) as (
        band,
        strip,
    ):
        top, left = band * tile, strip * columns
        bottom, right = minimum(top + tile, rows), left + columns
        with entries_within(parameters + 64, count, 4, left, right) as (
            start,
            stop,
            own_pitch,
            slot,
        ):
            first = maximum(start, left)
            size, piece = (
                minimum(stop, right) - first,
                (arrays + 8 * slot).load_pointer() + (first - start),
            )

            def each_row(move: Callable[[Pointer, Pointer], object]) -> None:
                with b.loop(top, bottom) as row:
                    ends = whole + first + row * pitch, piece + row * own_pitch
                    move(*(ends[::-1] if is_split else ends))

            long, short = b.branch(size > 2 * target.lanes(8))
            with long:
                by_library, by_vectors = b.branch(size >= _LIBRARY_FROM)
                with by_library:
                    each_row(lambda to, source: b.call(memcpy, to, source, size))
                with by_vectors:
                    each_row(lambda to, source: _copy_by_pairs(to, source, size))
            with short:
                _copy_short(each_row, size, target.lanes(8))
    b.finish(0)
    return b.module


def _copy_by_pairs(to: Pointer, source: Pointer, size: Value) -> None:
    pair = 2 * to.builder.target.lanes(8)
    with to.builder.loop(0, size - pair, pair) as offset:
        prefetch_stores(to + offset, pair)
        (to + offset).store((source + offset).load(U8, pair))
    (to + (size - pair)).store((source + (size - pair)).load(U8, pair))


def _copy_short(
    each_row: Callable[[Callable[[Pointer, Pointer], object]], None], size: Value, unit: int
) -> None:
    """One move if the size is a power of two, else two that overlap."""
    b, (dtype, lanes) = (
        size.builder,
        (U8, unit) if unit > 8 else (integer(8 * unit, signed=False), 1),
    )

    def move(to: Pointer, source: Pointer) -> None:
        to.store(source.load(dtype, lanes))

    def move_both_ends(to: Pointer, source: Pointer) -> None:
        move(to, source)
        move(to + (size - unit), source + (size - unit))

    exact, other = b.branch(size.equals(unit))
    with exact:
        each_row(move)
    with other:
        longer, shorter = b.branch(size > unit)
        with longer:
            each_row(move_both_ends)
        with shorter:
            if unit > 1:
                _copy_short(each_row, size, unit // 2)
