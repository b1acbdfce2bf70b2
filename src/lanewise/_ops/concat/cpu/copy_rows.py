"""Generates `copy_rows`: copies each piece's columns, with a loop chosen once for their width."""

from __future__ import annotations

from collections.abc import Callable

from lanewise._codegen.cpu.tasks import Kernel, prefetch_stores, tiles
from lanewise._core.dtypes import U8, integer
from lanewise._ir import Pointer, Value, maximum, minimum
from lanewise._ops.concat.cpu.sizing import RowParameters
from lanewise._ops.concat.cpu.table import entries_within

_LIBRARY_FROM = 2048  # Call `memcpy` from this many bytes: it knows the CPU's string instructions.


@Kernel.generator
def generate(k: Kernel, is_split: bool) -> None:
    p: RowParameters = k.read(k.slots)
    whole = k.array(p.whole_slot)
    with k.tasks([tiles(p.rows, p.tile), tiles(p.width, p.columns)]) as (band, strip):
        top, left = band * p.tile, strip * p.columns
        bottom, right = minimum(top + p.tile, p.rows), left + p.columns
        with entries_within(p.table, p.count, 4, left, right) as (start, stop, own_pitch, slot):
            first = maximum(start, left)
            size, piece = minimum(stop, right) - first, k.array(slot) + (first - start)

            def each_row(move: Callable[[Pointer, Pointer], object]) -> None:
                with k.loop(top, bottom) as row:
                    ends = whole + first + row * p.pitch, piece + row * own_pitch
                    move(*(ends[::-1] if is_split else ends))

            long, short = k.branch(size > 2 * k.target.lanes(8))
            with long:
                by_library, by_vectors = k.branch(size >= _LIBRARY_FROM)
                with by_library:
                    each_row(lambda to, source: k.call(p.memcpy, to, source, size))
                with by_vectors:
                    each_row(lambda to, source: _copy_by_pairs(to, source, size))
            with short:
                _copy_short(each_row, size, k.target.lanes(8))


def _copy_by_pairs(to: Pointer, source: Pointer, size: Value) -> None:
    pair = 2 * to.builder.target.lanes(8)
    with to.builder.loop(0, size - pair, pair) as offset:
        prefetch_stores(to + offset, pair)
        (to + offset).store((source + offset).load(U8, pair))
    (to + (size - pair)).store((source + (size - pair)).load(U8, pair))


def _copy_short(
    each_row: Callable[[Callable[[Pointer, Pointer], object]], None], size: Value, unit: int
) -> None:
    """Copy short rows: by one move if the size is a power of two, else by two that overlap."""
    k = size.builder
    dtype, lanes = (U8, unit) if unit > 8 else (integer(8 * unit, signed=False), 1)

    def move(to: Pointer, source: Pointer) -> None:
        to.store(source.load(dtype, lanes))

    def move_both_ends(to: Pointer, source: Pointer) -> None:
        move(to, source)
        move(to + (size - unit), source + (size - unit))

    exact, other = k.branch(size.equals(unit))
    with exact:
        each_row(move)
    with other:
        longer, shorter = k.branch(size > unit)
        with longer:
            each_row(move_both_ends)
        with shorter:
            if unit > 1:
                _copy_short(each_row, size, unit // 2)
