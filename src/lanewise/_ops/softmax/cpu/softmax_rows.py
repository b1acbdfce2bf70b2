"""Generates a softmax along contiguous rows.

Each pass runs over a group of rows, which stays in the cache. Their lanes are then reduced
together, and what follows from a peak or a sum is found for all of them in one vector.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lanewise._codegen.cpu.tasks import STORES_AHEAD, Kernel
from lanewise._codegen.trees import pairwise
from lanewise._core.dtypes import integer
from lanewise._ir import Operand, Value, Variable, convert, maximum, reduce_each, select, split
from lanewise._ops.softmax.cpu.groups import Group, Rows, each_group
from lanewise._ops.softmax.cpu.sizing import VECTORS_IN_FLIGHT, Parameters, RowsSpec
from lanewise._ops.softmax.math import Sums, Values, formula_for, least_peak


@Kernel.generator
def generate(k: Kernel, spec: RowsSpec) -> None:
    p: Parameters = k.read(k.slots)
    passes = _Passes(k, spec, p)
    with each_group(k, spec.stage, p) as group:
        passes.run(group)


class _Passes:
    def __init__(self, k: Kernel, spec: RowsSpec, p: Parameters) -> None:
        self.k, self.is_ragged, self.length, self.group = k, spec.is_ragged, p.along.length, p.group
        self.formula, self.working = formula_for(spec.stage), spec.stage.working
        self.lanes = k.target.lanes(self.working.bits)
        self.wide = self.lanes * VECTORS_IN_FLIGHT
        self.zero = k.constant(0, self.working, self.lanes)
        # For each sum, a vector for each row. Rows that a group lacks must hold nothing slow.
        self.partials = [self._on_stack(self.lanes) for _ in range(self.formula.sums)]
        for partial in self.partials:
            with k.loop(0, self.lanes) as row:
                partial.at(row).store(self.zero.constant(1))

    def run(self, group: Group) -> None:
        k, formula = self.k, self.formula
        inputs, results = (
            [x._replace(along=x.dtype.itemsize) for x in side]
            for side in (group.inputs, group.results)
        )
        kept = results if formula.keeps_terms else []
        if kept and kept[0].dtype != self.working:
            size = self.working.itemsize
            kept = [Rows(k.scratch, self.working, self.working, self.length * size, size)]
        reference: Values = ()
        if formula.reference:
            with k.loop(0, group.size) as row:
                self.partials[0].at(row).store(self._peaks(inputs[0].at(row)))
            reference = formula.reference(self._reduce(self.partials[0], maximum))
        if formula.terms:
            of_row = self._by_row(reference)
            with k.loop(0, group.size) as row:
                # This pass has the most to compute, so memory is kept busy meanwhile.
                ahead = [x.at(row + self.group) for x in inputs]
                ahead += [_stores_ahead(y.at(row)) if y in kept else y.at(row) for y in results]
                sources, keep = ([x.at(row) for x in side] for side in (inputs, kept))
                sums = self._sums(of_row(row), sources, keep, ahead)
                for partial, value in zip(self.partials, sums, strict=True):
                    partial.at(row).store(value)
            sums = [self._reduce(partial, operator.add) for partial in self.partials]
        else:
            sums = group.read_summaries(self.lanes)
        factors = formula.factors(reference, sums)
        if not formula.result:
            group.write_summaries(factors)
            return
        of_row = self._by_row(factors)
        with k.loop(0, group.size) as row:
            self._results(of_row(row), [x.at(row) for x in kept or inputs], results[0].at(row))

    def _peaks(self, x: Rows) -> Value:
        peak = Variable(least_peak(self.k, self.working, self.lanes))

        def step(at: Value, lanes: int) -> None:
            vectors = split(x.at(0, at).load(lanes), self.lanes)
            peak.value = maximum(pairwise(vectors, maximum), peak.value)

        self._whole_vectors(step)
        if self.is_ragged:
            step(self.length - self.lanes, self.lanes)
        return peak.value

    def _sums(
        self, reference: Values, inputs: Sequence[Rows], kept: Sequence[Rows], ahead: Sequence[Rows]
    ) -> Values:
        sums, last = Sums([self.zero] * self.formula.sums), self.length - self.lanes
        assert self.formula.terms
        terms_at = functools.partial(_apply, self.formula.terms, reference, inputs)

        def step(at: Value, lanes: int) -> None:
            for each in ahead:
                each.at(0, at).start.prefetch(lanes * each.dtype.itemsize)
            terms = terms_at(at, lanes)
            for each in kept:
                each.at(0, at).store(terms[0])
            sums.add([pairwise(split(term, self.lanes), operator.add) for term in terms])
            if lanes == self.wide:
                sums.carry_at(at // lanes)

        # The last vector overlaps the one before it. It is read first, since that may be replaced.
        tail = terms_at(last, self.lanes) if self.is_ragged else ()
        self._whole_vectors(step)
        if tail:
            numbers = self.k.iota(integer(self.working.bits, signed=True), self.lanes)
            is_new = numbers >= convert(-self.length & self.lanes - 1, numbers.dtype)
            sums.add([select(is_new, term, 0) for term in tail])
            for each in kept:
                each.at(0, last).store(tail[0])
        return sums.values

    def _results(self, factors: Values, inputs: Sequence[Rows], y: Rows) -> None:
        assert self.formula.result
        result_at = functools.partial(_apply, self.formula.result, factors, inputs)
        last = self.length - self.lanes
        tail = [result_at(last, self.lanes)] if self.is_ragged else []
        self._whole_vectors(lambda at, lanes: y.at(0, at).store(result_at(at, lanes)))
        for value in tail:
            y.at(0, last).store(value)

    def _whole_vectors(self, step: Callable[[Value, int], None]) -> None:
        start: Operand = 0
        for lanes in (self.wide, self.lanes):
            with self.k.loop(start, stop := self.length & -lanes, lanes) as at:
                step(at, lanes)
            start = stop

    def _reduce(self, partial: Rows, combine: Callable[[Value, Value], Value]) -> Value:
        """One lane for each row."""
        bundles = [(partial.at(row).load(self.lanes),) for row in range(self.lanes)]
        return reduce_each(bundles, lambda first, second: (combine(first[0], second[0]),))[0]

    def _by_row(self, vectors: Values) -> Callable[[Value], Values]:
        """Puts vectors in memory, from which a load can broadcast one row's lane."""
        held = self._on_stack(max(len(vectors), 1))
        for number, vector in enumerate(vectors):
            held.at(number).store(vector)
        return lambda row: [held.at(number, row).load(1) for number in range(len(vectors))]

    def _on_stack(self, vectors: int) -> Rows:
        size, start = self.working.itemsize, self.k.stack(vectors * self.k.target.lanes(8), 64)
        return Rows(start, self.working, self.working, self.lanes * size, size)


def _stores_ahead(y: Rows) -> Rows:
    return y._replace(start=y.start + STORES_AHEAD)


def _apply(
    function: Callable[[Values, Values], Any],
    constants: Values,
    inputs: Sequence[Rows],
    at: Value,
    lanes: int,
) -> Any:
    vectors = [x.at(0, at).load(lanes) for x in inputs]
    return function([constant.splat(lanes) for constant in constants], vectors)
