"""Finds the windows that cover a cell of a pooled axis, at run time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise._codegen.cpu.arrangement import Axis
from lanewise._codegen.cpu.axes import PooledAxis
from lanewise._codegen.cpu.tasks import tiles
from lanewise._ir import Builder, Value, Variable, maximum, minimum, select


class GradAxis(PooledAxis):
    def __init__(self, axis: Axis, may_dilate: bool) -> None:
        super().__init__(axis)
        self.dilation = self.dilation if may_dilate else self.dilation.constant(1)
        self.size = tiles(self.extent, self.dilation)

    def first_touching(self, cell: Value) -> Value:
        return self._window_from((cell + 1) * self.scale - self.extent)

    def stop_touching(self, cell: Value) -> Value:
        return self._window_from((cell + 1) * self.scale)

    def edges(self, window: Value) -> tuple[Value, Value]:
        start, stop = Variable(self.start(window)), Variable(self.start(window) + self.extent)
        with window.builder.when(self.scale > 1):
            for edge in (start, stop):
                # A restricted bin may start before cell 0, and the division is unsigned.
                edge.value = (edge.value + self.extent * self.scale) // self.scale - self.extent
        return start.value, stop.value

    def next_change(self, cell: Value) -> Value:
        """A lower bound on the next cell that has a different set of windows."""
        ends, starts = self.first_touching(cell), self.stop_touching(cell)
        return minimum(self.edges(ends)[1], self.edges(starts)[0])

    def count(self, window: Value) -> Value:
        start, stop = self.edges(window)
        counted = Variable(self.counted(start, stop))
        with window.builder.when(self.dilation > 1, rarely=True):
            counted.value = self.counted_taps(start, stop)
        return counted.value

    @contextmanager
    def windows_of(self, cell: Value, first: Value, stop: Value) -> Iterator[Value]:
        """Loop over the windows from `first` to `stop` that have a tap on the cell, ascending."""
        k, is_dilated = Builder.of(cell), self.dilation > 1
        # With dilation, most windows that span the cell miss it, so the taps are tried instead.
        with k.loop(0, select(is_dilated, self.size, stop - first)) as number:
            window, is_tap = Variable(first + number), Variable(~is_dilated)
            with k.when(is_dilated, rarely=True):
                distance = cell - self.start(first) - (self.size - 1 - number) * self.dilation
                window.value = first + distance // self.step
                is_tap.value = (
                    (distance >= 0) & (distance % self.step).equals(0) & (window.value < stop)
                )
            with k.when(is_tap.value):
                yield window.value

    def _window_from(self, scaled_start: Value) -> Value:
        """The first window that starts here or later, in units of 1 / `scale` cells."""
        return minimum(tiles(maximum(scaled_start - self.offset, 0), self.step), self.total)
