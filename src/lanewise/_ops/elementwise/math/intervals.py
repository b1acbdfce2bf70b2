"""Functions that have a polynomial for each of eight intervals, read from tables by permutes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from lanewise._ir import Value, choose, in_step, multiply_add
from lanewise._ops.elementwise.math.floats import bits_of

Entry = TypeVar("Entry")
Rows = Sequence[Sequence[float]]  # For each interval, its centre and then its coefficients.


class Local(NamedTuple):
    """`constant + r * slope`, where r is the distance from an interval's centre."""

    constant: Value
    r: Value
    slope: Value

    @property
    def value(self) -> Value:
        return multiply_add(self.r, self.slope, self.constant)


def on_interval(rows: Rows, x: Value, index: Value) -> Local:
    centres, constants, *others, highest = zip(*rows, strict=True)
    r, slope = x - choose(centres, index), choose(highest, index)
    for column in reversed(others):
        slope = in_step(multiply_add(slope, r, choose(column, index)))
    return Local(choose(constants, index), r, slope)


def widening(
    entries: Sequence[Entry], x: Value, offset: float, cuts: int
) -> tuple[list[Entry], Value]:
    """For the binades of `x + offset`, each halved `cuts` times: a table, and x's index in it."""
    places = x.dtype.mantissa_bits - cuts
    first = x.dtype.bits_of(offset) >> places
    return [entries[(slot - first) % 8] for slot in range(8)], bits_of(x + offset) >> places


def on_widening_interval(rows: Rows, x: Value, offset: float, cuts: int) -> Local:
    rotated, index = widening(rows, x, offset, cuts)
    return on_interval(rotated, x, index)
