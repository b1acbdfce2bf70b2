"""Pools a tile one axis at a time, with the windows unrolled. Lanes never meet."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from lanewise._core.dtypes import integer
from lanewise._cpu.pooling.generators.cells import Cells, Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.merges import sliding_merges
from lanewise._cpu.pooling.generators.table import WindowTable
from lanewise._cpu.pooling.separable import ShortWindows
from lanewise._ir import Value, Variable, convert, maximum, minimum
from lanewise._math.reducers import State


class Tile(NamedTuple):
    """Cells along each axis from the tile's corner, each of some contiguous elements."""

    corner: Source | Cells
    steps: Sequence[Value]
    is_scratch: bool  # If so it holds states; else it is the kernel's input or its result.


def dense(cells: Cells, shape: Sequence[Value], pitch: Value) -> Tile:
    steps = [functools.reduce(operator.mul, shape[a + 1 :], pitch) for a in range(len(shape))]
    return Tile(cells, steps, is_scratch=True)


class Passes:
    def __init__(
        self, frame: Frame, tables: Sequence[WindowTable], short: ShortWindows, width: Value
    ) -> None:
        self.frame, self.tables, self.short, self.width = frame, tables, short, width
        self.shape = [table.stop - table.start for table in tables]

    def run(
        self, source: Tile, buffers: Sequence[Cells], pitch: Value, result: Tile | None = None
    ) -> Tile:
        """Innermost axis first, through `buffers` in turn, and last into `result` if given."""
        for turn, axis in enumerate(reversed(range(len(self.tables)))):
            self.shape[axis] = self.tables[axis].outputs
            target = result if result and axis == 0 else dense(buffers[turn % 2], self.shape, pitch)
            self._pass(axis, source, target)
            source = target
        return source

    def _pass(self, axis: int, source: Tile, target: Tile) -> None:
        b, outputs = self.frame.b, self.tables[axis].outputs
        *large, block = self.short.blocks[axis]
        done = Variable(b.constant(0))
        for size in large:
            with b.repeat_while(lambda: outputs - done.value > block):
                self._block(axis, source, target, done.value, size)
                done.value += size
        with b.loop(done.value, outputs, block) as first:
            self._block(axis, source, target, first, block)

    def _block(self, axis: int, source: Tile, target: Tile, first: Value, block: int) -> None:
        """The borders are dealt with once, for all the columns of a block."""
        frame, b, table, lanes = self.frame, self.frame.b, self.tables[axis], self.frame.lanes
        reducer, (size, stride) = frame.reducer, self.short.windows[axis]
        first = maximum(minimum(first, table.outputs - block), 0)
        start, cells = table.axis.start(table.first + first), (block - 1) * stride + size
        flags = integer(reducer.parts[0].bits, signed=True)
        step, masks = source.steps[axis], Source(b.stack(cells * lanes * flags.itemsize), flags)
        corner, last = (start - table.start) * step, (table.stop - 1 - table.start) * step
        # The first window is not empty: it neither starts after the input nor ends before it.
        offsets = [*itertools.accumulate([corner] + [step] * (cells - 1))]
        offsets[: size - 1] = [maximum(offset, 0) for offset in offsets[: size - 1]]
        offsets[1:] = [minimum(offset, last) for offset in offsets[1:]]
        with b.loop(0, cells if self.short.masks_padding else 0) as number:
            inside = convert(~table.axis.outside(start + number), flags).splat(lanes)
            masks.at(number * lanes).pointer.store(inside)
        outputs = [first, *(minimum(first + row, table.outputs - 1) for row in range(1, block))]
        # Lines are read a stretch at a time, which is too little for the hardware to see coming.
        next_line = source.steps[axis - 1] if axis else None

        with (
            self._columns(axis, source, target) as (reader, writer, counted),
            reducer.inspection() as inspect,
        ):

            def state_at(number: int) -> State:
                place = reader.at(offsets[number])
                if isinstance(place, Cells):
                    state = place.load(lanes)
                else:
                    vector = place.load(lanes)
                    is_central = 0 <= number - max(size - stride, 0) // 2 < block * stride
                    if is_central and next_line is not None:
                        place.at(next_line).pointer.prefetch()
                    state = reducer.lift(
                        inspect(vector) if is_central or not self.short.centres_cover else vector
                    )
                if not self.short.masks_padding:
                    return state
                # The identity of every reducer that needs masks is all zero bits.
                mask = masks.at(number * lanes).load(lanes)
                return tuple((part.view(flags) & mask).view(part.dtype) for part in state)

            merged = sliding_merges(reducer, state_at, size)
            states = [merged(row * stride) for row in range(block)]
            # Backwards: on an axis shorter than a block, outputs fall on the last real one.
            for output, state in reversed(list(zip(outputs, states, strict=True))):
                if not target.is_scratch:
                    state = reducer.finish(state, frame.count(counted, table[output].counted))
                writer.at(output * target.steps[axis]).store(state)

    @contextmanager
    def _columns(
        self, axis: int, source: Tile, target: Tile
    ) -> Iterator[tuple[Source | Cells, Cells, Value]]:
        b, lanes = self.frame.b, self.frame.lanes
        reader, writer, counted = source.corner, target.corner, b.constant(1)
        assert isinstance(writer, Cells)
        with ExitStack() as loops:
            for other, length in enumerate(self.shape):
                if other != axis:
                    index = loops.enter_context(b.loop(0, length))
                    reader, writer = (
                        reader.at(index * source.steps[other]),
                        writer.at(index * target.steps[other]),
                    )
                    counted *= 1 if target.is_scratch else self.tables[other][index].counted
            slot = loops.enter_context(b.loop(0, self.width, lanes))
            # A ragged last vector steps back in the arrays, but has a slot of its own in scratch.
            element = minimum(slot, self.width - lanes)
            reader = reader.at(slot if source.is_scratch else element)
            writer = writer.at(slot if target.is_scratch else element)
            yield reader.opaque(), writer.opaque(), counted
