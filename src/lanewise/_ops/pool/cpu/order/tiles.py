"""A task's tile at run time, and the walk of a window along one of its sides."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise._codegen.cpu.tasks import Kernel, tiles
from lanewise._ir import Pointer, Value, maximum, minimum
from lanewise._ops.pool.cpu.order.tile_sizing import TiledAxis, TileParameters, TileSpec


class Side:
    """A tile along one pooled axis. Its cells are numbered from the first that is not padding."""

    def __init__(self, k: Kernel, axis: TiledAxis, task: Value, advances_by_one: bool) -> None:
        self.k, self.size, self.advances_by_one = k, axis.size, advances_by_one
        self.advance: Value = k.constant(1) if advances_by_one else axis.advance
        self.first_output = task % axis.period + task // axis.period * axis.tile * axis.period
        left = tiles(maximum(axis.total - self.first_output, 0), axis.period)
        self.windows = minimum(left, axis.tile)
        start = self.first_output * axis.step + axis.offset
        self.span = (self.windows - 1) * self.advance + self.size  # Taps, padding included.
        self.skipped = tiles(maximum(-start, 0), axis.dilation)
        stop = minimum(tiles(maximum(axis.length - start, 0), axis.dilation), self.span)
        self.cells = maximum(stop - self.skipped, 0)
        self.first_cell = start + self.skipped * axis.dilation
        self.source_step: Value = axis.source_step * axis.dilation
        self.result_step: Value = axis.result_step * axis.period

    def bounds(self, window: Value) -> tuple[Value, Value]:
        start = window * self.advance - self.skipped
        return maximum(start, 0), minimum(start + self.size, self.cells)

    @contextmanager
    def slide(self, update: Callable[[Value, int], None]) -> Iterator[Value]:
        """Loop over the windows. `update(cell, 1)` adds a cell, and `update(cell, -1)` drops it."""
        k = self.k

        def each(first: Value, count: Value, change: int) -> None:
            with k.loop(maximum(first, 0), minimum(first + count, self.cells)) as cell:
                update(cell, change)

        each(-self.advance - self.skipped, self.size, 1)
        with k.loop(0, self.windows) as window:
            leaving = (window - 1) * self.advance - self.skipped
            for cell, change in ((leaving + self.size, 1), (leaving, -1)):
                if self.advances_by_one:
                    with k.when((cell >= 0) & (cell < self.cells)):
                        update(cell, change)
                else:
                    each(cell, self.advance, change)
            yield window


@contextmanager
def each_tile(
    k: Kernel, spec: TileSpec, p: TileParameters, unit_axis: int
) -> Iterator[tuple[Pointer, Pointer, list[Side]]]:
    """Loop over the tasks. Each has its first cell, its first result, and its pooled sides."""
    grid = [axis.period * tiles(axis.total, axis.period * axis.tile) for axis in p.axes]
    with k.tasks(grid) as tasks:
        source, result, sides, has_windows = k.array(0), k.array(1), {}, tasks[0] >= 0
        for number, (axis, task) in enumerate(zip(p.axes, tasks, strict=True)):
            cell = output = task
            if number in spec.pooled:
                side = Side(k, axis, task, spec.advances_by_one and number == unit_axis)
                sides[number], cell, output = side, side.first_cell, side.first_output
                has_windows &= side.windows > 0
            source, result = source + cell * axis.source_step, result + output * axis.result_step
        with k.when(has_windows):
            yield source, result, [sides[number] for number in spec.pooled]
