"""Elementwise expressions as data. One kernel runs any of them; an activation is the smallest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.dtypes import BF16, F32, DType
from lanewise._ops.elementwise.definition import Definition, definition_of, definitions

# The costs of the slow primitives, and of any other, on the scale of `Definition.cost`.
_COSTS = {"divide": 1.0, "root": 1.0, "floor_divide": 4.0, "remainder": 4.0, "lookup": 4.0}
_DEFAULT_COST = 0.125


class Term(NamedTuple):
    """An input, a parameter, one of `math/primitives.py`, or an activation or its gradient."""

    op: str
    dtype: DType
    operands: tuple[int, ...] = ()  # The positions of earlier terms.
    detail: int | str = 0  # The number of an input or of a parameter's word, or a variant's name.

    @property
    def definition(self) -> Definition | None:
        return definitions().get(self.op.removesuffix("_grad"))

    @property
    def cost(self) -> float:
        if not self.operands:
            return 0
        return (
            definition.cost
            if (definition := self.definition)
            else _COSTS.get(self.op, _DEFAULT_COST)
        )


class Expression(NamedTuple):
    """It holds no number and no shape, so it can be baked into a kernel."""

    terms: tuple[Term, ...]
    results: tuple[int, ...]

    @property
    def cost(self) -> float:
        """Roughly its time over that of a copy."""
        return max(sum(term.cost for term in self.terms), 1)

    @property
    def only_activation(self) -> int | None:
        """Its position, if all else is casts."""
        computed = [n for n, t in enumerate(self.terms) if t.operands and t.op not in _CASTS]
        is_one = len(computed) == len(self.results) == 1 and self.terms[computed[0]].definition
        return computed[0] if is_one else None


_CASTS = ("cast", "upper_half")


def working_type(dtype: DType) -> DType:
    """16-bit floats are computed in float32."""
    return F32 if dtype.is_float and dtype.bits == 16 else dtype


class Terms:
    """Collects the terms of an expression, each once."""

    def __init__(self) -> None:
        self._positions: dict[Term, int] = {}
        self._dtypes: list[DType] = []

    def add(
        self, op: str, dtype: DType, operands: Sequence[int] = (), detail: int | str = 0
    ) -> int:
        if op == "cast" and self._dtypes[operands[0]] == dtype:
            return operands[0]
        position = self._positions.setdefault(
            Term(op, dtype, (*operands,), detail), len(self._dtypes)
        )
        self._dtypes[position : position + 1] = [dtype]
        return position

    def activation(
        self, op: str, dtype: DType, arrays: Sequence[int], parameters: Sequence[int | str]
    ) -> int:
        """Applies an activation or a gradient. A parameter is a term, or the name of a variant."""
        working = working_type(dtype)
        operands = [
            self.add("variant", working, (), each)
            if isinstance(each, str)
            else self.add("cast", working, [each])
            for each in (*arrays, *parameters)
        ]
        # A value that was only selected has nothing to round.
        is_exact = dtype == BF16 and definition_of(op).only_selects
        return self.add(
            "upper_half" if is_exact else "cast", dtype, [self.add(op, working, operands)]
        )

    def expression(self, results: Sequence[int]) -> Expression:
        return Expression(tuple(self._positions), tuple(results))
