"""A checked call of an average's gradient, which spreads each result back over its window."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Self

from lanewise._core.extension import Extension
from lanewise._core.geometry import Windows
from lanewise._core.layout import Layout, Region, dense
from lanewise._core.operation import Operation, memory_class


@dataclass(frozen=True)
class AvgPoolGrad(Operation):
    name: str
    inputs: tuple[Layout, ...]
    windows: tuple[Windows, ...]  # Of the pooling, for every axis.
    axes: tuple[int, ...]
    divisor: float | None = None  # None divides by what each window counts.
    # For every axis, if any has a `padding_mode`. There the windows lie over the padded axis.
    extensions: tuple[Extension | None, ...] = ()

    @property
    def outputs(self) -> tuple[Layout, ...]:
        (dy,) = self.inputs
        shape = [(e or w).length for w, e in zip_longest(self.windows, self.extensions)]
        return (dense(shape, dy.dtype, dy.order),)

    @property
    def whole_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, extension in enumerate(self.extensions) if extension)

    @property
    def memory_class(self) -> str:
        return memory_class(self.inputs[0], self.axes)

    def padded_region(self, region: Region) -> Region:
        """The region with the padding that copies its cells."""
        sides = zip_longest(region, self.windows, self.extensions)
        return tuple(slice(0, w.length) if extension else side for side, w, extension in sides)

    def input_regions(self, region: Region) -> tuple[Region, ...]:
        return (tuple(map(Windows.touching, self.windows, self.padded_region(region))),)

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        windows = tuple(map(Windows.around, self.windows, self.padded_region(region)))
        return replace(self, inputs=tuple(inputs), windows=windows)

    def canonical(self) -> Self:
        return replace(self, windows=tuple(map(Windows.canonical, self.windows)))

    def least_tile(self, axis: int) -> int:
        if axis in self.whole_axes:
            return self.shape[axis]
        windows = self.windows[axis]
        return 2 * windows.span(1) if windows.size > windows.step else 1
