"""Generates the GPU's kernel for an elementwise expression, from the CPU's own formulas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._codegen.cuda.kernel import Item, Kernel, each_item
from lanewise._core.dtypes import U8, U32, integer
from lanewise._core.target import Target
from lanewise._ir import Value, Variable, convert, pack, split
from lanewise._ops.elementwise.expression import Expression
from lanewise._ops.elementwise.math.evaluation import Constants, Evaluation
from lanewise._runtime.grid import Outline


def generate(outline: Outline, target: Target) -> Any:
    k, expression = Kernel(__name__, outline, target), outline.spec
    assert isinstance(expression, Expression)
    (walk, words), terms = k.parameters, expression.terms
    parameters = {}
    for term in terms:
        if term.op == "parameter":
            bits = convert(words[term.detail], integer(term.dtype.bits, signed=False))
            parameters[int(term.detail)] = bits.view(term.dtype)
    if any(term.op == "lookup" for term in terms):
        # Arguments are read one address at a time, and shared memory a warp's worth at a time.
        table = k.shared(256)
        with k.phase() as thread, k.when(thread < 64):
            (table + 4 * thread).store((k.rest + 4 * thread).load(U32))

    def lookup(codes: Value) -> Value:
        return pack([(table + convert(code, k.index_type)).load(U8) for code in split(codes, 1)])

    def read(item: Item) -> list[Value]:
        inputs = sorted((int(term.detail), term.dtype) for term in terms if term.op == "input")
        return [item.load(*pair) for pair in inputs]

    def write(item: Item, inputs: Sequence[Value]) -> None:
        results = _results(k, expression, inputs, Constants(parameters, lookup), item.lanes)
        for number, value in enumerate(results, len(inputs)):
            item.store(number, value)

    each_item(k, walk, read, write)
    return k.close()


def _results(
    k: Kernel, expression: Expression, inputs: Sequence[Value], constants: Constants, lanes: int
) -> list[Value]:
    """Rare lanes go through one scalar copy of the formulas, which needs far fewer registers."""
    vector = Evaluation(expression, inputs, constants, lanes, assume_ordinary=lanes > 1)
    if lanes == 1 or (has_rare := vector.has_rare()) is None:
        return vector.results()
    dtypes = [expression.terms[position].dtype for position in expression.results]
    results, waiting = [Variable(k.zeros(d, lanes)) for d in dtypes], list(map(Variable, inputs))
    ordinary, rare = k.branch(~has_rare, usually=True)
    with ordinary:
        for result, value in zip(results, vector.results(), strict=True):
            result.value = value
    with rare, k.loop(0, lanes):
        # Registers cannot be indexed, so the lanes rotate past the first.
        firsts = [split(x.value, 1)[0] for x in waiting]
        values = Evaluation(expression, firsts, constants, 1).results()
        for vector_of, last in zip((*waiting, *results), (*firsts, *values), strict=True):
            vector_of.value = pack([*split(vector_of.value, 1)[1:], last])
    return [result.value for result in results]
