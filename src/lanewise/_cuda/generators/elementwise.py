"""Generates the activations, from the CPU's own formulas; and copies and fills."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise._core.activation import traits_of
from lanewise._core.dtypes import BF16, U8, U16, U32, integer
from lanewise._core.target import Target
from lanewise._cuda.elementwise import COPY, FILL, TABLE, Spec
from lanewise._cuda.generators.kernel import Item, Kernel, each_item
from lanewise._ir import Value, Variable, convert, split
from lanewise._ir.grid import pack
from lanewise._math.activations import Cases, Formula, evaluate, formula
from lanewise._runtime.grid import Outline


def generate(outline: Outline, target: Target) -> Any:
    k, spec = Kernel(__name__, outline, target), outline.spec
    assert isinstance(spec, Spec)
    walk, words = k.parameters
    bits = integer(spec.working.bits, signed=False)
    parameters = [convert(word, bits).view(spec.working) for word in words]
    if spec.name == TABLE:
        # Arguments are read one address at a time, and shared memory a warp's worth at a time.
        table = k.shared(256)
        with k.phase() as thread, k.when(thread < 64):
            (table + 4 * thread).store((k.rest + 4 * thread).load(U32))

    def compute(inputs: Sequence[Value]) -> Value:
        if spec.name == COPY:
            return inputs[0]
        if spec.name == FILL:
            return parameters[0].splat(walk.lanes)
        if spec.name == TABLE:
            codes = split(inputs[0].view(U8), 1)
            return pack([(table + convert(code, k.index_type)).load(U8) for code in codes])
        value = _apply(
            k, formula(spec.name), [convert(x, spec.working) for x in inputs], parameters
        )
        if spec.result == BF16 and traits_of(spec.name).only_selects:
            return convert(value.view(U32) >> 16, U16)  # There is nothing to round.
        return convert(value, spec.result)

    def read(item: Item) -> list[Value]:
        return [item.load(*pair) for pair in enumerate(spec.sources)]

    each_item(k, walk, read, lambda item, inputs: item.store(len(inputs), compute(inputs)))
    return k.close()


def _apply(
    k: Kernel,
    function: Callable[..., Formula],
    inputs: Sequence[Value],
    parameters: Sequence[Value],
) -> Value:
    """Rare lanes go through one scalar copy of their formula, which needs far fewer registers."""
    lanes = inputs[0].lanes
    cases = function(*inputs, *(parameter.splat(lanes) for parameter in parameters))
    if not isinstance(cases, Cases) or lanes == 1:
        return evaluate(cases)
    result, waiting = Variable(inputs[0]), [Variable(x) for x in inputs]
    ordinary, rare = k.branch(~cases.is_rare.any(), usually=True)
    with ordinary:
        result.value = cases.ordinary()
    with rare, k.loop(0, lanes):
        # Registers cannot be indexed, so the lanes rotate past the first.
        scalars = [split(x.value, 1) for x in waiting]
        value = evaluate(function(*(each[0] for each in scalars), *parameters))
        result.value = pack([*split(result.value, 1)[1:], value])
        for x, each in zip(waiting, scalars, strict=True):
            x.value = pack([*each[1:], each[0]])
    return result.value
