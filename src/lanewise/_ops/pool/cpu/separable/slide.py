"""Pools one axis of a tile in scratch memory. Each lane is independent."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._codegen.cpu.cells import Cells
from lanewise._codegen.trees import product
from lanewise._core.counting import ceil_div
from lanewise._ir import Value, Variable, select
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.window_table import WindowTable
from lanewise._ops.pool.math.reducers import Running


def slide_axes(
    k: PoolKernel,
    buffers: tuple[Cells, Cells],
    shape: Sequence[Value],
    line: Value,
    passes: Sequence[tuple[int, WindowTable, bool]],
) -> tuple[Cells, Cells]:
    """Pools a tile of `shape` lines, each `line` long. A pass is an axis, its windows, and whether
    they overlap. Returns the buffer that holds the result, and the spare one."""
    shape, (source, target) = list(shape), buffers
    for axis, table, overlaps in passes:
        outer = product([k.constant(1), *shape[:axis]])
        inner = product([line, *shape[axis + 1 :]])
        _slide(k, source, target, table, outer, inner, overlaps)
        shape[axis], source, target = table.outputs, target, source
    return source, target


def _slide(
    k: PoolKernel,
    source: Cells,
    target: Cells,
    table: WindowTable,
    outer: Value,
    inner: Value,
    overlaps: bool,
) -> None:
    """Pool one axis, several columns at once, to hide latency and share the loop's overhead."""
    lanes, reduction = k.lanes, k.reduction
    registers = ceil_div(lanes * reduction.state_bytes, k.target.lanes(8))
    at_once = max(4 // registers, 1) if reduction.is_cheap else 1
    sheet, element = Variable(k.constant(0)), Variable(k.constant(0))
    with k.repeat_while(lambda: sheet.value < outer):
        sources, targets = [], []
        place = sheet.value, element.value
        for _ in range(at_once):
            # Past the last column, repeat the previous one.
            is_real = sheet.value < outer
            place = select(is_real, sheet.value, place[0]), select(is_real, element.value, place[1])
            first_cell = place[0] * (table.stop - table.start) - table.start
            sources.append(source.at(first_cell * inner + place[1]).opaque())
            targets.append(target.at(place[0] * table.outputs * inner + place[1]).opaque())
            wraps = element.value + lanes >= inner
            sheet.value += select(wraps, k.constant(1), 0)
            element.value = select(wraps, 0, element.value + lanes)
        (_scan if overlaps else _reduce_each)(k, sources, targets, table, inner)


def _reduce_each(
    k: PoolKernel, sources: list[Cells], targets: list[Cells], table: WindowTable, step: Value
) -> None:
    lanes, stride = k.lanes, step * table.axis.dilation
    with k.loop(0, table.outputs) as output:
        start, _, stop, _ = table[output]
        totals = [Running(k.reducer, cells.at(start * step).load(lanes)) for cells in sources]
        with k.loop(start * step + stride, stop * step, stride) as offset:
            for total, cells in zip(totals, sources, strict=True):
                total.add(cells.at(offset).load(lanes))
        for total, cells in zip(totals, targets, strict=True):
            cells.at(output * step).store(total.state)


def _scan(
    k: PoolKernel, sources: list[Cells], targets: list[Cells], table: WindowTable, step: Value
) -> None:
    """Pool by van Herk and Gil-Werman's scan: a window is one block's suffix and the next's prefix.

    A cell costs three operations whatever the window's size, and nothing is ever subtracted.
    """
    lanes, reducer = k.lanes, k.reducer
    totals = [Running(reducer, reducer.identity()) for _ in sources]
    block, offset = Variable(k.constant(-1)), Variable(k.constant(0))

    def enter(pivot: Value) -> None:
        with k.when(pivot.differs(block.value)):
            block.value, offset.value = pivot, pivot * step
            for total in totals:
                total.state = reducer.identity()

    def add_cells() -> None:
        for total, cells in zip(totals, sources, strict=True):
            total.add(cells.at(offset.value).load(lanes))

    with k.loop(0, table.outputs) as from_the_end:
        output = table.outputs - 1 - from_the_end
        start, pivot, _, _ = table[output]
        enter(pivot)
        with k.repeat_while(lambda: offset.value > start * step):
            offset.value -= step
            add_cells()
        for total, cells in zip(totals, targets, strict=True):
            cells.at(output * step).store(total.state)

    block.value = k.constant(-1)
    with k.loop(0, table.outputs) as output:
        _, pivot, stop, _ = table[output]
        enter(pivot)
        with k.repeat_while(lambda: offset.value < stop * step):
            add_cells()
            offset.value += step
        places = [cells.at(output * step) for cells in targets]
        ends = [cells.load(lanes) for cells in places]
        for cells, end, total in zip(places, ends, totals, strict=True):
            cells.store(reducer.combine(end, total.state))
