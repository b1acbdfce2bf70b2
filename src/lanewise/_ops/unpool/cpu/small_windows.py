"""Generates `index_windows`: `max_unpool` and `max_pool_grad` for small windows."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lanewise._codegen.cpu.axes import PooledAxis
from lanewise._codegen.cpu.expansion.kernel import Action, Entry, Expansion, Placed, Stager, Term
from lanewise._codegen.cpu.expansion.sizing import ExpansionSpec
from lanewise._codegen.cpu.tasks import Kernel
from lanewise._codegen.trees import sum_in_order
from lanewise._core.dtypes import F32, F64, I32, I64, U32, integer
from lanewise._ir import Value, Variable, convert, decrement_where, maximum, minimum, select


@Kernel.generator
def generate(k: Kernel, spec: ExpansionSpec) -> None:
    Expansion(k, spec, ValuesAtIndices).generate()


class ValuesAtIndices(Action):
    """Gives a cell the values whose index equals its own. Each index must lie in its window."""

    def __init__(self, spec: ExpansionSpec, number: Value, first_index: Value) -> None:
        super().__init__(spec, number, first_index)
        self._misses = Variable(self.k.constant(0, U32, spec.lanes))
        self._all_bits = Variable(self.k.constant(0, I64, spec.lanes))
        self.parts, self.note_types = (self.staged, U32), (U32, U32)

    def neutral(self) -> Entry:
        lanes = self.spec.lanes
        return self.k.constant(0, self.staged, lanes), self.k.constant(-1, U32, lanes)

    def notes(self, axis: PooledAxis, window: Value) -> Entry:
        """The window's first cell, and the distance to its last."""
        start = axis.start(window)
        first, stop = maximum(start, 0), minimum(start + axis.extent, axis.length)
        return convert(first, U32), convert(stop - 1 - first, U32)

    def stager(self, outer: Sequence[Placed]) -> Stager:
        lines = [self.first_index]
        for (axis, window), (size, _) in zip(outer, self.spec.windows, strict=False):
            cells = [axis.clamp(axis.start(window) + tap) for tap in range(size)]
            lines = [line + cell * axis.index_step for line in lines for cell in cells]
        starts = [convert(line, U32).splat(self.spec.lanes) for line in lines]

        def stage(loaded: Entry, notes: Entry) -> Entry:
            (value, index), (first, reach) = self._narrowed(loaded), notes
            distance = functools.reduce(minimum, [index - first - start for start in starts])
            self._misses.value |= maximum(distance, reach) ^ reach
            return value, index

        return stage

    def unstaged(self, loaded: Entry) -> Entry:
        self._misses.value += 1  # Counted as a miss until one of its cells matches.
        return self._narrowed(loaded)

    def _narrowed(self, loaded: Entry) -> Entry:
        value, wide = loaded
        if wide.dtype.bits == 64:
            self._all_bits.value |= wide.view(I64)
        index = convert(wide, I32).view(U32)
        if self.kind == "store":
            return value.view(self.staged), index
        return convert(value, self.staged) + 0.0, index

    def cell(self, terms: Sequence[Term], origin: Value, offset: Value) -> Value:
        hits = [((index - origin).fenced().equals(offset), value) for (value, index), _ in terms]
        for is_hit, _ in [] if self.spec.is_staged else hits:
            self._misses.value = decrement_where(is_hit, self._misses.value)
        if self.kind == "store":
            cell = convert(self.number, integer(self.dtype.bits, signed=False))
            for is_hit, value in hits:
                cell = select(is_hit, value, cell)
            return cell
        # A sum of two float32 rounds the same without float64.
        wide = F64 if self.dtype == F32 and len(hits) > 2 else self.staged
        addends = [convert(select(is_hit, value, 0).fenced(), wide) for is_hit, value in hits]
        return convert(sum_in_order(addends), self.dtype)

    def stop_if_mismatched(self) -> None:
        is_mismatched = self._misses.value.differs(0).any()
        is_mismatched |= (self._all_bits.value >> 31).differs(0).any()
        with self.k.when(is_mismatched, rarely=True):
            self.k.finish(1)
