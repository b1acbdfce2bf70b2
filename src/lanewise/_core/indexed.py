"""A checked call of a function that reads indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from lanewise._core.layout import Layout, Region, dense
from lanewise._core.operation import Operation, memory_class
from lanewise._core.planes import Planes


@dataclass(frozen=True)
class Indexed(Operation):
    """The indices are the last input, after the values if there are any."""

    name: str
    inputs: tuple[Layout, ...]
    planes: Planes
    space: str
    skips_invalid: bool = False
    fill_bits: int = 0
    target_space: str = "plane"

    @property
    def scatters(self) -> bool:
        return self.name in ("max_unpool", "max_pool_grad")

    @property
    def outputs(self) -> tuple[Layout, ...]:
        shape = list(self.inputs[-1].shape)
        for axis in self.planes.axes if self.scatters else ():
            shape[axis] = self.planes.shape[axis]
        return (dense(shape, self.inputs[0].dtype, self.inputs[0].order),)

    @property
    def memory_class(self) -> str:
        return memory_class(self.inputs[0], self.planes.axes)

    @property
    def whole_axes(self) -> tuple[int, ...]:
        return () if self.name == "convert_indices" else self.planes.axes

    def input_regions(self, region: Region) -> tuple[Region, ...]:
        return tuple(
            tuple(
                slice(0, x.shape[a]) if a in self.whole_axes else side
                for a, side in enumerate(region)
            )
            for x in self.inputs
        )

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        return replace(
            self, inputs=tuple(inputs), planes=self.planes.moved_to(region).whole_planes()
        )
