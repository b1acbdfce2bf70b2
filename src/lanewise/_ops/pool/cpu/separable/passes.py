"""Pools a tile one axis at a time with unrolled windows. Each lane is independent."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._codegen.trees import product
from lanewise._core.dtypes import integer
from lanewise._ir import Value, Variable, blend, convert, maximum, minimum
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.merges import sliding_merges
from lanewise._ops.pool.cpu.separable.sizing import ShortWindows
from lanewise._ops.pool.cpu.window_table import WindowTable
from lanewise._ops.pool.math.reducers import State


class Tile(NamedTuple):
    """A strided array of cells, each of which is some contiguous elements."""

    corner: Source | Cells
    steps: Sequence[Value]
    is_scratch: bool  # Scratch holds states. Otherwise it is the kernel's input or result.


def dense(cells: Cells, shape: Sequence[Value], pitch: Value) -> Tile:
    steps = [product([pitch, *shape[a + 1 :]]) for a in range(len(shape))]
    return Tile(cells, steps, is_scratch=True)


class Passes:
    def __init__(
        self, k: PoolKernel, tables: Sequence[WindowTable], short: ShortWindows, width: Value
    ) -> None:
        self.k, self.tables, self.short, self.width = k, tables, short, width
        self.shape = [table.stop - table.start for table in tables]

    def run(
        self, source: Tile, buffers: Sequence[Cells], pitch: Value, result: Tile | None = None
    ) -> Tile:
        """Pool each axis, innermost first, alternating `buffers`. The last pass writes `result`."""
        for turn, axis in enumerate(reversed(range(len(self.tables)))):
            self.shape[axis] = self.tables[axis].outputs
            target = result if result and axis == 0 else dense(buffers[turn % 2], self.shape, pitch)
            self._pass(axis, source, target)
            source = target
        return source

    def _pass(self, axis: int, source: Tile, target: Tile) -> None:
        k, outputs = self.k, self.tables[axis].outputs
        *large, block = self.short.blocks[axis]
        done = Variable(k.constant(0))
        for size in large:
            with k.repeat_while(lambda: outputs - done.value > block):
                self._block(axis, source, target, done.value, size)
                done.value += size
        with k.loop(done.value, outputs, block) as first:
            self._block(axis, source, target, first, block)

    def _block(self, axis: int, source: Tile, target: Tile, first: Value, block: int) -> None:
        """Compute `block` outputs along an axis. Edge offsets are found once for all columns."""
        k, table, lanes = self.k, self.tables[axis], self.k.lanes
        reducer, (size, stride) = k.reducer, self.short.windows[axis]
        first = maximum(minimum(first, table.outputs - block), 0)
        start, cells = table.axis.start(table.first + first), (block - 1) * stride + size
        flags = integer(reducer.parts[0].bits, signed=True)
        step, masks = source.steps[axis], Source(k.stack(cells * lanes * flags.itemsize), flags)
        corner, last = (start - table.start) * step, (table.stop - 1 - table.start) * step
        # Clamp the taps to the input. The first window is not empty, so it needs fewer clamps.
        offsets = [*itertools.accumulate([corner] + [step] * (cells - 1))]
        offsets[: size - 1] = [maximum(offset, 0) for offset in offsets[: size - 1]]
        offsets[1:] = [minimum(offset, last) for offset in offsets[1:]]
        with k.loop(0, cells if self.short.masks_padding else 0) as number:
            inside = convert(~table.axis.outside(start + number), flags).splat(lanes)
            masks.at(number * lanes).store(inside)
        outputs = [first, *(minimum(first + row, table.outputs - 1) for row in range(1, block))]
        # Prefetch the next line: the pieces read here are too short for the hardware to predict.
        next_line = source.steps[axis - 1] if axis else None

        with (
            self._columns(axis, source, target) as (reader, writer, counted),
            reducer.nan_check() as check,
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
                        check(vector) if is_central or not self.short.centres_cover else vector
                    )
                if not self.short.masks_padding:
                    return state
                mask = masks.at(number * lanes).load(lanes)
                return tuple(
                    blend(mask, *pair) for pair in zip(state, reducer.identity(), strict=True)
                )

            merged = sliding_merges(reducer, state_at, size)
            states = [merged(row * stride) for row in range(block)]
            # Store in reverse: on a short axis, the surplus outputs land on the last real one.
            for output, state in reversed(list(zip(outputs, states, strict=True))):
                if not target.is_scratch:
                    state = reducer.finish(state, k.count(counted, table[output].counted))
                writer.at(output * target.steps[axis]).store(state)

    @contextmanager
    def _columns(
        self, axis: int, source: Tile, target: Tile
    ) -> Iterator[tuple[Source | Cells, Cells, Value]]:
        k, lanes = self.k, self.k.lanes
        reader, writer, counted = source.corner, target.corner, k.constant(1)
        assert isinstance(writer, Cells)
        with ExitStack() as loops:
            for other, length in enumerate(self.shape):
                if other != axis:
                    index = loops.enter_context(k.loop(0, length))
                    reader = reader.at(index * source.steps[other])
                    writer = writer.at(index * target.steps[other])
                    counted *= 1 if target.is_scratch else self.tables[other][index].counted
            slot = loops.enter_context(k.loop(0, self.width, lanes))
            # A partial last vector overlaps its neighbour in the arrays, but not in scratch.
            element = minimum(slot, self.width - lanes)
            reader = reader.at(slot if source.is_scratch else element)
            writer = writer.at(slot if target.is_scratch else element)
            yield reader.opaque(), writer.opaque(), counted
