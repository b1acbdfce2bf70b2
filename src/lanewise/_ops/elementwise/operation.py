"""A checked call of an activation or of its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from lanewise._core.dtypes import DType, Quantization
from lanewise._core.layout import Layout, Region, dense
from lanewise._core.operation import Operation
from lanewise._ops.elementwise.expression import Expression, Terms, working_type


@dataclass(frozen=True)
class Activation(Operation):
    name: str
    inputs: tuple[Layout, ...]  # x, or dy and x.
    result: DType
    parameters: tuple[float | str, ...]  # In the signature's order. A string is baked in.
    quantization: Quantization | None = None

    @property
    def outputs(self) -> tuple[Layout, ...]:
        return (dense(self.inputs[0].shape, self.result, self.inputs[0].order),)

    @property
    def works_in_place(self) -> bool:
        return True

    @property
    def expression(self) -> Expression:
        terms = Terms()
        arrays = [terms.add("input", x.dtype, (), number) for number, x in enumerate(self.inputs)]
        if self.quantization:
            return terms.expression([terms.add("lookup", self.result, arrays)])
        parameters = [
            each if isinstance(each, str) else terms.add("parameter", self._working, (), number)
            for number, each in enumerate(self.parameters)
        ]
        return terms.expression([terms.activation(self.name, self.result, arrays, parameters)])

    @property
    def words(self) -> list[int]:
        """The bits of the expression's parameters."""
        numbers = () if self.quantization else self.parameters
        return [0 if isinstance(each, str) else self._working.bits_of(each) for each in numbers]

    @property
    def _working(self) -> DType:
        return working_type(self.result)

    def input_regions(self, region: Region) -> tuple[Region, ...]:
        return (region,) * len(self.inputs)

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        return replace(self, inputs=tuple(inputs))
