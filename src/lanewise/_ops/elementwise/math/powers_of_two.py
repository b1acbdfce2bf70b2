"""Exponentials of a product, such as exp(beta x), in which rounding the product would show."""

from __future__ import annotations

from typing import NamedTuple

from lanewise._ir import Value, fma, multiply_add
from lanewise._ops.elementwise.math.coefficients import EXP2, LOG2_E
from lanewise._ops.elementwise.math.floats import (
    at_most,
    biased_shifter,
    by_type,
    clamp,
    largest,
    polynomial,
    power_of_two,
)
from lanewise._ops.elementwise.math.pairs import Pair
from lanewise._ops.elementwise.math.underflow import ldexp


class Power(NamedTuple):
    """2^n (1 + r * series). Only `far_times` allows a 2^n that no float holds."""

    shifted: Value  # n, plus `biased_shifter`.
    r: Value
    series: Value

    @property
    def scale(self) -> Value:
        return power_of_two(self.shifted)

    @property
    def mantissa(self) -> Value:
        return multiply_add(self.r, self.series, 1)

    @property
    def value(self) -> Value:
        return self.mantissa * self.scale

    def plus(self, addend: float) -> Value:
        return multiply_add(self.mantissa, self.scale, addend)

    def times(self, factor: Value | Pair) -> Value:
        """The mantissa is not rounded on its own."""
        return self._unscaled(factor) * self.scale

    def far_times(self, factor: Value | Pair, dy: Value | None = None) -> Value:
        """The factor is finite. `dy` may be any number."""
        product, n = self._unscaled(factor), self.shifted - biased_shifter(self.r)
        return ldexp(product, n.constant(1), n) if dy is None else ldexp(dy, product, n)

    def _unscaled(self, factor: Value | Pair) -> Value:
        excess = self.r * self.series
        if isinstance(factor, Value):
            return fma(factor, excess, factor)
        return factor.high + fma(factor.high, excess, multiply_add(factor.low, excess, factor.low))


def log2_e(like: Value) -> Pair:
    return Pair.constant(LOG2_E[like.dtype], like)


def exp2(x: Value, rate: Pair) -> Power:
    """2^(rate x). The rate's low part must be within a few ULP of its high part."""
    shifted = multiply_add(x, rate.high, biased_shifter(x))
    r = multiply_add(x, rate.low, fma(x, rate.high, biased_shifter(x) - shifted))
    return Power(shifted, r, polynomial(EXP2[x.dtype], r))


def is_far(x: Value, rate: Pair) -> Value:
    """Whether x is NaN, or 2^(rate x) is near either end of the normal numbers, or beyond."""
    return ~(abs(x) < by_type(x, 120, 1016) / abs(rate.high))


def farthest(x: Value) -> float:
    """So many halvings take the largest float to zero."""
    return by_type(x, 300, 2150)


def within_reach(x: Value, rate: Pair) -> Value:
    """Clamps x to where `far_times` has long since reached zero or infinity."""
    return clamp(x, at_most(farthest(x) / abs(rate.high), largest(x)))
