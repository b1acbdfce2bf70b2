"""What each operation of a traced function adds to the graph, by NumPy 2's rules.

A rule runs only when a trace takes a step that no earlier one took.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise._core.dtypes import BOOL, BY_NAME, F32, F64, I64, U64, DType
from lanewise._core.layout import Layout, dense
from lanewise._dispatch.operators import prepare
from lanewise._fuse.graph import GraphBuilder, Node, View
from lanewise._ops.concat.operation import Pieces
from lanewise._ops.elementwise.definition import definitions
from lanewise._ops.elementwise.expression import Expression, working_type
from lanewise._ops.elementwise.math.primitives import PRIMITIVES
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.unpool.operation import Indexed

_RENAMED = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"sqrt": "root", "sign": "signum", "fabs": "absolute"},
    **{"floor": "round_down", "ceil": "round_up"},
}
_OF_BOOLS = {
    **dict.fromkeys(["add", "maximum", "logical_or"], "bitwise_or"),
    **dict.fromkeys(["multiply", "minimum", "logical_and"], "bitwise_and"),
    **{"logical_xor": "bitwise_xor", "logical_not": "invert"},
}
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
USE_NUMBERS = "give axes by number, since its arrays are NumPy's"
USE_WHERE = "use numpy.where(condition, a, b)"
_MOST_REPEATED_TERMS = 32
_LEAST_TRANSPOSED, _SHORTEST_TRANSPOSED = 4096, 8  # Elements in all, and along either axis.
_KEEP_INTEGERS = ("floor", "ceil", "trunc", "rint")
_FACTORS = dict.fromkeys(["radians", "deg2rad"], (math.pi, 180.0)) | dict.fromkeys(
    ["degrees", "rad2deg"], (180.0, math.pi)
)


class Number(NamedTuple):
    """A Python or NumPy scalar. A rule may depend on its type and range, but not its value."""

    value: Any
    position: int  # Among the trace's numbers.


Operand: TypeAlias = int | Number  # An int is a node's position.


def refusal(operation: str, fix: str = "compute it outside the fused function") -> TypeError:
    return TypeError(f"{operation} cannot be fused; {fix}")


def refuse_options(name: str, options: dict[str, Any], fix: str = "drop it") -> None:
    """Those of NumPy's arguments that have no meaning here, unless they are None."""
    for key, value in options.items():
        if value is not None:
            raise refusal(f"{name} with {key}=", fix)


def element_type(dtype: Any, operation: str) -> DType:
    element = BY_NAME.get(np.dtype(dtype).name)
    if element is None or element.kind == "complex":
        raise refusal(f"{operation} of dtype {np.dtype(dtype)}", "use real numbers or bools")
    return element


def _has_names(axes: Any) -> bool:
    """Whether they are given by name, as for an xarray object."""
    entries = axes if isinstance(axes, tuple | list | dict) else [axes]
    return any(isinstance(entry, str) for entry in entries)


class Rules(GraphBuilder):
    """A graph that grows by one step. `formats` has a letter of `struct` for each number."""

    def __init__(self, nodes: Sequence[Node], formats: Sequence[str]) -> None:
        super().__init__(nodes)
        self.formats = list(formats)
        self.own_numbers: list[float] = []  # Those that the rule adds to the function's.

    def dtype(self, position: int) -> DType:
        return self.nodes[position].layout.dtype

    def cast(self, operand: Operand, dtype: DType) -> int:
        if isinstance(operand, Number):
            value, position = operand
            is_whole = not isinstance(value, float) and np.dtype(type(value)).kind in "biu"
            if type(value) is int and dtype.kind in ("int", "uint"):
                dtype.to_numpy().type(value)  # Raises NumPy's error if it does not fit.
            held = (
                F64
                if not is_whole or (type(value) is int and dtype.kind in ("float", "bool"))
                else I64
            )
            # Any uint64 is held unsigned, since later calls with larger ones reuse this format.
            if held == I64 and (np.dtype(type(value)) == np.uint64 or value > I64.highest):
                held = U64
            self.formats[position] = {F64: "d", I64: "q", U64: "Q"}[held]
            operand = self.add("number", dense((), held, ()), (), position)
        return operand if self.dtype(operand) == dtype else self.apply("cast", dtype, operand)

    def constant(self, value: float, dtype: DType) -> int:
        self.own_numbers.append(value)
        self.formats.append("d")
        return self.cast(Number(value, len(self.formats) - 1), dtype)

    def apply(self, op: str, dtype: DType, *operands: int) -> int:
        """An elementwise node, in the memory order of its largest operand."""
        layouts = [self.nodes[operand].layout for operand in operands]
        shape = np.broadcast_shapes(*(layout.shape for layout in layouts))
        order = max(layouts, key=lambda layout: layout.size).broadcast(shape).order
        return self._elementwise(op, dense(shape, dtype, order), operands)

    def full(self, like: Layout, operand: int) -> int:
        """The operand, broadcast to that shape and in that memory order."""
        layout = dense(like.shape, self.dtype(operand), like.order)
        return self._elementwise("copy", layout, [operand])

    def copy(self, x: int, order: str) -> int:
        layout = self.nodes[x].layout
        axes = range(len(layout.shape))
        wanted = dense(layout.shape, layout.dtype, axes if order == "C" else axes[::-1])
        if wanted.order == layout.order:
            return x
        # An image's few colours are better read apart before a computation than after it.
        if (node := self.nodes[x]).op == "view" and min(layout.shape) < _SHORTEST_TRANSPOSED:
            x = self.view(node.operands[0], node.detail, node.shape, recomputes=True)
        return self.full(wanted, x)

    def _elementwise(self, op: str, layout: Layout, operands: Sequence[int]) -> int:
        return self.add(op, layout, [self._in_order(operand, layout) for operand in operands])

    def _in_order(self, operand: int, result: Layout) -> int:
        """Transposes an operand by `concat`'s kernel, if a loop would read it cell by cell."""
        x = self.nodes[operand].layout
        if x.size < _LEAST_TRANSPOSED or not result.size:
            return operand
        *_, inner = (axis for axis in result.order if result.shape[axis] > 1)
        step = x.broadcast(result.shape).strides[inner] // x.dtype.itemsize
        if min(step, result.shape[inner]) < _SHORTEST_TRANSPOSED:
            return operand
        added = len(result.shape) - len(x.shape)
        order = [axis - added for axis in result.order if axis >= added]
        copying = prepare("concat", [x], {})
        return self.add("call", dense(x.shape, x.dtype, order), [operand], copying)

    def view(self, source: int, view: View, shape: Sequence[int], recomputes: bool = False) -> int:
        """A small part of an expression is computed from parts of its operands, and not stored."""
        node = self.nodes[source]
        is_small = recomputes or 0 < 2 * math.prod(shape) <= node.layout.size
        if not (is_small and node.is_elementwise and self._is_short(source)):
            return super().view(source, view, shape)
        operands = []
        for operand in node.operands:
            if own := self.nodes[operand].shape:
                axes = range(len(own) - len(node.shape), len(own))
                spread = tuple((a, 1) if a >= 0 and own[a] > 1 else (0, 0) for a in axes)
                part = view.after(View((0,) * len(own), spread))
                lengths = [n if step else 1 for n, (_, step) in zip(shape, part.axes, strict=True)]
                operand = self.view(operand, part, lengths, recomputes)
            operands.append(operand)
        order = Layout(tuple(shape), node.layout.dtype, view.strides(node.layout.strides)).order
        return self.add(node.op, dense(shape, node.layout.dtype, order), operands)

    def _is_short(self, position: int) -> bool:
        """Whether its expression, written out as a tree, has few enough terms to repeat."""
        waiting = [position]
        for each in waiting:
            waiting += self.nodes[each].operands if self.nodes[each].is_elementwise else ()
            if len(waiting) > _MOST_REPEATED_TERMS:
                return False
        return True

    def ufunc(self, name: str, operands: Sequence[Operand]) -> int:
        function, op = getattr(np, name), _RENAMED.get(name, name)
        if name.startswith("logical_"):
            return self.apply(_OF_BOOLS[name], BOOL, *(self.cast(x, BOOL) for x in operands))
        kinds = (*map(self._kind, operands), None)
        *dtypes, result = (element_type(each, name) for each in function.resolve_dtypes(kinds))
        if (
            name in _COMPARISONS
            and (exact := self._mixed_comparison(name, operands, dtypes)) is not None
        ):
            return exact
        if name == "power":
            return self._power(*operands, dtype=result)
        x, *others = map(self.cast, operands, dtypes)
        dtype = dtypes[0]
        if dtype == BOOL and name in _OF_BOOLS:
            op = _OF_BOOLS[name]
        elif name in ("isnan", "isinf", "isfinite") and not dtype.is_float:
            return self.apply("equal" if name == "isfinite" else "not_equal", BOOL, x, x)
        elif (
            name == "positive"
            or (name in _KEEP_INTEGERS and not dtype.is_float)
            or (name == "absolute" and dtype.kind in ("uint", "bool"))
        ):
            return self.apply("copy", dtype, x)
        elif name == "square":
            op, others = "multiply", [x]
        elif name == "reciprocal" and dtype.is_float:
            return self.apply("divide", dtype, self.constant(1.0, dtype), x)
        elif name in _FACTORS:
            wide = working_type(dtype)
            factor = float(np.divide(*np.array(_FACTORS[name], wide.to_numpy())))
            product = self.apply("multiply", wide, self.cast(x, wide), self.constant(factor, wide))
            return self.cast(product, dtype)
        if op in PRIMITIVES:
            return self.apply(op, result, x, *others)
        if op in definitions() and dtype.is_float:
            return self.call(op, [x], {})[0]
        raise refusal(f"numpy.{name} of {dtype}" if op in definitions() else f"numpy.{name}")

    def where(self, condition: Operand, *choices: Operand) -> int:
        kinds = (x.value if isinstance(x, Number) else self._kind(x) for x in choices)
        dtype = element_type(np.result_type(*kinds), "where")
        chosen = (self.cast(choice, dtype) for choice in choices)
        return self.apply("where", dtype, self.cast(condition, BOOL), *chosen)

    def call(self, name: str, inputs: Sequence[int], arguments: dict[str, Any]) -> list[int]:
        """Any function of lanewise. Returns a node for each of its results."""
        if any(map(_has_names, map(arguments.get, ("size", "output_size", "axes", "axis")))):
            raise refusal(f"lanewise.{name} over a named dimension", USE_NUMBERS)
        operation = prepare(name, [self.nodes[x].layout for x in inputs], arguments)
        if isinstance(operation, Indexed):
            raise refusal(f"lanewise.{name}")
        if isinstance(operation, Pieces) and operation.is_split:
            return self._split(inputs[0], operation)
        expression = getattr(operation, "expression", None)
        if expression and not getattr(operation, "quantization", None):
            return self.inline(expression, inputs, getattr(operation, "parameters", ()))
        if isinstance(operation, Pooling) and self._commutes_with_cast(inputs[0], operation):
            narrow, dtype = self.nodes[inputs[0]].operands, operation.options.result
            asked = {"dtype": dtype.name} if operation.options.kind in ("sum", "avg") else {}
            return [self.cast(self.call(name, narrow, arguments | asked)[0], dtype)]
        if isinstance(operation, Pooling) and operation.returns == "pair":
            values = self.call(name, inputs, arguments | {"return_indices": False})
            return [*values, self.add("indices", operation.outputs[1], inputs, operation)]
        if operation.returns != "array":
            raise refusal(f"lanewise.{name}")
        is_plain_concat = name == "concat" and arguments.get("quant") is None
        return [
            self.add(
                "concat" if is_plain_concat else "call", operation.outputs[0], inputs, operation
            )
        ]

    def concatenate(self, pieces: Sequence[int], axis: Any) -> int:
        dtype = element_type(np.result_type(*map(self._kind, pieces)), "concatenate")
        return self.call("concat", [self.cast(piece, dtype) for piece in pieces], {"axis": axis})[0]

    def index(self, x: int, key: Sequence[Any]) -> int:
        """Basic indexing. A slice is given as a tuple."""
        shape = self.nodes[x].shape
        given = tuple(slice(*entry) if isinstance(entry, tuple) else entry for entry in key)
        lengths = np.broadcast_to(False, shape)[given].shape  # Raises NumPy's errors.
        rest = [slice(None)] * (len(shape) - sum(e is not None and e is not ... for e in given))
        at = given.index(...) if ... in given else len(given)
        starts, axes = list[int](), list[tuple[int, int]]()
        for entry in (*given[:at], *rest, *given[at + 1 :]):
            if entry is None:
                axes.append((0, 0))
            elif isinstance(entry, slice):
                start, _, step = entry.indices(shape[len(starts)])
                axes.append((len(starts), step))
                starts.append(start)
            else:
                starts.append(entry % shape[len(starts)])
        return self.view(x, View(tuple(starts), tuple(axes)), lengths)

    def transpose(self, x: int, axes: Sequence[int]) -> int:
        shape = self.nodes[x].shape
        lengths = np.broadcast_to(False, shape).transpose(axes).shape  # Raises NumPy's errors.
        return self.view(
            x, View((0,) * len(shape), tuple((a % len(shape), 1) for a in axes)), lengths
        )

    def reshape(self, x: int, wanted: Sequence[int]) -> int:
        shape = self.nodes[x].shape
        lengths = np.broadcast_to(False, shape).reshape(wanted).shape
        if [n for n in shape if n != 1] != [n for n in lengths if n != 1]:
            raise refusal(
                f"reshape from {shape} to {lengths}",
                "only add or drop axes of length 1 here, and reshape before or after the call",
            )
        sources = (axis for axis, length in enumerate(shape) if length != 1)
        axes = tuple((0, 0) if length == 1 else (next(sources), 1) for length in lengths)
        return self.view(x, View((0,) * len(shape), axes), lengths)

    def _commutes_with_cast(self, x: int, pooling: Pooling) -> bool:
        """Whether it pools small integers as floats, and gives the same from the integers."""
        node, options = self.nodes[x], pooling.options
        if node.op != "cast" or node.layout.dtype not in (F32, F64) or options.index_type:
            return False
        source, cells = self.dtype(node.operands[0]), math.prod(w.size for w in pooling.windows)
        is_exact = options.kind in ("max", "min") or (
            options.kind in ("sum", "avg") and cells << source.bits <= 1 << 24
        )
        has_gaps = options.min_count or any(w.is_empty(w.total - 1) for w in pooling.windows)
        is_plain = isinstance(options.divisor, str) and not has_gaps
        return not source.is_float and source.bits <= 16 and is_exact and is_plain

    def _kind(self, operand: Operand) -> Any:
        """What NumPy's promotion sees: Python's int and float adapt to the other operand."""
        if not isinstance(operand, Number):
            return self.dtype(operand).to_numpy()
        kind = type(operand.value)
        return kind if kind in (int, float) else np.dtype(kind)

    def _mixed_comparison(
        self, name: str, operands: Sequence[Operand], dtypes: Sequence[DType]
    ) -> int | None:
        """Compares integers of which no one dtype holds both. None if one does."""
        for side, (x, dtype) in enumerate(zip(operands, dtypes, strict=True)):
            is_int = isinstance(x, Number) and type(x.value) is int and not dtype.is_float
            if is_int and isinstance(x, Number) and not dtype.lowest <= x.value <= dtype.highest:
                other = self.cast(operands[1 - side], dtype)
                holds = getattr(np, name)(*(np.sign(float(x.value)), 0)[:: -1 if side else 1])
                return self.apply("equal" if holds else "not_equal", BOOL, other, other)
        if dtypes[0] == dtypes[1]:
            return None
        pair, side = list(map(self.cast, operands, dtypes)), dtypes.index(I64)
        unsigned = self.apply(name, BOOL, *(self.cast(x, U64) for x in pair))
        if_negative = self.constant(bool(getattr(np, name)(*(-1, 0)[:: -1 if side else 1])), BOOL)
        is_negative = self.apply("less", BOOL, pair[side], self.constant(0, I64))
        return self.apply("where", BOOL, is_negative, if_negative, unsigned)

    def _power(self, base: Operand, exponent: Operand, *, dtype: DType) -> int:
        """A number as the exponent is part of the step's key, so here its value may count."""
        x, value = self.cast(base, dtype), exponent.value if isinstance(exponent, Number) else None
        if value == 2:
            return self.apply("multiply", dtype, x, x)
        if not dtype.is_float:
            if isinstance(exponent, int) and self.dtype(exponent).is_signed:
                raise refusal("an integer to the power of a signed array", "cast one to a float")
            if value is not None and value < 0:
                raise ValueError("Integers to negative integer powers are not allowed.")
            return self.apply("integer_power", dtype, x, self.cast(exponent, dtype))
        if value in (0.5, -1):
            return self.ufunc("sqrt" if value > 0 else "reciprocal", [x])
        if value is not None and math.isfinite(value):
            return self.call("pow", [x], {"exponent": float(dtype.to_numpy().type(value))})[0]
        wide = working_type(dtype)
        pair = (self.cast(each, wide) for each in (x, self.cast(exponent, dtype)))
        return self.cast(self.apply("pow", wide, *pair), dtype)

    def inline(
        self, expression: Expression, inputs: Sequence[int], parameters: Sequence[Any]
    ) -> list[int]:
        made: list[int] = []
        for op, dtype, operands, detail in expression.terms:
            if op == "input":
                made.append(inputs[int(detail)])
            elif op == "parameter":
                made.append(self.constant(parameters[int(detail)], dtype))
            elif op == "variant":
                made.append(self.add(op, dense((), dtype, ()), (), detail))
            else:
                made.append(self.apply(op, dtype, *(made[operand] for operand in operands)))
        return [made[result] for result in expression.results]

    def _split(self, x: int, pieces: Pieces) -> list[int]:
        stops = np.cumsum(pieces.lengths).tolist()
        keys = (
            [(None,)] * pieces.axis + [(b - n, b)]
            for n, b in zip(pieces.lengths, stops, strict=True)
        )
        return [self.index(x, key) for key in keys]
