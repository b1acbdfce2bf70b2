"""A checked call of an average's gradient, which spreads each result back over its window."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from lanewise._core.geometry import Windows
from lanewise._core.layout import Layout, Region, dense
from lanewise._core.operation import Operation, memory_class


@dataclass(frozen=True)
class Spreading(Operation):
    name: str
    inputs: tuple[Layout, ...]
    windows: tuple[Windows, ...]  # Of the pooling, for every axis.
    axes: tuple[int, ...]
    divisor: float | None = None  # None divides by what each window counts.

    @property
    def outputs(self) -> tuple[Layout, ...]:
        (dy,) = self.inputs
        return (dense([windows.length for windows in self.windows], dy.dtype, dy.order),)

    @property
    def memory_class(self) -> str:
        return memory_class(self.inputs[0], self.axes)

    def input_regions(self, region: Region) -> tuple[Region, ...]:
        return (tuple(map(Windows.touching, self.windows, region)),)

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        return replace(
            self, inputs=tuple(inputs), windows=tuple(map(Windows.around, self.windows, region))
        )

    def least_tile(self, axis: int) -> int:
        return (
            2 * self.windows[axis].span(1)
            if self.windows[axis].size > self.windows[axis].step
            else 1
        )
