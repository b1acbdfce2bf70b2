"""Reads a tile into scratch memory, and reduces on the way the axes that need no scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._ir import Value, Variable, minimum
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.window_table import Bounds, WindowTable
from lanewise._ops.pool.math.reducers import Running


def gather(
    k: PoolKernel,
    source: Source,
    tables: Sequence[WindowTable],
    scans: Sequence[bool],
    length: Value,
    target: Cells,
    pitch: Value,
    load: Callable[[Source, Value], Value],
    after_line: Callable[[Cells], None] = lambda line: None,
) -> list[Value]:
    """Write lines of `length` states to `target`, `pitch` apart, and return the tile's shape.

    A line's last vector holds its last cells, so it may overlap the vector before it.
    """
    lanes, reducer = k.lanes, k.reducer
    position = Variable(k.constant(0))
    # Read four lines at once, or eight to halve the traffic to accumulators wider than cells.
    widens = k.reduction.state_bytes > source.dtype.itemsize
    chunks = (8, 4, 2, 1)[0 if widens else 1 :] if k.reduction.is_cheap else (1,)

    def each_vector(emit: Callable[[Cells, Value], None]) -> None:
        line = target.at(position.value)
        with k.loop(0, length, lanes) as slot:
            emit(line.at(slot), minimum(slot, length - lanes))

    def accumulate(rows: Sequence[Source], is_first: Value) -> None:
        def emit(cells: Cells, offset: Value) -> None:
            total = Running(reducer, reducer.fold_checked([load(row, offset) for row in rows]))
            with k.when(~is_first):
                total.state = reducer.combine(cells.load(lanes), total.state)
            cells.store(total.state)

        each_vector(emit)

    def reduce(
        at: Source, windows: Sequence[tuple[WindowTable, Bounds]], fresh: Variable[Value]
    ) -> None:
        (table, bounds), *inner = windows
        axis = table.axis
        if inner:
            with k.loop(bounds.start, bounds.stop, axis.dilation) as cell:
                reduce(axis.move(at, cell), inner, fresh)
            return
        next_cell = Variable(bounds.start)
        for rows in chunks:
            last = bounds.stop - (rows - 1) * axis.dilation
            with k.repeat_while(lambda last=last: next_cell.value < last):  # type: ignore[misc]
                top = axis.move(at, next_cell.value)
                lines = [axis.move(top, row * axis.dilation).opaque() for row in range(rows)]
                accumulate(lines, fresh.value)
                fresh.value = fresh.value.constant(0)
                next_cell.value += rows * axis.dilation

    def descend(at: Source, depth: int, windows: Sequence[tuple[WindowTable, Bounds]]) -> None:
        if depth == len(tables):
            if windows:
                reduce(at, windows, Variable(k.constant(0).equals(0)))
            else:
                each_vector(
                    lambda cells, offset: cells.store(reducer.fold_checked([load(at, offset)]))
                )
            after_line(target.at(position.value))
            position.value += pitch
        elif scans[depth]:
            with k.loop(tables[depth].start, tables[depth].stop) as cell:
                descend(tables[depth].axis.move(at, cell), depth + 1, windows)
        else:
            with k.loop(0, tables[depth].outputs) as output:
                descend(at, depth + 1, [*windows, (tables[depth], tables[depth][output])])

    descend(source, 0, [])
    return [t.stop - t.start if scan else t.outputs for t, scan in zip(tables, scans, strict=True)]
