"""A checked call: all that is known of it before any data arrives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from lanewise._core.layout import Layout, Region


class Operation(ABC):
    """Regions are in the coordinates of `shape`. Instances are immutable and hashable."""

    name: str
    inputs: tuple[Layout, ...]

    @property
    @abstractmethod
    def outputs(self) -> tuple[Layout, ...]:
        """The results as they are allocated: dense, in the first input's memory order."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.outputs[0].shape

    @property
    def memory_class(self) -> str | None:
        """ "channels_first" or "channels_last", for an operation that has planes."""
        return None

    @abstractmethod
    def input_regions(self, region: Region) -> tuple[Region, ...]: ...

    @abstractmethod
    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        """The operation from just the data of `input_regions(region)` to that region."""

    def least_tile(self, axis: int) -> int:
        """A region thinner than this reads mostly what its neighbours read too."""
        return 1
