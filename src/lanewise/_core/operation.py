"""A checked call: all that is known of it before any data arrives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, Self

from lanewise._core.layout import Layout, Region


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
    def returns(self) -> Literal["array", "pair", "list"]:
        return "array"

    @property
    def whole_axes(self) -> tuple[int, ...]:
        """The axes that no region may split."""
        return ()

    @property
    def works_in_place(self) -> bool:
        """Whether the output may be the very same elements as an input."""
        return False

    def output_regions(self, region: Region) -> tuple[Region, ...]:
        return (region,) * len(self.outputs)

    def least_tile(self, axis: int) -> int:
        """A region thinner than this reads mostly what its neighbours read too."""
        return self.shape[axis] if axis in self.whole_axes else 1


def memory_class(layout: Layout, pooled_axes: Sequence[int]) -> str:
    innermost = [axis for axis in layout.order if layout.shape[axis] > 1][-1:]
    return "channels_first" if set(innermost) <= set(pooled_axes) else "channels_last"
