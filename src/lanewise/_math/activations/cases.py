"""Formulas that have a cheap form for ordinary arguments and another for the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lanewise._ir import Value, Variable, select


class Cases(NamedTuple):
    """Each form must be harmless, though not right, on the other's lanes."""

    is_rare: Value
    ordinary: Callable[[], Value]
    rare: Callable[[], Value]

    def then(self, finish: Callable[[Value], Value]) -> Cases:
        return Cases(self.is_rare, lambda: finish(self.ordinary()), lambda: finish(self.rare()))


def evaluate(formula: Value | Cases) -> Value:
    """A lane's result is the same whether or not its neighbours are rare."""
    if isinstance(formula, Value):
        return formula
    result, is_rare = Variable(formula.ordinary()), formula.is_rare
    with is_rare.builder.when(is_rare.any(), rarely=True):
        result.value = select(is_rare, formula.rare(), result.value)
    return result.value
