"""Pools one axis of a tile in scratch memory. Every lane is a problem of its own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from lanewise._cpu.pooling.generators.cells import Cells, Running
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.table import WindowTable
from lanewise._ir import Value, Variable, select


def slide_axes(
    frame: Frame,
    buffers: tuple[Cells, Cells],
    shape: Sequence[Value],
    line: Value,
    passes: Sequence[tuple[int, WindowTable, bool]],
) -> tuple[Cells, Cells]:
    """Pools a tile of `shape` lines, each `line` long. A pass is an axis, its windows, and whether
    they overlap. Returns the buffer that holds the result, and the spare one."""
    shape, (source, target) = list(shape), buffers
    for axis, table, overlaps in passes:
        outer = functools.reduce(operator.mul, shape[:axis], frame.b.constant(1))
        inner = functools.reduce(operator.mul, shape[axis + 1 :], line)
        _slide(frame, source, target, table, outer, inner, overlaps)
        shape[axis], source, target = table.outputs, target, source
    return source, target


def _slide(
    frame: Frame,
    source: Cells,
    target: Cells,
    table: WindowTable,
    outer: Value,
    inner: Value,
    overlaps: bool,
) -> None:
    """Takes several columns at once, to hide latency and to share the bookkeeping."""
    b, lanes, reduction = frame.b, frame.lanes, frame.reduction
    registers = -(-lanes * reduction.state_bytes // b.target.lanes(8))
    at_once = max(4 // registers, 1) if reduction.is_light else 1
    sheet, element = Variable(b.constant(0)), Variable(b.constant(0))
    with b.repeat_while(lambda: sheet.value < outer):
        sources, targets = [], []
        place = sheet.value, element.value
        for _ in range(at_once):
            # Past the last column, the one before is done twice.
            is_real = sheet.value < outer
            place = select(is_real, sheet.value, place[0]), select(is_real, element.value, place[1])
            first_cell = place[0] * (table.stop - table.start) - table.start
            sources.append(source.at(first_cell * inner + place[1]).opaque())
            targets.append(target.at(place[0] * table.outputs * inner + place[1]).opaque())
            wraps = element.value + lanes >= inner
            sheet.value += select(wraps, b.constant(1), 0)
            element.value = select(wraps, 0, element.value + lanes)
        (_scan if overlaps else _reduce_each)(frame, sources, targets, table, inner)


def _reduce_each(
    frame: Frame,
    sources: Sequence[Cells],
    targets: Sequence[Cells],
    table: WindowTable,
    step: Value,
) -> None:
    b, lanes, stride = frame.b, frame.lanes, step * table.axis.dilation
    with b.loop(0, table.outputs) as output:
        start, _, stop, _ = table[output]
        totals = [Running(frame.reducer, cells.at(start * step).load(lanes)) for cells in sources]
        with b.loop(start * step + stride, stop * step, stride) as offset:
            for total, cells in zip(totals, sources, strict=True):
                total.add(cells.at(offset).load(lanes))
        for total, cells in zip(totals, targets, strict=True):
            cells.at(output * step).store(total.state)


def _scan(
    frame: Frame,
    sources: Sequence[Cells],
    targets: Sequence[Cells],
    table: WindowTable,
    step: Value,
) -> None:
    """Van Herk and Gil-Werman: a window is the end of one block and the start of the next.

    So a cell costs three operations whatever the size, and nothing is ever subtracted.
    """
    b, lanes, reducer = frame.b, frame.lanes, frame.reducer
    totals = [Running(reducer, reducer.identity()) for _ in sources]
    block, offset = Variable(b.constant(-1)), Variable(b.constant(0))

    def enter(pivot: Value) -> None:
        with b.when(pivot.differs(block.value)):
            block.value, offset.value = pivot, pivot * step
            for total in totals:
                total.state = reducer.identity()

    def add_cells() -> None:
        for total, cells in zip(totals, sources, strict=True):
            total.add(cells.at(offset.value).load(lanes))

    with b.loop(0, table.outputs) as from_the_end:
        output = table.outputs - 1 - from_the_end
        start, pivot, _, _ = table[output]
        enter(pivot)
        with b.repeat_while(lambda: offset.value > start * step):
            offset.value -= step
            add_cells()
        for total, cells in zip(totals, targets, strict=True):
            cells.at(output * step).store(total.state)

    block.value = b.constant(-1)
    with b.loop(0, table.outputs) as output:
        _, pivot, stop, _ = table[output]
        enter(pivot)
        with b.repeat_while(lambda: offset.value < stop * step):
            add_cells()
            offset.value += step
        places = [cells.at(output * step) for cells in targets]
        ends = [cells.load(lanes) for cells in places]
        for cells, end, total in zip(places, ends, totals, strict=True):
            cells.store(reducer.combine(end, total.state))
