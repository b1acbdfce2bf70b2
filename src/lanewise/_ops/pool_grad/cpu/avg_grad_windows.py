"""Generates `spread_windows`: `avg_pool_grad` for small windows."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence

from lanewise._codegen.cpu.axes import PooledAxis
from lanewise._codegen.cpu.expansion.kernel import Action, Entry, Expansion, Placed, Stager, Term
from lanewise._codegen.cpu.expansion.sizing import ExpansionSpec
from lanewise._codegen.cpu.tasks import Kernel
from lanewise._codegen.trees import product, sum_in_order
from lanewise._ir import Value, convert


@Kernel.generator
def generate(k: Kernel, spec: ExpansionSpec) -> None:
    Expansion(k, spec, AverageTerms).generate()


class AverageTerms(Action):
    """Adds `dy / count` over a cell's windows, in `spread_lines`' order, for the same bits."""

    def __init__(self, spec: ExpansionSpec, number: Value, first_index: Value) -> None:
        super().__init__(spec, number, first_index)
        self.parts = self.note_types = (self.staged,)

    def neutral(self) -> Entry:
        return (self.k.constant(0, self.staged, self.spec.lanes),)

    def notes(self, axis: PooledAxis, window: Value) -> Entry:
        divisor = self.number if self.kind == "share" else _count(axis, window)
        return (convert(divisor, self.staged),)

    def stager(self, outer: Sequence[Placed]) -> Stager:
        counts = [_count(*placed) for placed in outer if self.kind != "share"]
        count = convert(product([self.k.constant(1), *counts]), self.staged)
        return lambda dy, notes: self._share(dy, notes[0] * count)

    def unstaged(self, loaded: Entry) -> Entry:
        cells = self.k.constant(math.prod(size for size, _ in self.spec.windows))
        divisor = self.number if self.kind == "share" else cells
        return self._share(loaded, convert(divisor, self.staged))

    def _share(self, loaded: Entry, count: Value) -> Entry:
        # Adding zero turns -0 into 0, as a sum that starts from zero would.
        return (convert(loaded[0], self.staged) / count + 0.0,)

    def cell(self, terms: Sequence[Term], origin: Value, offset: Value) -> Value:
        by_column = operator.attrgetter("column")
        columns = itertools.groupby(sorted(terms, key=by_column), by_column)
        sums = [sum_in_order([term.entry[0] for term in each]) for _, each in columns]
        return convert(sum_in_order(sums), self.dtype)


def _count(axis: PooledAxis, window: Value) -> Value:
    return axis.counted(axis.start(window), axis.start(window) + axis.extent)
