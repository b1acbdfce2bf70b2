"""The table of activations, and a checked call of one of them or of its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from lanewise._core.dtypes import F32, DType, Quantization
from lanewise._core.layout import Layout, Region, dense
from lanewise._core.operation import Operation


class Traits(NamedTuple):
    cost: int  # Roughly its time over that of a copy, which decides when threads pay.
    unroll: int = 4  # Vectors in flight: enough to hide latency, and few enough for the registers.
    grad_unroll: int = 4
    keeps_integers: bool = False
    only_selects: bool = False  # Whether each result is zero, an input or a parameter.


ACTIVATIONS = {
    "cos": Traits(3),
    "tan": Traits(4),
    "acos": Traits(3),
    "sin": Traits(3),
    "asin": Traits(3),
    "atan": Traits(3),
    "sinh": Traits(3),
    "cosh": Traits(3),
    "asinh": Traits(4),
    "acosh": Traits(4),
    "atanh": Traits(3),
    "relu": Traits(1, keeps_integers=True, only_selects=True),
    "tanh": Traits(3, unroll=2),
    "exp": Traits(2),
    "expm1": Traits(2),
    "softsign": Traits(1),
    "brelu": Traits(1, keeps_integers=True, only_selects=True),
    "leaky_relu": Traits(1),
    "thresholded_relu": Traits(1, only_selects=True),
    "logit": Traits(3),
    "mish": Traits(3, grad_unroll=2),
}


def working_type(result: DType) -> DType:
    return F32 if result.is_float and result.bits == 16 else result


def traits_of(name: str) -> Traits:
    """Takes the name of an activation or of its gradient."""
    return ACTIVATIONS[name.removesuffix("_grad")]


@dataclass(frozen=True)
class Activation(Operation):
    name: str
    inputs: tuple[Layout, ...]  # x, or dy and x.
    result: DType
    parameters: tuple[float, ...]  # In the signature's order.
    quantization: Quantization | None = None

    @property
    def outputs(self) -> tuple[Layout, ...]:
        return (dense(self.inputs[0].shape, self.result, self.inputs[0].order),)

    @property
    def works_in_place(self) -> bool:
        return True

    def input_regions(self, region: Region) -> tuple[Region, ...]:
        return (region,) * len(self.inputs)

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        return replace(self, inputs=tuple(inputs))
