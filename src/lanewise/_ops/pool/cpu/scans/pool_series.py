"""Generates `pool_scans` for a series. A sweep takes neighbouring groups, one in each lane."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._codegen.cpu.tasks import tiles
from lanewise._core.dtypes import F64, integer
from lanewise._ir import (
    Pointer,
    Value,
    convert,
    copy_bytes,
    join,
    maximum,
    minimum,
    pack,
    select,
    transpose_blocks,
)
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.scans.sizing import STEP, STRETCH, Scans
from lanewise._ops.pool.cpu.scans.sweeps import (
    Reader,
    Sweeps,
    Total,
    counted,
    transposed_block,
)
from lanewise._ops.pool.math.reducers import State

_LEAST_AHEAD = 256  # Pixels between a sweep and what it prefetches.


@PoolKernel.generator
def generate(k: PoolKernel, spec: Scans) -> None:
    _Series(k, spec).generate()


class _Series:
    """A core's middle blocks are those whose prefixes earlier groups took, so it adds their totals.

    A task therefore starts with sweeps that only find those totals.
    """

    def __init__(self, k: PoolKernel, spec: Scans) -> None:
        (self.groups,), (self.axis,) = k.read(k.slots.own), k.axes
        self.k, self.channels, self.sweeps = k, spec.channels, Sweeps(k, spec, self.groups)
        self.lead = tiles(self.groups.middle, k.lanes) * k.lanes
        # An anchored total is kept with its anchor and its count.
        self.anchored = self.sweeps.anchored
        parts = (*k.reducer.parts, *[F64, F64] * bool(self.anchored))
        slots = STRETCH + self.lead + self.groups.in_task
        self.blocks, self.stretches = (
            [k.reserve(slots, parts).at(STRETCH) for _ in range(spec.channels)] for _ in range(2)
        )
        self.span, self.pitch = self.groups.block * k.lanes, self.groups.block * spec.channels
        self.ahead = maximum(self.span, _LEAST_AHEAD)
        self.lane_starts = k.iota(F64, k.lanes) * convert(self.groups.block, F64)

    def generate(self) -> None:
        k, groups, axis = self.k, self.groups, self.axis
        with k.tasks([*k.batch_totals, tiles(groups.count, groups.in_task)]) as (*indices, task):
            source, result = k.plane(indices)
            first = task * groups.in_task
            with k.loop(
                -self.lead, minimum(groups.in_task, groups.count - first), k.lanes
            ) as group:
                start = groups.first + (first + group) * groups.block
                lowest = select(group < 0, start + axis.extent - 1, start)
                highest = start + self.span + axis.extent - 1
                sides = k.branch((lowest >= 0) & (highest <= axis.length), usually=True)
                for side, is_edge in zip(sides, (False, True), strict=True):
                    with side:
                        self._sweep(source, result, group, start, is_edge)

    def _sweep(
        self, source: Source, result: Cells, group: Value, start: Value, is_edge: bool
    ) -> None:
        k, axis, sweeps, block = self.k, self.axis, self.sweeps, self.groups.block
        output, slot = start - axis.offset, self.lead + group
        result = result.at(output * self.channels)
        # The result is prefetched here, because it is written backwards.
        prefetch = self._prefetcher(result.pointers[0], result.dtypes[0].itemsize)
        last = start + axis.extent - 1
        anchors = self._anchors(source, last)
        read = self._reader(source, last, is_edge, anchors, prefetch)
        self._keep(sweeps.forwards(read), anchors, slot, last)
        with k.when(group >= 0):
            read, cores = self._reader(source, start, is_edge, anchors), sweeps.totals()
            self._add_middle(cores, anchors, slot)
            sweeps.add_head(read, cores)

            def count_at(at: Value) -> Value | None:
                return k.count(counted(axis, self._cells(start + at)) if is_edge else axis.extent)

            sweeps.store_clipped(
                result,
                self.pitch,
                (output >= 0) & (output + self.span <= axis.total),
                lambda lane: (-(output + lane * block), axis.total - (output + lane * block)),
                lambda to, _: sweeps.backwards(read, cores, count_at, to, self.pitch),
            )

    def _keep(
        self, totals: Sequence[Total], anchors: Sequence[Value], slot: Value, first: Value
    ) -> None:
        """Store the totals of the blocks from cell `first`, and of the stretches that end there."""
        k, block = self.k, self.groups.block

        def store(cells: Cells, state: State, channel: int, blocks: int) -> None:
            if anchors:
                starts, length = self._cells(first - (blocks - 1) * block), self.axis.length
                stops = minimum(starts + convert(blocks * block, F64), convert(length, F64))
                state = *state, anchors[channel], maximum(stops - maximum(starts, 0), 0)
            cells.at(slot).store(state)

        for channel, total in enumerate(totals):
            store(self.blocks[channel], total.rounded, channel, 1)
        with k.when(self.groups.middle >= STRETCH):
            for channel, blocks in enumerate(self.blocks):
                states = [self._kept(blocks, slot - n, anchors[channel:]) for n in range(STRETCH)]
                store(self.stretches[channel], k.reducer.merge(states), channel, STRETCH)

    def _kept(self, cells: Cells, slot: Value, anchors: Sequence[Value]) -> State:
        """A total that was stored, moved to the first of the anchors if there are any."""
        state = cells.at(slot).load(self.k.lanes)
        if not self.anchored:
            return state
        return self.anchored.moved(state[:2], state[3], state[2] - anchors[0])

    def _add_middle(self, cores: Sequence[Total], anchors: Sequence[Value], slot: Value) -> None:
        middle = self.groups.middle
        singles = slot - middle % STRETCH
        for kept, ends in (
            (self.stretches, (slot - middle + STRETCH - 1, singles, STRETCH)),
            (self.blocks, (singles, slot)),
        ):
            with self.k.loop(*ends) as earlier:
                for channel, core in enumerate(cores):
                    core.add(self._kept(kept[channel], earlier, anchors[channel:]))

    def _cells(self, first: Value) -> Value:
        """The cell that each lane is at, as a float64."""
        return self.lane_starts + convert(first, F64)

    def _anchors(self, source: Source, first: Value) -> list[Value]:
        """For each channel. A window that spans a cell of padding holds the nearest real one."""
        if not self.anchored:
            return []
        cells = (self.axis.clamp(first + n * self.groups.block) for n in range(self.k.lanes))
        pixels = [source.at(cell * self.channels) for cell in cells]
        loaded = (pack([pixel.at(n).load(1) for pixel in pixels]) for n in range(self.channels))
        return list(map(self.anchored.anchor, loaded))

    def _prefetcher(self, array: Pointer, itemsize: int) -> Callable[[Value], None]:
        """Prefetches a later sweep in memory order. The hardware loses track of short streams."""
        size, lanes = self.channels * itemsize, self.k.lanes
        return lambda at: (array + (self.ahead + at * lanes) * size).prefetch(STEP * lanes * size)

    def _reader(
        self,
        source: Source,
        start: Value,
        is_edge: bool,
        anchors: Sequence[Value],
        *prefetchers: Callable[[Value], None],
    ) -> Reader:
        """At an edge, it reads a copy of the cells that exist, and masks the others."""
        k, channels, dtype, length = self.k, self.channels, source.dtype, self.axis.length
        source, block = source.at(start * channels), transposed_block(dtype.bits)
        prefetchers += (self._prefetcher(source.pointer, dtype.itemsize),)
        if is_edge:
            first, copy = maximum(-start, 0), Source(k.scratch, dtype)
            size = (minimum(length - start, self.span + self.groups.block) - first) * channels
            places = (each.at(first * channels).pointer for each in (copy, source))
            copy_bytes(next(places), next(places), size * dtype.itemsize)
            source = copy

        def masked(cells: Value, at: Value) -> Value:
            place, flags = self._cells(start + at), integer(dtype.bits, signed=True)
            inside = (place >= 0) & (place < convert(length, F64))
            return k.reducer.masked(select(inside, k.constant(-1, flags), 0), cells)

        def read(at: Value) -> list[State]:
            for prefetch in prefetchers:
                prefetch(at)
            corner, vectors = source.at(at * channels).opaque(), []
            for first in range(0, STEP * channels, block):
                pieces = [corner.at(n * self.pitch).at(first).load(block) for n in range(k.lanes)]
                vectors += transpose_blocks([join(pieces[row::block]) for row in range(block)])
            if is_edge:
                vectors = [masked(cells, at + n // channels) for n, cells in enumerate(vectors)]
            if self.anchored:
                vectors = list(map(self.anchored.distance, [*anchors] * STEP, vectors))
            return list(map(k.reducer.lift, vectors))

        return read
