"""Moves a group of rows to and from a dense tile, in which each lane has a row."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise._codegen.cpu.tasks import Kernel
from lanewise._ir import Value, convert, join, minimum, pick, split, transpose_blocks
from lanewise._ir.interleaved import load_deinterleaved, store_interleaved
from lanewise._ops.softmax.cpu.groups import Rows
from lanewise._ops.softmax.cpu.sizing import ColumnsSpec


class Tile:
    def __init__(self, k: Kernel, spec: ColumnsSpec, length: Value) -> None:
        self.k, self.access, self.ways, self.length = k, spec.access, spec.length, length
        working = spec.stage.working
        self.lanes, self.block = k.target.lanes(working.bits), 128 // working.bits
        self.wide, size = spec.vectors * self.lanes, working.itemsize
        self.cells = Rows(
            k.take(length * self.wide * size), working, working, size, self.wide * size
        )
        self.zeros = k.constant(0, working, self.wide)

    def load(self, at: Value) -> Value:
        return self.cells.at(0, at).load(self.wide)

    def store(self, at: Value, value: Value) -> None:
        self.cells.at(0, at).store(value)

    def prefetch(self, rows: Rows, at: Value) -> None:
        """A call for each line fetches the whole group, if its rows or its lines are dense."""
        size = self.wide * rows.dtype.itemsize
        if self.access != "scattered":
            start = rows.at(0, at).start if self.access == "dense" else rows.start + at * size
            start.prefetch(size)

    def read(self, rows: Rows, count: Value) -> None:
        k, cells = self.k, self.cells
        with k.when(count < self.wide), k.loop(0, self.length) as at:
            self.store(at, self.zeros)  # Unused lanes must not hold slow values.
        if self.access == "dense":
            full, partial = k.branch(count >= self.wide, usually=True)
            with full, k.loop(0, self.length) as at:
                self.store(at, rows.at(0, at).load(self.wide))
            with partial, self._vectors(count) as (row, at):
                cells.at(row, at).store(rows.at(row, at).load_first(self.lanes, count - row))
            return
        if self.access == "interleaved":
            with k.loop(0, count & -self.lanes, self.lanes) as row:
                lines = load_deinterleaved(rows.at(row).start, rows.dtype, self.lanes, self.ways)
                for number, line in enumerate(lines):
                    cells.at(row, number).store(line)
        elif self.access == "transposed":
            with self._blocks(rows, count) as (blocks, lines_at):
                vectors = [
                    convert(join([x.start.load(x.dtype, self.block) for x in each]), rows.working)
                    for each in blocks
                ]
                for number, line in enumerate(transpose_blocks(vectors)):
                    lines_at.at(0, number).store(line)
        with self._leftovers(count) as (row, at):
            cells.at(row, at).store(rows.at(row, at).load(1))

    def write(self, rows: Rows, count: Value, line_at: Callable[[Value], Value]) -> None:
        """Writes lines that are computed on the way. The tile's own are lost."""
        k, cells = self.k, self.cells
        if self.access == "dense":
            is_full = count >= self.wide
            with k.loop(0, self.length) as at:
                line, places = line_at(at), k.branch(is_full, usually=True)
                with places[0]:
                    rows.at(0, at).store(line)
                with places[1]:
                    self.store(at, line)
            with k.when(~is_full), self._vectors(count) as (row, at):
                rows.at(row, at).store_first(cells.at(row, at).load(self.lanes), count - row)
            return
        with k.loop(0, self.length) as at:
            self.store(at, line_at(at))
        if self.access == "interleaved":
            with k.loop(0, count & -self.lanes, self.lanes) as row:
                lines = [cells.at(row, number).load(self.lanes) for number in range(self.ways)]
                _store_rows(rows.at(row), [convert(line, rows.dtype) for line in lines])
        elif self.access == "transposed":
            with self._blocks(rows, count) as (blocks, lines_at):
                lines = [lines_at.at(0, number).load(self.lanes) for number in range(self.block)]
                for each, vector in zip(blocks, transpose_blocks(lines), strict=True):
                    parts = split(convert(vector.fenced(), rows.dtype), self.block)
                    for place, part in zip(each, parts, strict=True):
                        place.start.store(part)
        with self._leftovers(count) as (row, at):
            rows.at(row, at).store(cells.at(row, at).load(1))

    @contextmanager
    def _vectors(self, count: Value) -> Iterator[tuple[Value, Value]]:
        with self.k.loop(0, self.length) as at, self.k.loop(0, count, self.lanes) as row:
            yield row, at

    @contextmanager
    def _blocks(self, rows: Rows, count: Value) -> Iterator[tuple[list[list[Rows]], Rows]]:
        """Loops over a vector of rows and 128 bits of each. A row's last block may overlap.

        It gives the blocks that make up each vector to be transposed, and their place in the tile.
        """
        k, block = self.k, self.block
        with k.loop(0, count & -self.lanes, self.lanes) as row, k.loop(0, self.length, block) as at:
            at = minimum(at, self.length - block)
            corners = [rows.at(row + first, at) for first in range(0, self.lanes, block)]
            corners = [corner._replace(start=corner.start.opaque()) for corner in corners]
            yield (
                [[corner.at(n) for corner in corners] for n in range(block)],
                self.cells.at(row, at),
            )

    @contextmanager
    def _leftovers(self, count: Value) -> Iterator[tuple[Value, Value]]:
        """Loops over the elements that no vector has moved."""
        first = 0 if self.access == "scattered" else count & -self.lanes
        with self.k.loop(first, count) as row, self.k.loop(0, self.length) as at:
            yield row, at


def _store_rows(rows: Rows, lines: list[Value]) -> None:
    """One permute of whole registers beats interleaving them 128 bits at a time."""
    lanes, ways = lines[0].lanes, len(lines)
    if not rows.start.builder.target.stores_whole_lines:
        store_interleaved(rows.start, lines)
        return
    for first in range(0, lanes * ways, lanes):
        order = [n % ways * lanes + n // ways for n in range(first, first + lanes)]
        (rows.start + first * rows.dtype.itemsize).store(pick(lines, order))
