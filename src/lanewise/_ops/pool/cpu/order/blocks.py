"""Generates the median or mode of small windows, in registers, a vector of windows at a time.

A block that has padding, a missing cell or a NaN takes a second path, which masks its cells.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from lanewise._codegen.cpu.tasks import Kernel, prefetch_stores, tiles
from lanewise._codegen.trees import pairwise
from lanewise._core.dtypes import I64, integer
from lanewise._ir import (
    Operand,
    Pointer,
    Value,
    Variable,
    convert,
    copy_bytes,
    maximum,
    minimum,
    pick,
    select,
    store_first,
)
from lanewise._ir.interleaved import has_interleaved_access, load_deinterleaved
from lanewise._ir.shuffle import inverse, pack_order
from lanewise._ops.pool.cpu.order.blocks_sizing import BlockParameters, BlockSpec
from lanewise._ops.pool.math.statistics import Rules, Slabs

_MASKED_RUN = 8  # Blocks that take the second path after a special cell, since more may follow.


@Kernel.generator
def generate(k: Kernel, spec: BlockSpec) -> None:
    p: BlockParameters = k.read(k.slots)
    blocks, line, size = _Blocks(k, spec, p), spec.line, spec.statistic.dtype.itemsize
    *others, down = p.outer
    grid = [*(axis.total for axis in others), tiles(down.total, spec.rows)]
    with k.tasks([*grid, tiles(p.total, p.segment)]) as (*outputs, row, segment):
        outputs.append(minimum(row * spec.rows, down.total - spec.rows))
        source, result, starts = k.array(0) + p.offset * size, k.array(1), []
        first = segment * p.segment
        stop = minimum(first + p.segment, p.total)
        last_whole = minimum(p.last_inside, stop - line.lanes)
        for axis, output in zip(p.outer, outputs, strict=True):
            starts.append(start := output * axis.step + axis.offset)
            source, result = source + start * axis.source_step, result + output * axis.result_step
            last_whole = select((start >= 0) & (start + axis.extent <= axis.length), last_whole, -1)
        at, has_line_masks = Variable(first), Variable(first < 0)
        with k.repeat_while(lambda: at.value < stop):
            at.value = begun = maximum(minimum(at.value, stop - line.advance), first)
            last = select(begun < p.first_inside, -1, last_whole)
            blocks.run_whole(source, result, at, last)
            with k.when(at.value.equals(begun)):
                with k.when(~has_line_masks.value):
                    blocks.mask_lines(starts)
                    has_line_masks.value = first >= 0
                last = maximum(minimum(last, begun + (_MASKED_RUN - 1) * line.advance), begun)
                blocks.run_partial(source, result, at, last, stop)


class _Blocks:
    def __init__(self, k: Kernel, spec: BlockSpec, p: BlockParameters) -> None:
        self.k, self.spec, self.p, self.line = k, spec, p, spec.line
        self.rules, self.dtype = Rules(spec.statistic, p.gaps), spec.statistic.dtype
        self.size, self.flags = self.dtype.itemsize, integer(self.dtype.bits, signed=True)
        self.lines, self.vector_bytes = spec.lines, self.line.lanes * self.size
        # The result in each lane. With stride 2, lanes stay in their 128-bit blocks until stored.
        lanes, _, stride, channels = self.line
        is_packed = (stride, channels) == (2, 1) and lanes > 1
        block = k.target.shuffle_block(self.dtype.bits)
        self.order = pack_order(lanes, block) if is_packed else list(range(lanes))
        # All ones for padding: a flag for each line, and a vector for each tap.
        self.line_masks = k.stack(self.lines * self.size)
        self.tap_masks = k.stack(len(self.line.taps) * self.vector_bytes, 64)
        self.masked_at, self.offsets = Variable(k.constant(-1)), k.stack(8 * self.lines)

    def mask_lines(self, starts: Sequence[Value]) -> None:
        with self.k.loop(0, self.lines) as number:
            outside = self.k.constant(0)
            for field, (axis, start) in enumerate(zip(self.p.outer, starts, strict=True), 1):
                cell = start + self._listed(number, field)
                outside |= cell | axis.length - 1 - cell
            (self.line_masks + number * self.size).store(convert(outside >> 63, self.flags))

    def run_whole(self, source: Pointer, result: Pointer, at: Variable[Value], last: Value) -> None:
        """Moves `at` past `last`, or up to a block that has both special cells and others."""
        k, spec, rules, limit = self.k, self.spec, self.rules, Variable(last)
        lines = [(source + self._listed(number, 0)).opaque() for number in range(self.lines)]
        rows = [(result + n * self.p.outer[-1].result_step).opaque() for n in range(spec.rows)]
        unread = lines[-spec.rows * spec.row_step * spec.slab_lines :] if spec.rows > 1 else lines
        with k.repeat_while(lambda: at.value <= limit.value):
            offset = at.value * (self.line.stride * self.size)
            for line in unread:
                (line + offset + self.p.ahead).prefetch(self.line.stride * self.vector_bytes)
            # Loads that were kept from this test for the network would be spilled.
            tested = offset.opaque() if spec.rows > 1 else offset
            cover = self._cover([line + tested for line in lines])

            def store(values: Sequence[Value]) -> None:
                for row, value in zip(rows, values, strict=True):
                    prefetch_stores(row + at.value * self.size, self.vector_bytes)
                    (row + at.value * self.size).store(value)
                at.value += self.line.advance

            special, plain = k.branch(pairwise([*map(rules.is_special, cover)], operator.or_).any())
            with special:
                mixed, empty = k.branch(
                    (~pairwise([*map(rules.is_missing, cover)], operator.and_)).any()
                )
                with mixed:
                    limit.value = k.constant(-1)
                with empty:
                    store([rules.fill.splat(self.line.lanes)] * spec.rows)
            with plain:
                slabs = self._slabs([self._taps(line + offset) for line in lines])
                store([*map(self._in_order, rules.whole(slabs, spec.windows))])

    def run_partial(
        self, source: Pointer, result: Pointer, at: Variable[Value], last: Value, stop: Value
    ) -> None:
        """Moves `at` past `last`. If there are several blocks, none may have padding."""
        k, lanes, pace = self.k, self.line.lanes, self.line.stride * self.size
        self._mask_taps(first := at.value)
        base = self._readable(source + first * pace)
        with k.repeat_while(lambda: at.value <= last):
            # A zero that LLVM cannot see, or it would combine the masks early and spill them.
            cells, outside, zero = [], [], at.value.opaque() - at.value
            line_masks, tap_masks = self.line_masks + zero, self.tap_masks + zero
            for number in range(self.lines):
                offset = (self.offsets + 8 * number).load(I64) + (at.value - first) * pace
                cells.append(self._taps(base + offset))
                flag = (line_masks + number * self.size).load(self.flags)
                places = (tap_masks + n * self.vector_bytes for n in range(len(cells[-1])))
                outside.append([place.load(self.flags, lanes) | flag for place in places])
            values = self.rules.partial(self._slabs(cells), self._slabs(outside), self.spec.windows)
            for row, value in enumerate(values):
                place = result + row * self.p.outer[-1].result_step + at.value * self.size
                store_first(place, self._in_order(value), stop - at.value)
            at.value += self.line.advance

    def _listed(self, line: Operand, field: int) -> Value:
        word = 2 * len(self.line.taps) + line * (1 + len(self.p.outer)) + field
        value: Value = (self.p.table + 8 * word).load(I64)
        return value

    def _mask_taps(self, at: Value) -> None:
        k, p, lanes = self.k, self.p, self.line.lanes
        # All the blocks inside a line have the same masks.
        alike = select((at >= p.first_inside) & (at <= p.last_inside), p.first_inside, at)
        with k.when(alike.differs(self.masked_at.value)), k.loop(0, len(self.line.taps)) as tap:
            self.masked_at.value, order = alike, k.vector(self.order, self.flags)
            edges = ((p.table + 16 * tap + side).load(I64) - at for side in (0, 8))
            first, stop = (convert(maximum(minimum(e, lanes), 0), self.flags) for e in edges)
            mask = select((order < first) | (order >= stop), order.constant(-1), 0)
            (self.tap_masks + tap * self.vector_bytes).store(mask)

    def _readable(self, corner: Pointer) -> Pointer:
        """Sets `offsets` to a block's lines, which are copied if they would leave the array."""
        k, reach = self.k, self.line.reach * self.size
        start = corner - k.array(0)
        is_safe = (start >= 0) & (start + self._listed(self.lines - 1, 0) + reach <= self.p.extent)
        in_place, copied = k.branch(is_safe, usually=True)
        with in_place:
            for line in range(self.lines):
                (self.offsets + 8 * line).store(self._listed(line, 0))
        with copied, k.loop(0, self.lines) as number:
            (self.offsets + 8 * number).store(number * reach)
            first = start + self._listed(number, 0)
            low, high = maximum(first, 0), minimum(first + reach, self.p.extent)
            copy_bytes(k.scratch + (number * reach + low - first), k.array(0) + low, high - low)
        return corner.if_else(is_safe, k.scratch)

    def _cover(self, lines: Sequence[Pointer]) -> list[Value]:
        """The fewest vectors that hold every tap."""
        lanes, every = self.line.lanes, {n for tap in self.line.taps for n in self.line.loads(tap)}
        starts, covered = [], 0
        for start in sorted(every):
            if start + lanes > covered:
                starts.append(min(max(start, covered), max(every)))
                covered = starts[-1] + lanes
        return [(line + n * self.size).load(self.dtype, lanes) for line in lines for n in starts]

    def _taps(self, start: Pointer) -> list[Value]:
        line, found = self.line, []
        lanes, taps, stride, channels = line
        for tap in taps:
            places = [start + element * self.size for element in line.loads(tap)]
            if has_interleaved_access(self.k.target) and channels == 1 < lanes and stride <= 4:
                found.append(load_deinterleaved(places[0], self.dtype, lanes, stride)[tap % stride])
                continue
            vectors = [place.load(self.dtype, lanes) for place in places]
            wanted = [
                line.element(n, tap % stride) if n < line.advance else None for n in self.order
            ]
            found.append(pick(vectors, wanted).fenced() if stride > 1 else vectors[0])
        return found

    def _slabs(self, lines: Slabs) -> Slabs:
        count = self.spec.slab_lines
        starts = range(0, len(lines), count)
        return [[cell for line in lines[at : at + count] for cell in line] for at in starts]

    def _in_order(self, value: Value) -> Value:
        return pick([value.fenced()], inverse(self.order))
