"""Generates a softmax on a GPU. A team's threads take turns along a row, once for each pass."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise._codegen.cuda.kernel import Kernel
from lanewise._codegen.trees import pairwise
from lanewise._ir import Value, Variable, convert, maximum, select
from lanewise._ir.grid import Memory
from lanewise._ops.softmax.cuda.sizing import UNROLL, TeamParameters, TeamSpec
from lanewise._ops.softmax.math import Sums, Values, formula_for, least_peak
from lanewise._runtime.grid import THREADS

_FAN_IN = 16  # Values that one thread combines between two barriers.


@Kernel.generator
def generate(k: Kernel, spec: TeamSpec) -> None:
    formula, working = formula_for(spec.stage), spec.stage.working
    peaks = _Exchange(k, spec, maximum)
    totals = [_Exchange(k, spec, operator.add) for _ in range(formula.sums)]

    def reference_of(row: _Row) -> Values:
        return formula.reference(peaks.take(row)) if formula.reference else ()

    if formula.reference:
        with _phase(k, spec) as row:
            peak = Variable(least_peak(k, working, 1))
            with row.turns() as (_, cells):
                found = pairwise([inputs[0] for _, inputs in cells], maximum)
                peak.value = maximum(found, peak.value)
            peaks.give(row, peak.value)
        peaks.narrow()
    if formula.terms:
        with _phase(k, spec) as row:
            reference, running = reference_of(row), Sums([k.zeros(working)] * formula.sums)
            with row.turns() as (turn, cells):
                terms = [
                    [select(at < row.length, term, 0) for term in formula.terms(reference, inputs)]
                    for at, inputs in cells
                ]
                running.add([pairwise(each, operator.add) for each in zip(*terms, strict=True)])
                running.carry_at(turn)
            for total, value in zip(totals, running.values, strict=True):
                total.give(row, value)
        for total in totals:
            total.narrow()
    with _phase(k, spec) as row:
        reference, summaries = reference_of(row), row.starts[len(spec.stage.elements) :]
        if formula.terms:
            factors = formula.factors(reference, [total.take(row) for total in totals])
        else:
            factors = formula.factors((), [place.load(working) for place in summaries])
        if not formula.result:
            with k.when(row.member.equals(0)):
                for place, value in zip(summaries, factors, strict=True):
                    place.store(value)
            return
        with row.turns() as (_, cells):
            for at, inputs in cells:
                with k.when(at < row.length):
                    if formula.keeps_terms and formula.terms:
                        inputs = formula.terms(reference, inputs)
                    value = convert(formula.result(factors, inputs), spec.stage.result)
                    row.place(len(spec.stage.inputs), at).store(value)


class _Row:
    """A thread's place in its team, and that team's row."""

    def __init__(self, k: Kernel, spec: TeamSpec, team: Value, member: Value) -> None:
        p: TeamParameters = k.parameters
        self.k, self.spec, self.team, self.member = k, spec, team, member
        self.length, self._strides = p.along
        offsets = k.offsets(k.block * (THREADS // spec.size) + team, p.rows)
        self.starts: list[Memory] = list(map(operator.add, p.places, offsets))

    def place(self, array: int, at: Value) -> Memory:
        place: Memory = self.starts[array] + at * self._strides[array]
        return place

    @contextmanager
    def turns(self) -> Iterator[tuple[Value, list[tuple[Value, Values]]]]:
        """Loops over a few positions at a time, with their inputs. Extras repeat the first."""
        size, stage = self.spec.size, self.spec.stage
        with self.k.loop(self.member, self.length, size * UNROLL) as first:
            cells: list[tuple[Value, Values]] = []
            for at in (first + n * size for n in range(UNROLL)):
                read = select(at < self.length, at, first)
                loaded = [self.place(n, read).load(dtype) for n, dtype in enumerate(stage.inputs)]
                cells.append((at, [convert(value, stage.working) for value in loaded]))
            yield first // (size * UNROLL), cells


@contextmanager
def _phase(k: Kernel, spec: TeamSpec) -> Iterator[_Row]:
    teams = THREADS // spec.size
    with k.phase() as thread:
        if spec.is_contiguous:
            team, member = thread // spec.size, thread % spec.size
        else:
            team, member = thread % teams, thread // teams
        with k.when(k.block * teams + team < k.parameters.count):
            yield _Row(k, spec, team, member)


class _Exchange:
    """Combines a value from each member of a team, through shared memory."""

    def __init__(self, k: Kernel, spec: TeamSpec, combine: Callable[[Value, Value], Value]) -> None:
        self.k, self.spec, self.combine, self.dtype = k, spec, combine, spec.stage.working
        self.memory = k.shared(THREADS * self.dtype.itemsize)

    def give(self, row: _Row, value: Value) -> None:
        self._place(row, row.member).store(value)

    def narrow(self) -> None:
        """Leaves a team few enough values for each member to combine them all."""
        if self.spec.size > _FAN_IN:
            with _phase(self.k, self.spec) as row, self.k.when(row.member < _FAN_IN):
                members = [row.member + n for n in range(0, self.spec.size, _FAN_IN)]
                self.give(row, self._combined(row, members))

    def take(self, row: _Row) -> Value:
        return self._combined(row, list(map(self.k.index, range(min(self.spec.size, _FAN_IN)))))

    def _combined(self, row: _Row, members: Values) -> Value:
        return pairwise([self._place(row, n).load(self.dtype) for n in members], self.combine)

    def _place(self, row: _Row, member: Value) -> Memory:
        size = self.spec.size
        if self.spec.is_contiguous:
            return self.memory + (row.team * size + member) * self.dtype.itemsize
        return self.memory + (member * (THREADS // size) + row.team) * self.dtype.itemsize
