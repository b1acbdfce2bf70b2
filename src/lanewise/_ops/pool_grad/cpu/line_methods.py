"""Three ways to turn a line of sums, one for each window, into a line of cells.

All add a cell's windows in ascending order, starting from zero, and so give the same bits.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cpu.cells import Source
from lanewise._core.dtypes import integer
from lanewise._ir import Value, Variable, convert, copy_bytes, maximum, minimum, pick, select
from lanewise._ops.pool_grad.cpu.axis import GradAxis
from lanewise._ops.pool_grad.cpu.sizing import LinesSpec


class Line(NamedTuple):
    spec: LinesSpec
    axis: GradAxis
    channels: Value
    sums: Source
    table: Source  # Room for two words for each window and for each cell of a segment.
    most_windows: Value


class _Method(ABC):
    """A segment is cells `first` to `last`, touched by `windows` windows from `first_window`."""

    def __init__(self, line: Line) -> None:
        self.line, self.axis, self.lanes = line, line.axis, line.spec.lanes
        self.k = line.sums.pointer.builder

    def sums(self, first: Value, first_window: Value) -> Source:
        """Where the sum for `first_window` goes."""
        return self.line.sums

    @abstractmethod
    def prepare(self, first: Value, last: Value, first_window: Value, windows: Value) -> None:
        """Compute what all lines share, once for each segment."""

    @abstractmethod
    def write(
        self, result: Source, first: Value, last: Value, first_window: Value, windows: Value
    ) -> None: ...

    def _zero(self) -> Variable[Value]:
        return Variable(self.k.constant(0, self.line.spec.accumulator, self.lanes))

    def _store(self, result: Source, vectors: Sequence[Value], room: Value) -> None:
        """Stores consecutive vectors, but no more than `room` elements."""
        narrow = [convert(vector, result.dtype) for vector in vectors]
        whole, ragged = self.k.branch(room >= len(vectors) * self.lanes, usually=True)
        with whole:
            for number, vector in enumerate(narrow):
                result.at(number * self.lanes).store(vector)
        with ragged:
            size = len(vectors) * self.lanes * result.dtype.itemsize
            spill = Source(self.k.stack(size), result.dtype)
            for number, vector in enumerate(narrow):
                spill.at(number * self.lanes).store(vector)
            copy_bytes(result.pointer, spill.pointer, room * result.dtype.itemsize)


class _Channels(_Method):
    def prepare(self, first: Value, last: Value, first_window: Value, windows: Value) -> None:
        with self.k.loop(first, last) as cell:
            entry = self.line.table.at(2 * (cell - first))
            entry.store(self.axis.first_touching(cell))
            entry.at(1).store(self.axis.stop_touching(cell))

    def write(
        self, result: Source, first: Value, last: Value, first_window: Value, windows: Value
    ) -> None:
        k, lanes, channels = self.k, self.lanes, self.line.channels
        with k.loop(first, last) as cell:
            entry = self.line.table.at(2 * (cell - first))
            pixel = result.at(cell * self.axis.source_step)
            start, stop, done = entry.load(1), entry.at(1).load(1), Variable(k.constant(0))

            def add_up(channel: Value, vectors: int) -> None:
                totals = [self._zero() for _ in range(vectors)]
                with self.axis.windows_of(cell, start, stop) as window:
                    sums = self.line.sums.at((window - first_window) * channels + channel)
                    for number, total in enumerate(totals):
                        total.value += sums.at(number * lanes).load(lanes)
                for number, total in enumerate(totals):
                    pixel.at(channel + number * lanes).store(convert(total.value, result.dtype))

            with k.repeat_while(lambda: done.value + 4 * lanes <= channels):
                add_up(done.value, 4)
                done.value += 4 * lanes
            with k.loop(done.value, channels, lanes) as channel:
                add_up(minimum(channel, channels - lanes), 1)


class _Phases(_Method):
    """Small strides: sum each phase of the stride by whole vectors, then interleave them."""

    def sums(self, first: Value, first_window: Value) -> Source:
        return self.line.sums.at((first_window - self._window_before(first)) * self.line.channels)

    def prepare(self, first: Value, last: Value, first_window: Value, windows: Value) -> None:
        """Zero the sums, so that windows that do not exist add nothing."""
        with self.k.loop(0, self.line.most_windows * self.line.channels, self.lanes) as element:
            self.line.sums.at(element).store(self._zero().value)

    def write(
        self, result: Source, first: Value, last: Value, first_window: Value, windows: Value
    ) -> None:
        k, axis, lanes = self.k, self.axis, self.lanes
        channels, stride = self.line.spec.channels, self.line.spec.stride
        period = math.lcm(lanes, channels)
        # Zero what the last vector of sums wrote past the last window.
        self.sums(first, first_window).at(windows * channels).store(self._zero().value)
        origin = self._window_before(first)
        # For each phase of the first group: its cell, and the windows that would span it.
        phases = []
        for cell in (first + phase for phase in range(stride)):
            distance = cell - axis.start(origin)
            spanning = (distance - axis.extent + stride) // stride, distance // stride + 1
            phases.append((cell, origin + spanning[0], origin + spanning[1]))
        length = (last - first) * channels
        with k.loop(0, length, period * stride) as element:
            vectors = []
            for phase in phases:
                totals = [self._zero() for _ in range(0, period, lanes)]
                with axis.windows_of(*phase) as window:
                    sums = self.line.sums.at((window - origin) * channels + element // stride)
                    for number, total in enumerate(totals):
                        total.value += sums.at(number * lanes).load(lanes)
                vectors += [total.value for total in totals]
            zipped = [
                e // channels % stride * period + e // channels // stride * channels + e % channels
                for e in range(period * stride)
            ]
            outputs = [
                pick(vectors, zipped[at : at + lanes]) for at in range(0, len(zipped), lanes)
            ]
            self._store(result.at(first * channels + element), outputs, length - element)

    def _window_before(self, first: Value) -> Value:
        """The last window that ends before the segment. It may be negative, and so not exist."""
        axis, stride = self.axis, self.line.spec.stride
        room = first - axis.offset - axis.extent
        return select(room < 0, -((stride - 1 - room) // stride), room // stride)


class _Masks(_Method):
    """Wide or uneven windows: add each one that touches a vector, under a mask of its lanes."""

    @property
    def _group(self) -> int:
        return math.lcm(self.lanes, self.line.spec.channels) // self.line.spec.channels

    def prepare(self, first: Value, last: Value, first_window: Value, windows: Value) -> None:
        k, axis, table = self.k, self.axis, self.line.table
        with k.loop(0, windows) as window:
            for side, edge in enumerate(axis.edges(first_window + window)):
                table.at(2 * window + side).store(maximum(minimum(edge, last), first) - first)
        with k.loop(first, last, self._group) as cell:
            entry = table.at(2 * (self.line.most_windows + (cell - first) // self._group))
            entry.store(axis.first_touching(cell) - first_window)
            stop = axis.stop_touching(minimum(cell + self._group, last) - 1)
            entry.at(1).store(stop - first_window)

    def write(
        self, result: Source, first: Value, last: Value, first_window: Value, windows: Value
    ) -> None:
        k, lanes, channels, table = self.k, self.lanes, self.line.spec.channels, self.line.table
        cell_type = integer(self.line.spec.accumulator.bits, signed=True)
        elements = [range(at, at + lanes) for at in range(0, self._group * channels, lanes)]
        with k.loop(0, last - first, self._group) as cell:
            entry = table.at(2 * (self.line.most_windows + cell // self._group))
            totals = [self._zero() for _ in elements]
            with k.loop(entry.load(1), entry.at(1).load(1)) as window:
                start, stop = (
                    convert(table.at(2 * window + side).load(1) - cell, cell_type)
                    for side in (0, 1)
                )
                pixel = self.line.sums.at(window * channels).load(4)
                for total, vector in zip(totals, elements, strict=True):
                    cells = k.vector([e // channels for e in vector], cell_type)
                    is_covered = (cells >= start) & (cells < stop)
                    total.value += select(
                        is_covered, pick([pixel], [e % channels for e in vector]), 0
                    )
            room = (last - first - cell) * channels
            sums = [total.value for total in totals]
            self._store(result.at((first + cell) * channels), sums, room)


METHODS: dict[str, type[_Method]] = {"channels": _Channels, "phases": _Phases, "masks": _Masks}
