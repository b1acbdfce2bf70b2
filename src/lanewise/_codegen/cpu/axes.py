"""Where the windows of a pooled axis lie, at run time."""

from __future__ import annotations

from typing import Any

from lanewise._codegen.cpu.cells import Source
from lanewise._codegen.cpu.tasks import tiles
from lanewise._ir import Value, maximum, minimum


class PooledAxis:
    """An `Axis` at run time, from the values that `Kernel.read` gave for it."""

    def __init__(self, axis: Any) -> None:
        windows = axis.windows
        self.length: Value = windows.length
        self.total: Value = windows.total
        self.step: Value = windows.step
        self.extent: Value = windows.extent
        self.offset: Value = windows.offset
        self.scale: Value = windows.scale
        self.dilation: Value = windows.dilation
        self.counted_start, self.counted_stop = windows.counted_start, windows.counted_stop
        self.source_step, self.result_step = axis.source_step, axis.result_step
        self.index_step: Value = axis.index_step

    def start(self, window: Value) -> Value:
        """Where a sliding window starts. It may be in the padding."""
        return window * self.step + self.offset

    def move(self, source: Source, cells: Value) -> Source:
        return source.at(cells * self.source_step)._replace(
            position=cells * self.index_step + source.position
        )

    def clamp(self, cell: Value) -> Value:
        return maximum(minimum(cell, self.length - 1), 0)

    def outside(self, cell: Value) -> Value:
        """All ones if the cell is padding, else zero."""
        return (cell | self.length - 1 - cell) >> 63

    def counted(self, start: Value, stop: Value) -> Value:
        """How many cells of a window without dilation an average counts."""
        return minimum(stop, self.counted_stop) - maximum(start, self.counted_start)

    def counted_taps(self, start: Value, stop: Value) -> Value:
        """How many taps of a window an average counts, at any dilation."""
        before, up_to = (
            tiles(maximum(minimum(edge, stop) - start, 0), self.dilation)
            for edge in (self.counted_start, self.counted_stop)
        )
        return up_to - before
