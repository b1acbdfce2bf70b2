"""Formulas that come in parts: for ordinary and for rare arguments, or one after the other."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from lanewise._ir import Builder, Value, select


class Cases(NamedTuple):
    """Each form must be harmless, though not right, on the other's lanes.

    Some rare arguments fill real data: zeros, NaN for gaps, -inf for masks. If `is_common`, the
    `rare` form is brief enough for a hot loop, and also gives ordinary lanes their usual bits. It
    may have cases of its own, for what is rarer still.
    """

    is_rare: Value
    ordinary: Callable[[], Value]
    rare: Callable[[], Value | Cases]
    is_common: bool = False

    def then(self, finish: Callable[[Value], Value]) -> Cases:
        def rare() -> Value | Cases:
            return form.then(finish) if isinstance(form := self.rare(), Cases) else finish(form)

        return Cases(self.is_rare, lambda: finish(self.ordinary()), rare, self.is_common)


class Halves(NamedTuple):
    """Two long chains. A loop may start the first for the next elements before the second."""

    first: tuple[Value, Value]
    second: Callable[..., Value]


Formula: TypeAlias = Value | Cases | Halves


def evaluate(formula: Formula) -> Value:
    """A lane's result is the same whether or not its neighbours are rare."""
    if isinstance(formula, Value):
        return formula
    if isinstance(formula, Halves):
        return formula.second(*formula.first)
    if formula.is_common:
        return evaluate(formula.rare())
    is_rare, builder = formula.is_rare, Builder.of(formula.is_rare)
    # The result's type is not known yet, so it is held in room for the widest.
    room = builder.stack(8 * is_rare.lanes, 64)
    with builder.when((~is_rare).any()):
        room.store(ordinary := formula.ordinary())
    with builder.when(is_rare.any(), rarely=True):
        rare = evaluate(formula.rare())
        room.store(select(is_rare, rare, room.load(ordinary.dtype, is_rare.lanes)))
    return room.load(ordinary.dtype, is_rare.lanes)
