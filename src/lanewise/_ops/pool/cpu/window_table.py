"""The bounds of one tile's windows along an axis, worked out once and kept in scratch memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from lanewise._codegen.cpu.axes import PooledAxis
from lanewise._codegen.cpu.tasks import tiles
from lanewise._core.dtypes import I64
from lanewise._ir import Value, Variable, maximum, minimum
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.problem import TABLE_ENTRY_BYTES


class Bounds(NamedTuple):
    start: Value  # The first cell inside the input.
    pivot: Value  # Where a block of the scan ends, at a multiple of the window's size.
    stop: Value
    counted: Value


class WindowTable:
    def __init__(self, k: PoolKernel, axis: PooledAxis, tile: Value) -> None:
        self.k, self.axis, self.tile = k, axis, tile
        self._entries = k.take(tile * TABLE_ENTRY_BYTES)
        self._loaded = Variable(k.constant(-1))
        self._range = Variable(k.constant(0)), Variable(k.constant(0))

    @property
    def tiles(self) -> Value:
        return tiles(self.axis.total, self.tile)

    def load(self, index: Value, *, pivots: bool = False, bounds: bool = True) -> None:
        """Move to a tile of `outputs` windows from `first`, which read cells `start` to `stop`."""
        axis = self.axis
        self.first = index * self.tile
        self.outputs = minimum(self.tile, axis.total - self.first)
        with self.k.when(self._loaded.value.differs(index)):
            self._loaded.value = index
            self._range[0].value = maximum(self._edges(self.first)[0], 0)
            last_stop = self._edges(self.first + self.outputs - 1)[1]
            self._range[1].value = minimum(last_stop, axis.length)
            with self.k.loop(0, self.outputs if bounds else 0) as output:
                for field, value in enumerate(self._bounds(self.first + output, pivots)):
                    (self._entries + output * TABLE_ENTRY_BYTES + 8 * field).store(value)
        self.start, self.stop = (edge.value for edge in self._range)

    def __getitem__(self, output: Value) -> Bounds:
        entry = self._entries + output * TABLE_ENTRY_BYTES
        return Bounds(*((entry + 8 * field).load(I64) for field in range(len(Bounds._fields))))

    def _edges(self, window: Value) -> tuple[Value, Value]:
        axis = self.axis
        start, stop = Variable(axis.start(window)), Variable(axis.start(window) + axis.extent)
        with self.k.when(axis.scale > 1):
            start.value //= axis.scale
            stop.value //= axis.scale
        return start.value, stop.value

    def _bounds(self, window: Value, pivots: bool) -> Bounds:
        axis = self.axis
        start, stop = self._edges(window)
        first, counted = Variable(maximum(start, 0)), Variable(axis.counted(start, stop))
        with self.k.when(axis.dilation > 1, rarely=True):
            first.value = start + tiles(maximum(-start, 0), axis.dilation) * axis.dilation
            counted.value = axis.counted_taps(start, stop)
        # Anchor the scan's blocks to the array, so that a sum's order does not depend on the tile.
        pivot = stop // axis.extent * axis.extent if pivots else stop
        return Bounds(
            first.value, minimum(pivot, axis.length), minimum(stop, axis.length), counted.value
        )


class Output(NamedTuple):
    number: Value  # In the tile's row-major order.
    offset: Value  # From the start of the result's plane, in elements.
    counted: Value


@contextmanager
def each_output(k: PoolKernel, tables: Sequence[WindowTable]) -> Iterator[Output]:
    number, offset, counted = k.constant(0), k.constant(0), k.constant(1)
    with ExitStack() as loops:
        for table in tables:
            output = loops.enter_context(k.loop(0, table.outputs))
            number = number * table.outputs + output
            offset += (table.first + output) * table.axis.result_step
            counted *= table[output].counted
        yield Output(number, offset, counted)
