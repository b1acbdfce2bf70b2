"""Generates `pool_scans` for an image: down the columns, and then along a band of lines.

The pass down the columns leaves the band transposed, with a line in each lane.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._codegen.cpu.tasks import tiles
from lanewise._core.dtypes import F64, integer
from lanewise._ir import Value, convert, maximum, minimum, select, split, transpose_blocks
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.scans.sizing import STEP, Scans, line_elements
from lanewise._ops.pool.cpu.scans.sweeps import Reader, Sweeps, counted
from lanewise._ops.pool.math.reducers import State

_Lines = Callable[[Value], list[Value]]  # From an element, to a vector of each line.


@PoolKernel.generator
def generate(k: PoolKernel, spec: Scans) -> None:
    _Images(k, spec).generate()


class _Images:
    """Down the columns, only every `STEP`-th suffix is kept, and the others are found again."""

    def __init__(self, k: PoolKernel, spec: Scans) -> None:
        (self.rows, self.columns), (self.outer, self.inner) = k.read(k.slots.own), k.axes
        self.k, self.channels, self.sweeps = k, spec.channels, Sweeps(k, spec, self.columns)
        self.scanner = self.sweeps.scanner
        self.pitch = line_elements(self.columns, self.inner.extent, spec.channels, k.lanes)
        self.anchored = self.sweeps.anchored  # Then the band holds each column's anchor too.
        parts = (*k.reducer.parts, *[F64] * bool(self.anchored))
        self.band = k.reserve(self.pitch * k.lanes, parts).at(k.lanes * k.lanes)
        self.prefixes = k.reserve(self.pitch, self.scanner.parts)
        self.suffixes = k.reserve(self.pitch * (self.rows.block // STEP), self.scanner.parts)
        self.weights = Source(k.take(8 * self.pitch), F64)  # 0 for a column of padding, or else 1.
        self.neutral = Source(k.scratch, k.source.dtype)

    def generate(self) -> None:
        k, rows, columns, outer = self.k, self.rows, self.columns, self.outer
        grid = [*k.batch_totals, *(tiles(each.count, each.in_task) for each in (rows, columns))]
        with k.tasks(grid) as (*indices, down, across):
            self.source, result = k.plane(indices)
            self._enter_columns(across * columns.in_task)
            top = rows.first + down * rows.in_task * rows.block
            bottom = minimum(top + rows.in_task * rows.block, outer.start(outer.total))
            with k.loop(top, bottom, rows.block) as group:
                self._start_group(group)
                with k.loop(group, minimum(group + rows.block, bottom), STEP) as row:
                    lane = row - top & k.lanes - 1
                    self._pool_columns(group, row, lane)
                    is_last = (lane + STEP).equals(k.lanes) | (row + STEP >= bottom)
                    with k.when(is_last & (row + STEP > outer.offset)):
                        self._pool_band(result, row - lane, bottom)

    def _enter_columns(self, group: Value) -> None:
        """Find the task's cells along a line, and fill the band where those are padding."""
        k, columns, inner, channels = self.k, self.columns, self.inner, self.channels
        self.left = columns.first + group * columns.block
        self.right = self.left + minimum(columns.in_task, columns.count - group) * columns.block
        start, stop = self.left * channels, (self.right + inner.extent - 1) * channels
        length = inner.length * channels
        self.first = minimum(maximum(start, 0), length - k.lanes)
        self.width = maximum(minimum(stop, length) - self.first, k.lanes)
        nothing = (*k.reducer.identity(), k.constant(0, F64, k.lanes))[: len(self.band.dtypes)]
        for side in ((start, minimum(stop, 0)), (maximum(start, length), stop)):
            with k.loop(*side) as element:
                self._in_band(element).store(nothing)
        with k.loop(start, stop if self.anchored else start) as element:
            is_inside = (element >= 0) & (element < length)
            self.weights.at(element - start).store(select(is_inside, k.constant(1, F64), 0))
        if k.reduction.has_padding_cell:
            with self._each_vector() as (_, element):
                self.neutral.at(element - self.first).store(k.reducer.padding())

    def _in_band(self, element: Value) -> Cells:
        return self.band.at((element - self.left * self.channels) * self.k.lanes)

    def _neutral_line(self, group: Value) -> Source | None:
        """A line that changes no total, if there is one: the group's anchors, or padding cells."""
        if self.anchored:
            row = self.outer.clamp(group + self.outer.extent - 1)
            return self.source.at(row * self.outer.source_step).opaque()
        return self.neutral.at(-self.first) if self.k.reduction.has_padding_cell else None

    def _lines(self, neutral: Source | None, top: Value, stop: Value | None = None) -> _Lines:
        """Reads `STEP` lines from `top`, but leaves out padding and those from `stop` on."""
        k, outer, dtype = self.k, self.outer, self.source.dtype
        lines, masks = [], []
        for row in (top + n for n in range(STEP)):
            inside = ~outer.outside(row) if stop is None else ~outer.outside(row) & row - stop >> 63
            line = self.source.at(outer.clamp(row) * outer.source_step).pointer
            line = line.if_else(inside < 0, neutral.pointer) if neutral else line
            lines.append(Source(line.opaque(), dtype))
            masks.append(convert(inside.opaque(), integer(dtype.bits, signed=True)).splat(k.lanes))

        def read(element: Value) -> list[Value]:
            cells = [line.at(element).load(k.lanes) for line in lines]
            if not neutral:
                return list(map(k.reducer.masked, masks, cells))
            if self.anchored:
                anchors = self.anchored.anchor(neutral.at(element).load(k.lanes))
                return [self.anchored.distance(anchors, each) for each in cells]
            return cells

        return read

    @contextmanager
    def _each_vector(self) -> Iterator[tuple[Value, Value]]:
        """A place in a scratch line, and the element of the input. The last vector overlaps."""
        with self.k.loop(0, self.width, self.k.lanes) as slot:
            yield slot, self.first + minimum(slot, self.width - self.k.lanes)

    def _suffixes_after(self, group: Value, row: Value) -> Cells:
        """The total of the group's lines after the `STEP` from this one, up to the core's end."""
        return self.suffixes.at((row - group) // STEP * self.pitch)

    def _start_group(self, group: Value) -> None:
        k, rows, scanner = self.k, self.rows, self.scanner
        with self._each_vector() as (slot, _):
            self.prefixes.at(slot).store(scanner.identity())
        with k.loop(0, rows.block, STEP) as done:
            row = group + rows.block - done
            lines = self._lines(self._neutral_line(group), row, group + rows.block + rows.head)
            later = self._suffixes_after(group, row).if_else(done > 0, self.prefixes).opaque()
            suffixes = self._suffixes_after(group, row - STEP).opaque()
            with self._each_vector() as (slot, element):
                state = k.reducer.fold(lines(element))
                suffixes.at(slot).store(scanner.add(later.at(slot).load(k.lanes), state))

    def _pool_columns(self, group: Value, row: Value, lane: Value) -> None:
        """Pool the windows that start in `STEP` lines, into as many lanes of the band."""
        k, scanner, reducer = self.k, self.scanner, self.k.reducer
        neutral = self._neutral_line(group)
        firsts, lasts = (self._lines(neutral, top) for top in (row, row + self.outer.extent - 1))
        later = self._suffixes_after(group, row).opaque()
        with self._each_vector() as (slot, element):
            first, last = (list(map(reducer.lift, lines(element))) for lines in (firsts, lasts))
            prefixes, total = scanner.scan(self.prefixes.at(slot).load(k.lanes), last)
            self.prefixes.at(slot).store(total)
            suffixes, _ = scanner.scan(later.at(slot).load(k.lanes), first[::-1])
            windows = list(map(reducer.combine, suffixes[::-1], prefixes))
            if self.anchored and neutral:
                anchors = self.anchored.anchor(neutral.at(element).load(k.lanes))
                windows = [(*window, anchors) for window in windows]
            band = self._in_band(element).at(lane)
            for pointer, dtype, *vectors in zip(*band, *windows, strict=True):
                quarters = zip(*(split(vector, STEP) for vector in vectors), strict=True)
                columns = (column for each in quarters for column in transpose_blocks(each))
                for number, column in enumerate(columns):
                    (pointer + number * k.lanes * dtype.itemsize).store(column)

    def _pool_band(self, result: Cells, top: Value, bottom: Value) -> None:
        k = self.k
        outer = self.outer
        inner = self.inner
        sweeps = self.sweeps
        block = self.columns.block
        heights = counted(outer, k.iota(F64, k.lanes) + convert(top, F64))
        has_all_lines = (top >= outer.offset) & (top + k.lanes <= bottom)
        with k.loop(self.left, self.right, block) as start:
            last = start + inner.extent - 1
            sweeps.forwards(self._reader(last, last, heights))
            read, cores = self._reader(start, last, heights), sweeps.totals()
            output = start - inner.offset
            sweeps.add_head(read, cores)

            def wanted(lane: Value) -> tuple[Value, Value]:
                is_unwanted = (top + lane - outer.offset | bottom - 1 - top - lane) >> 63
                return -output, inner.total - output & ~is_unwanted

            def backwards(to: Cells, pitch: Value) -> None:
                def at_edge(at: Value) -> Value | None:
                    return k.count(heights, counted(inner, convert(start + at, F64)))

                if not k.is_counted:
                    sweeps.backwards(read, cores, at_edge, to, pitch)
                    return
                # Inside, all the windows of a line have one divisor, whose reciprocal they share.
                stop = start + block + inner.extent - 1
                inside, edge = k.branch((start >= 0) & (stop <= inner.length))
                with inside:
                    sweeps.backwards(
                        read, cores, lambda _: k.count(heights, inner.extent), to, pitch
                    )
                with edge:
                    sweeps.backwards(read, cores, at_edge, to, pitch)

            sweeps.store_clipped(
                result.at((top - outer.offset) * outer.result_step + output * self.channels),
                outer.result_step,
                has_all_lines & (output >= 0) & (output + block <= inner.total),
                wanted,
                backwards,
            )

    def _reader(self, start: Value, core: Value, heights: Value) -> Reader:
        """Anchored states are moved to the anchor of the column `core`, or the nearest real one."""
        k, channels, anchored = self.k, self.channels, self.anchored
        cells, nearest = (self._in_band(at * channels) for at in (start, self.inner.clamp(core)))
        anchors = [nearest.at(n * k.lanes).load(k.lanes)[-1] for n in range(channels)]

        def read(at: Value) -> list[State]:
            corner = cells.at(at * (channels * k.lanes))
            states = [corner.at(n * k.lanes).load(k.lanes) for n in range(STEP * channels)]
            if not anchored:
                return states
            weights = self.weights.at((start + at - self.left) * channels)
            counts = [heights * weights.at(n).load(1) for n in range(len(states))]
            shifts = [state[2] - anchors[n % channels] for n, state in enumerate(states)]
            return list(map(anchored.moved, (state[:2] for state in states), counts, shifts))

        return read
