"""Emits the arithmetic of an expression, for the CPU's kernel and the GPU's."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lanewise._core.dtypes import BF16, BOOL, U8, U16, U32, DType
from lanewise._ir import Value, Variable, any_lane, convert
from lanewise._ir.values import MASK
from lanewise._ops.elementwise.definition import formula_of
from lanewise._ops.elementwise.expression import Expression, Term, working_type
from lanewise._ops.elementwise.math.cases import Cases, Formula, evaluate
from lanewise._ops.elementwise.math.primitives import PRIMITIVES, cast, divide_by_scalar


class Constants(NamedTuple):
    """What a kernel reads from its parameters."""

    parameters: Mapping[int, Value]  # Scalars, by the numbers of their words.
    lookup: Callable[[Value], Value]  # Maps bytes through the table of a quantized activation.


class Evaluation:
    """An expression on one vector of each input. An input with one lane is broadcast.

    With `assume_ordinary`, the activations' rare paths are left out, and the results are wrong
    if it `has_rare`. Nothing is emitted before it is needed, so a kernel can test that first.
    """

    def __init__(
        self,
        expression: Expression,
        inputs: Sequence[Value],
        constants: Constants,
        lanes: int,
        *,
        assume_ordinary: bool = False,
    ) -> None:
        self._expression, self._inputs, self._constants = expression, inputs, constants
        self._lanes, self._assumes_ordinary = lanes, assume_ordinary
        self.values: dict[int, Any] = {}  # By the terms' positions.
        self._found_rare: list[Value] = []
        self.formula = functools.cache(self._formula)

    def has_rare(self) -> Value | None:
        """Whether any activation has a rare lane. None if none can have."""
        masks: dict[int, list[Value]] = {}  # By the width of their floats.
        for position, term in enumerate(self._expression.terms):
            if term.definition and isinstance(cases := self.formula(position), Cases):
                if _is_inline(cases):
                    self._value(position)
                else:
                    masks.setdefault(term.dtype.bits, []).append(cases.is_rare)
        found = [any_lane(functools.reduce(operator.or_, m), bits) for bits, m in masks.items()]
        found += self._found_rare
        return functools.reduce(operator.or_, found) if found else None

    def results(self) -> list[Value]:
        """As they are stored."""
        values = [self._value(position).splat(self._lanes) for position in self._expression.results]
        return [convert(value, U8) if value.dtype == MASK else value for value in values]

    def _formula(self, position: int) -> Formula:
        term = self._expression.terms[position]
        operands = map(self._value, term.operands)
        formula: Formula = formula_of(term.op)(
            *(each if isinstance(each, str) else each.splat(self._lanes) for each in operands)
        )
        return formula

    def _value(self, position: int) -> Any:
        if position not in self.values:
            term = self._expression.terms[position]
            if not term.definition:
                self.values[position] = self._primitive(term, *map(self._value, term.operands))
            elif isinstance(formula := self.formula(position), Cases) and self._assumes_ordinary:
                self.values[position] = self._without_rare(formula, term.dtype)
            else:
                self.values[position] = evaluate(formula)
        return self.values[position]

    def _without_rare(self, cases: Cases, dtype: DType) -> Value:
        """Takes the ordinary and the common cases. `_found_rare` learns of any that are left."""
        if not _is_inline(cases):
            return cases.ordinary()
        b = cases.is_rare.builder
        result = Variable(b.constant(0, dtype, self._lanes))
        found = Variable(is_mixed := any_lane(cases.is_rare, dtype.bits))
        plain, mixed = b.branch(~is_mixed, usually=True)
        with plain:
            result.value = cases.ordinary()
        with mixed:
            if isinstance(form := cases.rare(), Cases):
                found.value, result.value = any_lane(form.is_rare, dtype.bits), form.ordinary()
            else:
                result.value = form
        if isinstance(form, Cases):
            self._found_rare.append(found.value)
        return result.value

    def _primitive(self, term: Term, *operands: Value) -> Value | int | str:
        match term.op:
            case "variant":
                return term.detail
            case "parameter":
                return self._constants.parameters[int(term.detail)]
            case "input":
                value = self._inputs[int(term.detail)]
                return value.differs(0) if term.dtype == BOOL else value
            case "lookup":
                return self._constants.lookup(operands[0].splat(self._lanes).view(U8))
            case "cast":
                return cast(operands[0], term.dtype)
            case "upper_half":
                return convert(operands[0].view(U32) >> 16, U16).view(BF16)
        lanes = max(operand.lanes for operand in operands)
        values = [convert(x, working_type(x.dtype)) for x in operands]
        is_by_scalar = term.op == "divide" and values[1].lanes < lanes and self._assumes_ordinary
        if is_by_scalar and values[0].builder.target.has_slow_divider:
            result = divide_by_scalar(*values)
        else:
            result = PRIMITIVES[term.op](*(x.splat(lanes) for x in values))
        return result if term.dtype == BOOL else convert(result, term.dtype)


def _is_inline(cases: Cases) -> bool:
    """Whether the hot loop takes the rare form too. On a GPU that would cost too many registers."""
    return cases.is_common and cases.is_rare.builder.target.device == "cpu"
