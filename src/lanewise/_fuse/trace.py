"""Records what a function does with its arrays.

The function runs on every call, so a step must cost little. Traces therefore walk a tree of the
steps that earlier ones took, and the graph is worked on only where they leave it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from lanewise._core.dtypes import F32, integer
from lanewise._core.layout import Layout, dense
from lanewise._dispatch.operators import Call, prepare
from lanewise._fuse.graph import Graph, Node
from lanewise._fuse.operation import Fused
from lanewise._fuse.reductions import reduce
from lanewise._fuse.rules import Number, Rules, element_type, refusal
from lanewise._ops.elementwise.expression import working_type

MOST_STEPS = 500
_MOST_STATES = 1 << 14
# The narrowest dtypes that hold an int, by its bits. Ints of one class take the same step.
_INT_CLASSES = {n: sum(n > edge for edge in (7, 8, 15, 16, 31, 32, 63)) for n in range(65)}

# A step's name, its static argument, and its operands: numbers, or in a tuple the ordinal of an
# earlier result. Pickled plans hold these, so the names are NumPy's and lanewise's public ones.
Step: TypeAlias = tuple[str, Any, Sequence[Any]]


class State:
    """The graph after some steps. `values` has a node for each result so far, by its ordinal."""

    __slots__ = ("count", "formats", "next", "nodes", "own_numbers", "values")

    def __init__(
        self,
        nodes: Sequence[Node] = (),
        values: Sequence[int] = (),
        formats: Sequence[str] = (),
        own_numbers: Sequence[float] = (),
    ) -> None:
        self.nodes, self.values, self.count = tuple(nodes), tuple(values), len(values)
        self.formats, self.own_numbers = "".join(formats), own_numbers
        self.next: dict[Hashable, State] = {}


class _Tree:
    def __init__(self) -> None:
        self.root, self.size = State(), 0


tree = _Tree()


class Trace:
    """One run of a function. Its operands are tuples that hold an ordinal, or numbers."""

    __slots__ = ("arrays", "numbers", "state", "steps")

    def __init__(self) -> None:
        self.state = tree.root
        self.steps: list[Step] = []
        self.numbers: list[Any] = []
        self.arrays: list[Any] = []  # The inputs.

    def step(self, name: str, operands: Sequence[Any], static: Any = None, key: Any = None) -> int:
        """Returns the ordinal of its last result. `key` stands for a `static` that has no hash."""
        kinds, numbers = [name, key or static], self.numbers
        for operand in operands:
            kind: Any = type(operand)
            if kind is tuple:
                kinds.append(operand)
                continue
            if kind is int:
                kind = (
                    operand < 0,
                    _INT_CLASSES.get((~operand if operand < 0 else operand).bit_length()),
                )
            kinds.append(kind)
            numbers.append(operand)
        try:
            state = self.state.next.get(path := tuple(kinds)) or self._extend(
                path, static, operands
            )
        except BaseException:  # The function may catch the error, and go on.
            del numbers[len(self.state.formats) :]
            raise
        if state.own_numbers:
            numbers += state.own_numbers
        self.state = state
        self.steps.append((name, static, operands))
        return state.count - 1

    def layout(self, ordinal: int) -> Layout:
        return self.state.nodes[self.state.values[ordinal]].layout

    def packed_numbers(self) -> bytes:
        try:
            return struct.pack(self.state.formats, *self.numbers)
        except struct.error:
            return struct.pack(self.state.formats, *(np.asarray(n).item() for n in self.numbers))

    def operation(
        self, outputs: Sequence[int], inputs: Sequence[Layout], has_64_bits: bool = True
    ) -> Fused:
        """Its numbers are fixed."""
        g = Rules(self.state.nodes, self.state.formats)
        results = [self.state.values[ordinal] for ordinal in outputs]
        for number, position in enumerate(() if has_64_bits else results):
            if (dtype := g.dtype(position)).bits == 64:
                narrow = F32 if dtype.is_float else integer(32, signed=dtype.is_signed)
                results[number] = g.cast(position, narrow)
        words = tuple(memoryview(self.packed_numbers()).cast("q"))
        return Fused(tuple(inputs), Graph(tuple(g.nodes), tuple(results)), words)

    def _extend(self, path: tuple[Any, ...], static: Any, operands: Sequence[Any]) -> State:
        state, name = self.state, path[0]
        if len(self.steps) >= MOST_STEPS:
            raise refusal(f"a function of more than {MOST_STEPS} operations", "split it in parts")
        g = Rules(state.nodes, state.formats)
        given: list[Any] = []
        for operand in operands:
            if type(operand) is tuple:
                given.append(state.values[operand[0]])
            else:
                given.append(Number(operand, len(g.formats)))
                g.formats.append("d")
        results = _apply(g, name, given, static)
        values = (*state.values, *([results] if isinstance(results, int) else results))
        tree.size += 1
        if tree.size > _MOST_STATES:  # Traces that are under way keep their part of the old tree.
            tree.root, tree.size = State(), 0
        return state.next.setdefault(path, State(g.nodes, values, g.formats, g.own_numbers))


def _apply(g: Rules, name: str, operands: Sequence[Any], static: Any) -> int | list[int]:
    match name.partition(".")[::2]:
        case ("input" | "constant", _):
            number, shape, strides, dtype = static
            seen = Layout(shape, element_type(dtype, "an array"), strides)
            return g.add(name, dense(shape, seen.dtype, seen.order), (), number)
        case ("ufunc", ufunc):
            return g.ufunc(ufunc, operands)
        case ("lanewise", "prelu_grad"):
            return _prelu_grad(g, operands)
        case ("lanewise", function):
            return g.call(function, operands, static)
        case ("reduce", reduction):
            return reduce(g, reduction, operands[0], *static)
        case ("astype", _):
            return g.cast(operands[0], element_type(static, "astype"))
        case ("full_like", _):
            like = g.nodes[operands[0]].layout
            return g.full(
                like, g.cast(operands[1], element_type(static, name) if static else like.dtype)
            )
        case ("where", _):
            return g.where(*operands)
        case ("concatenate", _):
            return g.concatenate(operands, static)
    rules: dict[str, Callable[[int, Any], int]]
    rules = {"index": g.index, "transpose": g.transpose, "reshape": g.reshape, "copy": g.copy}
    return rules[name](operands[0], static)


def _prelu_grad(g: Rules, operands: Sequence[int]) -> list[int]:
    """An expression, and a sum over the axes that share a slope."""
    call: Any = prepare("prelu_grad", [g.nodes[x].layout for x in operands], {})
    dx, shares = g.inline(call.elementwise(working_type(call.results[0])), operands, [0.0])
    total = reduce(g, "sum", shares, call.shared_axes, None, True, 0)
    return [dx, g.reshape(g.cast(total, call.results[1]), call.outputs[1].shape)]


def describe(
    call: Call, steps: Sequence[Step], outputs: int | Sequence[int], constants: bytes
) -> Fused:
    """Checks a call of recorded steps, as a plan or a call on a GPU makes it."""
    trace = Trace()
    for name, static, operands in steps:
        trace.step(name, operands, static, repr(static) if isinstance(static, dict) else None)
    is_single = isinstance(outputs, int)
    ordinals = [outputs] if isinstance(outputs, int) else outputs
    fused = trace.operation(ordinals, call.inputs, call.has_64_bits)
    return replace(fused, constants=constants, is_single=is_single)
