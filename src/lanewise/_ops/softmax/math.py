"""The arithmetic of each stage, for the CPU's kernels and the GPU's.

A row's summary is its peak and its *excess*, `sum(exp(x - peak)) - 1`, which keeps the digits that
a logarithm near zero needs. For a gradient it is one sum.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from lanewise._core.dtypes import F32, DType
from lanewise._ir import Builder, Value, Variable, fma, in_step, maximum, multiply_add, select
from lanewise._ops.elementwise.definition import formula_of
from lanewise._ops.elementwise.math.cases import evaluate
from lanewise._ops.elementwise.math.coefficients import LN2, SHORT_EXP
from lanewise._ops.elementwise.math.floats import by_type, power_of_two, shifter
from lanewise._ops.softmax.stages import StageSpec

Values: TypeAlias = Sequence[Value]
CARRY_EVERY = 8  # Additions between two carries of `Sums`. It must be a power of two.


class Formula(NamedTuple):
    """Up to three passes over a row: for its peak, for its sums and for its results."""

    # From the peak of the first input, the row's constants for `terms`.
    reference: Callable[[Value], Values] | None
    # From those and the inputs, what is added up. If None, the sums are read from the summaries.
    terms: Callable[[Values, Values], Values] | None
    # From the reference and the sums, the row's constants for `result`.
    factors: Callable[[Values, Values], Values]
    # From those and the inputs. If None, the factors are written to the summaries.
    result: Callable[[Values, Values], Value] | None
    sums: int = 1
    keeps_terms: bool = False  # Whether `result` takes the terms in place of the inputs.


class Sums:
    """Running sums whose error does not grow with their length, if they are carried regularly."""

    def __init__(self, zeros: Values) -> None:
        self._high, self._low = list(map(Variable, zeros)), list(map(Variable, zeros))

    def add(self, terms: Values) -> None:
        for low, term in zip(self._low, terms, strict=True):
            low.value += term

    def carry_at(self, count: Value) -> None:
        """After every few additions, moves what fits to the high parts, and keeps the rest."""
        with count.builder.when((count + 1 & CARRY_EVERY - 1).equals(0)):
            for high, low in zip(self._high, self._low, strict=True):
                total = high.value + low.value
                low.value = select(abs(total) < math.inf, high.value - total + low.value, 0)
                high.value = total

    @property
    def values(self) -> list[Value]:
        return [high.value + low.value for high, low in zip(self._high, self._low, strict=True)]


def least_peak(builder: Builder, dtype: DType, lanes: int) -> Value:
    """It is finite, so that a chunk of nothing but -inf adds up to 0 and not to NaN."""
    largest = 2.0**128 - 2.0**104 if dtype == F32 else sys.float_info.max
    return builder.constant(-largest, dtype, lanes)


def formula_for(spec: StageSpec) -> Formula:
    if spec.op.endswith("_grad"):
        terms, result = _GRADIENTS[spec.op]
        return {
            "whole": Formula(None, terms, _same, result),
            "partial": Formula(None, terms, _same, None),
            "merge": Formula(None, _same, _same, None),
            "finish": Formula(None, None, _same, result),
        }[spec.part]
    if spec.part == "partial" and spec.op == "softmax":  # It needs no digits near zero.
        return Formula(_reference, _exps, _summary, None)
    if spec.part == "partial":
        return Formula(_reference, _apart_from_peaks, _summary, None, 2)
    if spec.part == "merge":
        return Formula(_reference, _of_chunks, _summary, None, 2)
    if spec.op == "softmax":
        if spec.part == "finish":
            return Formula(None, None, _from_summary, _exp_over_sum, 2)
        return Formula(_reference, _exps, _reciprocal, _over_sum, keeps_terms=True)
    if spec.part == "finish":
        return Formula(None, None, _logarithm, _less_logarithm, 2)
    return Formula(
        _reference,
        _apart_from_peaks,
        lambda reference, sums: _logarithm((), _summary(reference, sums)),
        _less_logarithm,
        2,
    )


def _reference(peak: Value) -> Values:
    """The peak, and the constants of `_exp`.

    `x - peak` would round, by up to 4e-6 of a float32 result. So a modest peak is taken off as a
    power of two. A large one is subtracted, which is exact for any x near enough to count.
    """
    is_modest = abs(peak) < by_type(peak, 256, 2048)
    # Subtracting a tiny number changes no result, and keeps slow subnormals from the multiplier.
    shift = select(is_modest, by_type(peak, 2.0**-32, 2.0**-64), peak)
    ln2, depth = LN2[peak.dtype][0], by_type(peak, 152, 1077)  # So many halvings leave nothing.
    least = multiply_add(peak - shift, 1 / ln2, shifter(peak)) - (shifter(peak) + depth)
    return peak, shift, least * ln2, shifter(peak) - least


def _exp(reference: Values, x: Value) -> Value:
    """`exp(x)` times a factor that is common to the row. It is zero or normal, or NaN."""
    shift, floor, offset = reference[1:4]
    high, low = LN2[x.dtype]
    near = maximum(floor, x - shift)  # In this order, every target keeps a NaN.
    shifted = multiply_add(near, 1 / high, offset)
    n = shifted - offset
    r = fma(n, -high, near)
    if x.dtype != F32:  # float32's ln(2) is good to 28 bits, and the error at the peak cancels.
        r = multiply_add(n, -low, r)
    # A leading coefficient of 1 spares the multiplier, and keeps the least power of two normal.
    coefficients = [c / SHORT_EXP[x.dtype][-1] for c in (1.0, 1.0, *SHORT_EXP[x.dtype][:-1])]
    total = r + coefficients.pop()
    for coefficient in reversed(coefficients):
        total = multiply_add(in_step(total), r, coefficient)
    return total * power_of_two(shifted)


def _exps(reference: Values, inputs: Values) -> Values:
    return (_exp(reference, inputs[0]),)


def _reciprocal(_: Values, sums: Values) -> Values:
    """With its shortfall, so that a term that is the whole sum gives exactly 1."""
    inverse = 1 / sums[0]
    return inverse, maximum(fma(-sums[0], inverse, 1), 0)


def _over_sum(factors: Values, terms: Values) -> Value:
    share = terms[0] * factors[0]
    return multiply_add(share, factors[1], share)


def _apart_from_peaks(reference: Values, inputs: Values) -> Values:
    """The exponentials below the peak, and a count of those at it."""
    (x,) = inputs
    is_peak = x.equals(reference[0])
    return select(is_peak, 0, _exp(reference, x)), select(is_peak, x.constant(1), 0)


def _of_chunks(reference: Values, summary: Values) -> Values:
    peak, excess = summary
    is_peak, term = peak.equals(reference[0]), _exp(reference, peak)
    is_empty = excess.equals(-1)  # Such a chunk counts for nothing, even at the peak.
    weight = select(is_peak & ~is_empty, excess, excess + 1)
    return term * weight, select(is_peak & ~is_empty, peak.constant(1), 0)


def _summary(reference: Values, sums: Values) -> Values:
    """The second sum, if there is one, counts the peaks that the first leaves out."""
    others = sums[1] - 1 if len(sums) > 1 else -1
    return reference[0], sums[0] / _exp(reference, reference[0]) + others


def _from_summary(_: Values, summary: Values) -> Values:
    peak, excess = summary
    reference = _reference(peak)
    top = _exp(reference, peak)
    return (*reference, *_reciprocal((), [multiply_add(top, excess, top)]))


def _exp_over_sum(factors: Values, inputs: Values) -> Value:
    return _over_sum(factors[-2:], _exps(factors, inputs))


def _logarithm(_: Values, summary: Values) -> Values:
    peak, excess = summary
    return peak, evaluate(formula_of("log1p")(excess))


def _less_logarithm(factors: Values, inputs: Values) -> Value:
    return inputs[0] - factors[0] - factors[1]


def _same(_: Values, values: Values) -> Values:
    return values


def _softmax_grad(sums: Values, inputs: Values) -> Value:
    dy, y = inputs
    return y * (dy - sums[0])


def _log_softmax_grad(sums: Values, inputs: Values) -> Value:
    dy, y = inputs
    # Masked logits are common, and would take the slow path of `exp`.
    is_zero = y < by_type(y, -104, -746)
    share = select(is_zero, 0, evaluate(formula_of("exp")(select(is_zero, 0, y))))
    return multiply_add(-share, sums[0], dy)


_GRADIENTS: dict[str, tuple[Callable[[Values, Values], Values], Callable[..., Value]]] = {
    "softmax_grad": (lambda _, inputs: [inputs[0] * inputs[1]], _softmax_grad),
    "log_softmax_grad": (lambda _, inputs: inputs[:1], _log_softmax_grad),
}
