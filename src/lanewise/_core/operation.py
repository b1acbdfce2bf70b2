"""A checked call: all that is known of it before any data arrives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, Self

from lanewise._core.layout import Layout, Region, dense, shape_of


class Operation(ABC):
    """Regions are in the coordinates of `shape`. Instances are immutable and hashable."""

    name: str
    inputs: tuple[Layout, ...]

    @property
    @abstractmethod
    def outputs(self) -> tuple[Layout, ...]:
        """The results as they are allocated: dense, in the first input's memory order."""

    @abstractmethod
    def input_regions(self, region: Region) -> tuple[Region, ...]: ...

    @abstractmethod
    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        """The operation from just the data of `input_regions(region)` to that region."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.outputs[0].shape

    @property
    def order(self) -> tuple[int, ...]:
        """The axes of `shape`, from outermost in memory to innermost."""
        return self.outputs[0].order

    @property
    def memory_class(self) -> str | None:
        """Whether channels come first or last in memory, for an operation that has planes."""
        return None

    @property
    def returns(self) -> Literal["array", "pair", "tuple", "list"]:
        return "array"

    @property
    def whole_axes(self) -> tuple[int, ...]:
        """The axes that no region may split."""
        return ()

    @property
    def works_in_place(self) -> bool:
        """Whether the output may be the very same elements as an input."""
        return False

    @property
    def input_places(self) -> Sequence[Region]:
        """The region of the result that each input is copied to. Empty if inputs are not copied."""
        return ()

    def skipping(self, inputs: frozenset[int]) -> Self:
        """The same call without the copies of these inputs, which are already in place."""
        return self

    def canonical(self) -> Self:
        """Forgets what cannot change the result, so that the inner tiles of an array are equal."""
        return self

    def dense_part(self, region: Region) -> Self:
        """As `restrict`, for dense copies of the inputs in the first one's memory order."""
        reads = zip(self.inputs, self.input_regions(region), strict=True)
        first = self.inputs[0].order
        orders = (first if len(x.shape) == len(first) else x.order for x in self.inputs)
        pairs = zip(reads, orders, strict=True)
        return self.restrict(region, [dense(shape_of(r), x.dtype, o) for (x, r), o in pairs])

    def output_regions(self, region: Region) -> tuple[Region, ...]:
        return (region,) * len(self.outputs)

    def least_tile(self, axis: int) -> int:
        """A region thinner than this reads mostly what its neighbours read too."""
        return self.shape[axis] if axis in self.whole_axes else 1


def memory_class(layout: Layout, pooled_axes: Sequence[int]) -> str:
    innermost = [axis for axis in layout.order if layout.shape[axis] > 1][-1:]
    return "channels_first" if set(innermost) <= set(pooled_axes) else "channels_last"
