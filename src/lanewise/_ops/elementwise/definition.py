"""What defines an activation. The definitions themselves are in `math`, each on its formula."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lanewise._core.lazy import cached, imported
from lanewise._ops.elementwise.parameters import Check

Function = TypeVar("Function", bound=Callable[..., Any])


class Point:
    """Where a second derivative is taken, in the arrays of a framework that can go on from there.

    `xp` is `torch` or `jax.numpy`, so a formula may use only the functions that both have.
    """

    def __init__(self, xp: Any, x: Any, value: Callable[[], Any], slope: Callable[[], Any]) -> None:
        self.xp, self._value, self._slope = xp, value, slope
        self.x = xp.nan_to_num(x, nan=math.nan)  # An infinity times a slope of 0 must give 0.

    @cached
    def value(self) -> Any:
        return self._value()

    @cached
    def slope(self) -> Any:
        return self._slope()


@dataclass
class Definition:
    """The kernels, the adapters, the accuracy sweep and the benchmark all read this."""

    formula: Callable[..., Any]  # From IR values of x and the parameters.
    # From a `Point` and the parameters by name. None is zero everywhere.
    second_derivative: Callable[..., Any] | None
    cost: int  # Roughly its time over that of a copy, which decides when threads pay.
    ulps: float  # The bound on its error in float32 and float64.
    parameters: Mapping[str, Check] = field(default_factory=dict)  # In the signature's order.
    domain: tuple[float, float] = (-math.inf, math.inf)
    keeps_integers: bool = False
    only_selects: bool = False  # Whether each result is exact in x's own type.
    unroll: int = 4  # Vectors in flight: enough to hide latency, and few enough for the registers.
    grad_unroll: int = 4
    # By target, the float widths at which its usual vectors in flight spill. It takes half as many.
    crowded: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # From its variants: whether it is one chain so long that, with AVX-512, twice the vectors are
    # quicker in spite of their spills.
    is_long_chain: Callable[..., bool] = field(default=lambda *variants: False)
    gradient: Callable[..., Any] = field(init=False)  # From IR values of dy, x and the parameters.


_definitions: dict[str, Definition] = {}


def define(**fields: Any) -> Callable[[Function], Function]:
    """Defines the activation that has this formula's name. The keywords are `Definition`'s."""

    def enter(formula: Function) -> Function:
        _definitions[formula.__name__] = Definition(formula, **fields)
        return formula

    return enter


def gradient_of(*formulas: Callable[..., Any]) -> Callable[[Function], Function]:
    def enter(gradient: Function) -> Function:
        for formula in formulas:
            _definitions[formula.__name__].gradient = gradient
        return gradient

    return enter


def definitions() -> Mapping[str, Definition]:
    """All of them, by name. They are imported now, since their formulas need the vector builder."""
    imported(f"{__package__}.math")
    return _definitions


def definition_of(op: str) -> Definition:
    """Takes the name of an activation or of its gradient."""
    return definitions()[op.removesuffix("_grad")]


def formula_of(op: str) -> Callable[..., Any]:
    definition = definition_of(op)
    return definition.gradient if op.endswith("_grad") else definition.formula
