"""Arithmetic at about twice the working precision, on unevaluated sums of two floats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lanewise._ir import Operand, Value, fma, multiply_add


@dataclass(frozen=True)
class Pair:
    high: Value
    low: Value

    @staticmethod
    def constant(parts: Sequence[float], like: Value) -> Pair:
        return Pair(like.constant(parts[0]), like.constant(parts[1]))

    def __neg__(self) -> Pair:
        return Pair(-self.high, -self.low)

    def __add__(self, other: Pair | Operand) -> Pair:
        if not isinstance(other, Pair):
            total = exact_sum(self.high, other)
            return Pair(total.high, total.low + self.low)
        total = exact_sum(self.high, other.high)
        return Pair(total.high, total.low + (self.low + other.low))

    def __mul__(self, factor: Value) -> Pair:
        high = self.high * factor
        return Pair(high, multiply_add(self.low, factor, fma(self.high, factor, -high)))

    def __truediv__(self, divisor: Value) -> Pair:
        high = self.high / divisor
        return Pair(high, (fma(-high, divisor, self.high) + self.low) / divisor)

    def squared(self) -> Pair:
        high = self.high * self.high
        error = fma(self.high, self.high, -high)
        return Pair(high, multiply_add(self.high + self.high, self.low, error))

    def over(self, divisor: Pair) -> Value:
        """The quotient, rounded about once. The low parts need not be small."""
        inverse = 1 / (divisor.high + divisor.low)
        guess = (self.high + self.low) * inverse
        rest = fma(-guess, divisor.high, self.high) + self.low
        return multiply_add(fma(-guess, divisor.low, rest), inverse, guess)


def exact_product(first: Value, second: Value) -> Pair:
    product = first * second
    return Pair(product, fma(first, second, -product))


def exact_sum(first: Value, second: Operand) -> Pair:
    total = first + second
    taken = total - first
    return Pair(total, (first - (total - taken)) + (second - taken))
