"""A checked call of a softmax or of its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from lanewise._core.dtypes import DType
from lanewise._core.layout import Layout, Region, dense
from lanewise._core.operation import Operation


@dataclass(frozen=True)
class Softmax(Operation):
    name: str
    inputs: tuple[Layout, ...]  # x, or dy and y.
    result: DType
    axis: int

    @property
    def outputs(self) -> tuple[Layout, ...]:
        return (dense(self.inputs[0].shape, self.result, self.inputs[0].order),)

    @property
    def whole_axes(self) -> tuple[int, ...]:
        return (self.axis,)

    @property
    def works_in_place(self) -> bool:
        return True

    def input_regions(self, region: Region) -> tuple[Region, ...]:
        return (region,) * len(self.inputs)

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        return replace(self, inputs=tuple(inputs))
