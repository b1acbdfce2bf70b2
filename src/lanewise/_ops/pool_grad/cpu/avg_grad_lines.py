"""Generates `spread_lines`: `avg_pool_grad` for any windows, one line of cells at a time."""

from __future__ import annotations

from contextlib import ExitStack

from lanewise._codegen.cpu.cells import Source
from lanewise._codegen.cpu.tasks import Kernel, tiles
from lanewise._core.dtypes import I64
from lanewise._ir import Value, Variable, convert, copy_bytes, load_before, maximum, minimum
from lanewise._ops.pool_grad.cpu.axis import GradAxis
from lanewise._ops.pool_grad.cpu.line_methods import METHODS, Line
from lanewise._ops.pool_grad.cpu.sizing import LinesParameters, LinesSpec


@Kernel.generator
def generate(k: Kernel, spec: LinesSpec) -> None:
    p: LinesParameters = k.read(k.slots._replace(pooled=None))
    *outer, inner = (GradAxis(k.read(axis), spec.is_dilated) for axis in k.slots.pooled)
    dy, dx = (Source(k.array(slot), spec.dtype) for slot in (0, 1))
    wide, lanes = spec.accumulator, k.target.lanes(max(spec.dtype.bits, 32))
    channels = k.constant(spec.channels) if spec.channels else p.channels
    dy_end, counts = dy.at(p.dy_extent).pointer, Source(k.scratch, wide)
    sums, table = counts.at(p.elements), Source(counts.at(2 * p.elements).pointer, I64)
    line = Line(spec, inner, channels, sums, table, p.most_windows)
    method, prepared = METHODS[spec.method](line), Variable(k.constant(-1))
    first_window, windows, same_until = (Variable(k.constant(0)) for _ in range(3))

    def add_shares(places: list[tuple[GradAxis, Value]], dy: Source, sums: Source) -> None:
        """Sums the lines of windows that cover a line of cells, each divided by its count."""
        length = windows.value * channels
        with k.loop(0, length, lanes) as element:
            sums.at(element).store(k.constant(0, wide, lanes))
        with ExitStack() as loops:
            outer_count = k.constant(1)
            for axis, cell in places:
                touching = axis.first_touching(cell), axis.stop_touching(cell)
                window = loops.enter_context(axis.windows_of(cell, *touching))
                dy = dy.at(window * axis.result_step)
                outer_count *= axis.count(window) if spec.is_counted else 1
            with k.loop(0, length, lanes) as element:
                loaded = load_before(dy.at(element).pointer, dy_end, spec.dtype, lanes)
                gradient = convert(loaded, wide)
                share = gradient / (counts.at(element).load(lanes) * convert(outer_count, wide))
                sums.at(element).store(sums.at(element).load(lanes) + share)

    grid = [tiles(inner.length, p.segment), *(a.total for a in p.batch), *(a.length for a in outer)]
    with k.tasks(grid) as (index, *indices):
        first = index * p.segment
        last = minimum(first + p.segment, inner.length)
        with k.when(prepared.value.differs(index), rarely=True):
            prepared.value, first_window.value = index, inner.first_touching(first)
            windows.value = maximum(inner.stop_touching(last - 1) - first_window.value, 0)
            with k.loop(0, windows.value) as window, k.loop(0, channels, lanes) as channel:
                count = inner.count(first_window.value + window) if spec.is_counted else p.divisor
                counts.at(window * channels + channel).store(convert(count, wide).splat(lanes))
            method.prepare(first, last, first_window.value, windows.value)

        source, result = dy.at(first_window.value * channels), dx
        for axis, position in zip(p.batch, indices, strict=False):
            source = source.at(position * axis.result_step)
            result = result.at(position * axis.source_step)
        places = list(zip(outer, indices[len(p.batch) :], strict=True))
        for pooled, cell in places:
            result = result.at(cell * pooled.source_step)

        with ExitStack() as unless_repeated:
            if places and spec.repeats_lines:
                pooled, cell = places[-1]
                repeated, new = k.branch((cell > 0) & (cell < same_until.value))
                with repeated:
                    start = result.at(first * channels)
                    size = (last - first) * channels * spec.dtype.itemsize
                    copy_bytes(start.pointer, start.at(-pooled.source_step).pointer, size)
                unless_repeated.enter_context(new)
                same_until.value = pooled.next_change(cell)
            add_shares(places, source, method.sums(first, first_window.value))
            method.write(result, first, last, first_window.value, windows.value)
