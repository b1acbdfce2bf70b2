"""A checked call of any pooling function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeVar

from lanewise._core.geometry import Windows
from lanewise._core.layout import Layout, Region, dense
from lanewise._core.operation import Operation, memory_class
from lanewise._core.planes import Planes
from lanewise._core.reduction import Statistic

Item = TypeVar("Item")


@dataclass(frozen=True)
class Pooling(Operation):
    name: str
    inputs: tuple[Layout, ...]
    statistic: Statistic
    windows: tuple[Windows, ...]  # For every axis, pooled or not.
    axes: tuple[int, ...]  # The pooled ones, ascending.
    keepdims: bool = True
    planes: Planes | None = None  # If it returns indices.
    index_space: str = "plane"

    @property
    def outputs(self) -> tuple[Layout, ...]:
        totals = [windows.total for windows in self.windows]
        dtypes = filter(None, (self.statistic.result, self.statistic.index_type))
        layouts = (dense(totals, dtype, self.inputs[0].order) for dtype in dtypes)
        return tuple(
            Layout(self._drop_axes(y.shape), y.dtype, self._drop_axes(y.strides)) for y in layouts
        )

    @property
    def returns(self) -> Literal["array", "pair"]:
        return "pair" if self.planes else "array"

    @property
    def memory_class(self) -> str:
        return memory_class(self.inputs[0], self.axes)

    def input_regions(self, region: Region) -> tuple[Region, ...]:
        pairs = zip(self.windows, self.restore_axes(region, slice(0, 1)), strict=True)
        return (tuple(windows.cells(side.start, side.stop) for windows, side in pairs),)

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        pairs = zip(self.windows, self.restore_axes(region, slice(0, 1)), strict=True)
        restricted = tuple(windows.restrict(side.start, side.stop) for windows, side in pairs)
        planes = self.planes and self.planes.moved_to(self.input_regions(region)[0])
        return replace(self, inputs=tuple(inputs), windows=restricted, planes=planes)

    def least_tile(self, axis: int) -> int:
        windows = self._drop_axes(self.windows)[axis]
        return max(2 * (windows.extent - windows.step) // windows.step, 1)

    def restore_axes(self, items: Sequence[Item], filler: Item) -> tuple[Item, ...]:
        """From one item for each axis of the result, to one for each axis of the input."""
        if self.keepdims:
            return tuple(items)
        kept = iter(items)
        return tuple(filler if a in self.axes else next(kept) for a in range(len(self.windows)))

    def _drop_axes(self, items: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(item for a, item in enumerate(items) if self.keepdims or a not in self.axes)
