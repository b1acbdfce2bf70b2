"""A checked call of a function that reads indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from lanewise._arrays.host import Array
from lanewise._arrays.slabs import slabs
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
        def read(axis: int, length: int) -> slice:
            return slice(0, length) if axis in self.whole_axes else region[axis]

        return tuple(tuple(map(read, range(len(region)), x.shape)) for x in self.inputs)

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        return replace(self, inputs=tuple(inputs), planes=self.planes.whole_planes_at(region))


def renumbering(indices: Layout, planes: Planes, space: str) -> Indexed:
    """The `convert_indices` that takes a pooling's own indices to `space`."""
    return Indexed("convert_indices", (indices,), planes, "plane", target_space=space)


class BadIndex(NamedTuple):
    """The fault of every kernel that reads indices."""

    operation: Indexed

    @property
    def input(self) -> int:
        return len(self.operation.inputs) - 1

    def error(self, values: Array | None = None) -> IndexError:
        planes, space = self.operation.planes, self.operation.space
        converts, size = self.operation.name == "convert_indices", planes.size(space)
        culprit = "an index outside its own plane"
        if values is not None:
            if values.dtype == np.uint64 and self.operation.inputs[-1].dtype.is_signed:
                values = values.view(np.int64)  # A GPU reports the bits of one index.
            ends = [int(end) for (slab,) in slabs(values) for end in (slab.min(), slab.max())]
            culprit = "an index of another plane than its own"
            if max(ends) >= size or min(ends) < -converts:
                worst = max(ends) if max(ends) >= size else min(ends)
                culprit = f"{worst}, outside 0 to {size - 1}"
        fix = "source" if converts else 'index_space, or pass invalid="skip"'
        return IndexError(
            f"indices holds {culprit}, for shape {planes.shape} in the {space!r} space; "
            f"check shape and {fix}"
        )
