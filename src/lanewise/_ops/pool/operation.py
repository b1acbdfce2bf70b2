"""A checked call of any pooling function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Literal, Self, TypeVar

from lanewise._core.extension import Extension
from lanewise._core.geometry import Windows
from lanewise._core.layout import Layout, Region, dense
from lanewise._core.lazy import cached
from lanewise._core.operation import Operation, memory_class
from lanewise._core.planes import Planes
from lanewise._ops.pool.options import PoolOptions

Item = TypeVar("Item")


@dataclass(frozen=True)
class Pooling(Operation):
    name: str
    inputs: tuple[Layout, ...]
    options: PoolOptions
    windows: tuple[Windows, ...]  # For every axis, pooled or not.
    axes: tuple[int, ...]  # The pooled ones, ascending.
    keepdims: bool = True
    planes: Planes | None = None  # If it returns indices.
    index_space: str = "plane"
    # For every axis, if any has a `padding_mode`. There the windows lie over the padded axis.
    extensions: tuple[Extension | None, ...] = ()

    @property
    def outputs(self) -> tuple[Layout, ...]:
        return self._outputs

    @cached
    def _outputs(self) -> tuple[Layout, ...]:
        totals = [windows.total for windows in self.windows]
        dtypes = filter(None, (self.options.result, self.options.index_type))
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

    @property
    def input_windows(self) -> tuple[Windows, ...]:
        """The windows over the input itself, whatever its padding holds."""
        return tuple(
            w._replace(length=length, offset=w.offset + e.origin - e.skipped) if e else w
            for w, e, length in zip_longest(self.windows, self.extensions, self.inputs[0].shape)
        )

    def padded_region(self, region: Region) -> Region:
        """The cells that a region's windows hold, of the input with its `extensions`."""
        pairs = zip(self.windows, self.restore_axes(region, slice(0, 1)), strict=True)
        return tuple(windows.cells(side.start, side.stop) for windows, side in pairs)

    def input_regions(self, region: Region) -> tuple[Region, ...]:
        pairs = zip_longest(self.padded_region(region), self.extensions)
        return (
            tuple(extension.reads(cells) if extension else cells for cells, extension in pairs),
        )

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        pairs = zip(self.windows, self.restore_axes(region, slice(0, 1)), strict=True)
        restricted = tuple(windows.restrict(side.start, side.stop) for windows, side in pairs)
        planes = self.planes and self.planes.moved_to(self.input_regions(region)[0])
        part = replace(self, inputs=tuple(inputs), windows=restricted, planes=planes)
        if not self.extensions:
            return part
        sides = zip(self.extensions, self.padded_region(region), strict=True)
        extensions = tuple(extension and extension.restrict(cells) for extension, cells in sides)
        return replace(part, extensions=extensions if any(extensions) else ())

    def canonical(self) -> Self:
        return replace(self, windows=tuple(map(Windows.canonical, self.windows)))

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
