"""Generates the addresses of a strip: some of each cell's channels, as if they were all of them."""

from __future__ import annotations

from typing import NamedTuple

from lanewise._core.dtypes import DType
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._ir import Value


class Strip(NamedTuple):
    corner: Source
    width: Value  # A power of two, unless there is only one strip.
    strips: Value | None  # None for only one.

    @property
    def dtype(self) -> DType:
        return self.corner.dtype

    def at(self, element: Value) -> Source:
        if self.strips is None:
            return self.corner.at(element)
        return self.corner.at((element & -self.width) * self.strips + (element & self.width - 1))
