"""Generates the kernel that runs an elementwise expression, be it one activation or a fused chain.

The hot loop takes several vectors at once, as long as all their lanes are ordinary. Line ends
and stretches with a rare lane go one vector at a time, through the same ordinary formulas.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

from lanewise._codegen.cpu.tasks import STORES_AHEAD, Kernel
from lanewise._core.dtypes import F32, U8
from lanewise._core.target import Target
from lanewise._ir import (
    Pointer,
    Value,
    Variable,
    finish_streaming,
    in_step,
    join,
    minimum,
    select,
    split,
    stream,
    translate,
)
from lanewise._ops.elementwise.cpu.lines import OVERREAD, Line
from lanewise._ops.elementwise.cpu.sizing import ElementwiseSpec, LineParameters
from lanewise._ops.elementwise.cpu.totals import Total
from lanewise._ops.elementwise.definition import definition_of
from lanewise._ops.elementwise.expression import Expression, working_type
from lanewise._ops.elementwise.math.cases import Halves
from lanewise._ops.elementwise.math.evaluation import Constants, Evaluation
from lanewise._runtime.abi import CACHE_LINE

_SHORTEST_ALIGNED = 512  # Below this many elements, a separate start costs more than it saves.


@Kernel.generator
def generate(k: Kernel, spec: ElementwiseSpec) -> None:
    p: LineParameters = k.read(k.slots)
    words = k.array(len(spec.arrays)) if p.constants is None else p.constants
    constants, lanes = _constants(k, spec.expression, words), _lanes(spec.expression, k.target)
    wide = lanes * _vectors_in_flight(spec.expression, k.target)
    bases = [k.array(number) for number in range(len(spec.arrays))]
    with k.tasks([axis.length for axis in p.outer]) as indices:
        steps, lines = list(zip(indices, p.outer, strict=True)), []
        for number, base in enumerate(bases):
            start = base + sum(index * axis.strides[number] for index, axis in steps)
            lines.append(Line(k, p, number, start))
        done = sum(index * axis.advance for index, axis in steps)
        _Piece(k, lines, constants, lanes, wide).run(minimum(p.line.length - done, p.piece))
    if spec.streams:
        finish_streaming(k)


def _constants(k: Kernel, expression: Expression, words: Pointer) -> Constants:
    table = k.stack(256)
    if any(term.op == "lookup" for term in expression.terms):
        table.store(
            words.load(U8, 256)
        )  # A private copy, which LLVM can see that no store changes.
    parameters = {
        int(term.detail): (words + 8 * int(term.detail)).load(term.dtype)
        for term in expression.terms
        if term.op == "parameter"
    }
    return Constants(parameters, functools.partial(translate, table))


def _lanes(expression: Expression, target: Target) -> int:
    """So many of the widest values that vary fill a register."""
    varies: list[bool] = []
    for term in expression.terms:
        varies.append(term.op == "input" or any(varies[number] for number in term.operands))
    widths = (
        working_type(t.dtype).bits for t, v in zip(expression.terms, varies, strict=True) if v
    )
    return target.lanes(max(widths, default=64))


def _vectors_in_flight(expression: Expression, target: Target) -> int:
    """Enough to hide latency, and few enough for the registers."""
    if not target.has_fma:
        return 1
    if expression.only_activation is None:
        # On x86 a few spills cost less than waiting does, but a very long loop is slow to compile.
        return 4 if expression.cost < (24 if target.has_memory_operands else 2) else 2
    term = expression.terms[expression.only_activation]
    definition = definition_of(term.op)
    if not target.has_memory_operands and definition.cost > 2:
        usual = 2  # On NEON, a long formula's constants take half of the registers.
    elif term.op.endswith("_grad"):
        return 4 if target.has_spare_registers else definition.grad_unroll
    elif target.has_spare_registers:
        variants = (each.detail for each in expression.terms if each.op == "variant")
        is_long = definition.is_long_chain(*variants)
        if target.has_cheap_spills:
            return 8 if is_long else 4
        usual = 8 if is_long and term.dtype == F32 else 4
    else:
        usual = definition.unroll
    return usual // 2 if term.dtype.bits in definition.crowded.get(target.name, ()) else usual


class _Piece:
    """Emits the work on one task's piece of a line."""

    def __init__(
        self, k: Kernel, lines: Sequence[Line], constants: Constants, lanes: int, wide: int
    ) -> None:
        self.k, self.constants, self.lanes, self.wide = k, constants, lanes, wide
        self.expression: Expression = k.spec.expression
        count = len(lines) - len(self.expression.results)
        self.inputs, self.results = lines[:count], lines[count:]
        self.totals = {
            line: Total(line.start, line.access.reduction, lanes)
            for line in self.results
            if line.access.reduction
        }
        # AMD's cores store whole cache lines quicker without a prefetch.
        self.prefetches = k.target.prefetches_stores or not k.target.stores_whole_lines

    def run(self, count: Value) -> None:
        k, first = self.k, self.results[0]
        for line in self.inputs:
            line.prepare(count, self.lanes, self.wide)
        # A short first stretch brings the stores to the start of a cache line. A loop that reduces
        # has none, since the order of its additions would then depend on the address.
        gap = (-first.start.address & CACHE_LINE - 1) // first.dtype.itemsize
        head = k.constant(0) if self.totals else select(count >= _SHORTEST_ALIGNED, gap, 0)
        self.is_aligned = (first.place(head).address & CACHE_LINE - 1).equals(0)
        # Unless a result replaces an input, a line's ends are whole vectors that overlap the rest.
        pairs = itertools.product(self.inputs, self.results)
        apart = ((x.start - y.start).differs(0) for x, y in pairs)
        may_overlap = functools.reduce(operator.and_, apart, count >= self.lanes)
        last = select(may_overlap, count - self.lanes, count)
        done, stop = Variable(k.constant(0)), Variable(head)
        with k.repeat_while(lambda: done.value < count):
            with k.loop(done.value, stop.value, self.lanes) as at:
                left = select(may_overlap, self.lanes, stop.value - at)
                self._one_vector(minimum(at, last), left, at, stop.value)
            done.value = self._while_ordinary(stop.value, count)
            stop.value = minimum(done.value + self.wide, count)
        for total in self.totals.values():
            total.store(count)

    def _one_vector(self, at: Value, left: Value, start: Value, stop: Value) -> None:
        """Takes `left` elements from `at`, of which those from `start` to `stop` are new."""
        inputs = [line.load_first(at, self.lanes, left) for line in self.inputs]
        values = Evaluation(self.expression, inputs, self.constants, self.lanes).results()
        for line, value in zip(self.results, values, strict=True):
            if line in self.totals:
                self.totals[line].add_lanes(value, start - at, stop - at)
            else:
                line.store_first(at, value, left)

    def _while_ordinary(self, start: Value, count: Value) -> Value:
        """Returns where it stopped."""
        overread = OVERREAD * any(abs(line.access.step) > 1 for line in self.inputs)
        k, done, last = self.k, Variable(start), Variable(count - (self.wide + overread))
        with k.repeat_while(lambda: done.value <= last.value):
            evaluation, only = self._evaluation(done.value), self.expression.only_activation
            if only is not None and isinstance(evaluation.formula(only), Halves):
                self._overlap(evaluation, only, done, last.value)
            elif (has_rare := evaluation.has_rare()) is not None:
                rare, ordinary = k.branch(has_rare)
                with rare:
                    last.value = k.constant(-1)
                with ordinary:
                    self._store(evaluation, done)
            else:
                self._store(evaluation, done)
        return done.value

    def _overlap(
        self, first: Evaluation, position: int, done: Variable[Value], last: Value
    ) -> None:
        """Starts the first half of a formula for the next elements before the second for these."""
        halves = first.formula(position)
        assert isinstance(halves, Halves)
        held = list(map(Variable, halves.first))

        def finish(parts: Sequence[Value]) -> None:
            rest = Evaluation(self.expression, (), self.constants, self.wide)
            rest.values[position] = halves.second(*parts)
            self._store(rest, done)

        with self.k.repeat_while(lambda: done.value + self.wide <= last):
            following = self._evaluation(done.value + self.wide).formula(position)
            assert isinstance(following, Halves)
            # LLVM would otherwise put the next elements last, which undoes the overlap.
            both = split(in_step(join([*following.first, *(p.value for p in held)])), self.wide)
            finish(both[len(held) :])
            for part, value in zip(held, both, strict=False):
                part.value = value
        finish([part.value for part in held])

    def _evaluation(self, at: Value) -> Evaluation:
        inputs = [line.load(at, self.wide) for line in self.inputs]
        return Evaluation(self.expression, inputs, self.constants, self.wide, assume_ordinary=True)

    def _store(self, evaluation: Evaluation, done: Variable[Value]) -> None:
        for line, value in zip(self.results, evaluation.results(), strict=True):
            place, size = line.place(done.value), self.wide * line.dtype.itemsize
            if line in self.totals:
                self.totals[line].add(value)
            elif not line.is_plain:
                line.store_first(done.value, value, self.k.constant(self.wide))
            elif self.k.spec.streams and line is self.results[0]:
                streamed, cached = self.k.branch(self.is_aligned, usually=True)
                with streamed:
                    stream(place, value)
                with cached:
                    place.store(value)
            else:
                if self.prefetches:
                    (place + STORES_AHEAD).prefetch(size)
                place.store(value)
        done.value += self.wide
