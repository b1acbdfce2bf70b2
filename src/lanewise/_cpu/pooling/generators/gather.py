"""Reads a tile into scratch memory, reducing on the way the axes whose windows share nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise._cpu.pooling.generators.cells import Cells, Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.table import Bounds, WindowTable
from lanewise._ir import Value, Variable, minimum


def gather(
    frame: Frame,
    source: Source,
    tables: Sequence[WindowTable],
    scans: Sequence[bool],
    length: Value,
    target: Cells,
    pitch: Value,
    load: Callable[[Source, Value], Value],
    after_line: Callable[[Cells], None] = lambda line: None,
) -> list[Value]:
    """Fills a line of `target`, every `pitch`, from `length` contiguous cells. Returns the shape.

    The last vector of a line holds the last cells, some of which the one before it holds too.
    """
    b, lanes, reducer = frame.b, frame.lanes, frame.reducer
    position = Variable(b.constant(0))
    # Four streams read fastest; eight halve the traffic to accumulators that are wider than cells.
    widens = frame.reduction.state_bytes > source.dtype.itemsize
    chunks = (8, 4, 2, 1)[0 if widens else 1 :] if frame.reduction.is_light else (1,)

    def each_vector(emit: Callable[[Cells, Value], None]) -> None:
        line = target.at(position.value)
        with b.loop(0, length, lanes) as slot:
            emit(line.at(slot), minimum(slot, length - lanes))

    def accumulate(rows: Sequence[Source], is_first: Value) -> None:
        def emit(cells: Cells, offset: Value) -> None:
            state = [Variable(p) for p in reducer.absorb([load(r, offset) for r in rows])]
            with b.when(~is_first):
                both = reducer.combine(cells.load(lanes), tuple(part.value for part in state))
                for part, value in zip(state, both, strict=True):
                    part.value = value
            cells.store([part.value for part in state])

        each_vector(emit)

    def reduce(
        at: Source, windows: Sequence[tuple[WindowTable, Bounds]], fresh: Variable[Value]
    ) -> None:
        (table, bounds), *inner = windows
        axis = table.axis
        if inner:
            with b.loop(bounds.start, bounds.stop, axis.dilation) as cell:
                reduce(axis.move(at, cell), inner, fresh)
            return
        next_cell = Variable(bounds.start)
        for rows in chunks:
            last = bounds.stop - (rows - 1) * axis.dilation
            with b.repeat_while(lambda last=last: next_cell.value < last):  # type: ignore[misc]
                top = axis.move(at, next_cell.value)
                accumulate(
                    [axis.move(top, row * axis.dilation).opaque() for row in range(rows)],
                    fresh.value,
                )
                fresh.value = fresh.value.constant(0)
                next_cell.value += rows * axis.dilation

    def descend(at: Source, depth: int, windows: Sequence[tuple[WindowTable, Bounds]]) -> None:
        if depth == len(tables):
            if windows:
                reduce(at, windows, Variable(b.constant(0).equals(0)))
            else:
                each_vector(lambda cells, offset: cells.store(reducer.absorb([load(at, offset)])))
            after_line(target.at(position.value))
            position.value += pitch
        elif scans[depth]:
            with b.loop(tables[depth].start, tables[depth].stop) as cell:
                descend(tables[depth].axis.move(at, cell), depth + 1, windows)
        else:
            with b.loop(0, tables[depth].outputs) as output:
                descend(at, depth + 1, [*windows, (tables[depth], tables[depth][output])])

    descend(source, 0, [])
    return [t.stop - t.start if scan else t.outputs for t, scan in zip(tables, scans, strict=True)]
