"""Emits the arithmetic of an expression, for the CPU's kernel and the GPU's."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lanewise._core.dtypes import BF16, BOOL, U8, U16, U32
from lanewise._ir import Value, convert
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

    With `assume_ordinary`, the activations' rare paths are left out, and the results are right only
    if no lane of `rare` is set. Nothing is emitted before it is needed, so a kernel can test those
    masks first.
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
        self.formula = functools.cache(self._formula)

    def rare(self) -> dict[int, Value]:
        """The rare lanes of all activations, as one mask for each width of float."""
        masks: dict[int, list[Value]] = {}
        for position, term in enumerate(self._expression.terms):
            if term.definition and isinstance(cases := self.formula(position), Cases):
                masks.setdefault(term.dtype.bits, []).append(cases.is_rare)
        return {bits: functools.reduce(operator.or_, each) for bits, each in masks.items()}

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
                self.values[position] = formula.ordinary()
            else:
                self.values[position] = evaluate(formula)
        return self.values[position]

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
