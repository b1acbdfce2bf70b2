"""Arrays that are read and written a region at a time, wherever they are stored."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lanewise._cli.errors import blaming
from lanewise._core.layout import Region

Block: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]


@dataclass
class Cells(abc.ABC):
    """Holds no open file, so that it can be sent to a worker and used by many threads."""

    shape: Shape
    dtype: np.dtype[Any]
    grain: Shape  # The piece that is decoded or encoded as one: a chunk, a tile or a strip.

    @abc.abstractmethod
    def read(self, region: Region) -> Block: ...

    def write(self, region: Region, block: Block) -> None:
        raise TypeError(f"{type(self).__name__} can only be read")


@dataclass
class InMemory(Cells):
    array: Block

    @staticmethod
    def of(array: Block) -> InMemory:
        return InMemory(array.shape, array.dtype, array.shape, array)

    def read(self, region: Region) -> Block:
        return self.array[region]


@dataclass
class Rearranged(Cells):
    """Axis `i` is axis `origins[i]` of `stored`. Axes that only one side has are of length 1."""

    stored: Cells
    origins: tuple[int | None, ...]

    @staticmethod
    def of(stored: Cells, origins: Sequence[int | None]) -> Rearranged:
        shape, grain = rearranged(stored.shape, origins), rearranged(stored.grain, origins)
        return Rearranged(shape, stored.dtype, grain, stored, tuple(origins))

    def read(self, region: Region) -> Block:
        return _view(self.stored.read(self._stored_region(region)), self.origins)

    def write(self, region: Region, block: Block) -> None:
        back = inverse(self.origins, len(self.stored.shape))
        self.stored.write(self._stored_region(region), _view(block, back))

    def _stored_region(self, region: Region) -> Region:
        back = inverse(self.origins, len(self.stored.shape))
        return tuple(slice(0, 1) if axis is None else region[axis] for axis in back)


@dataclass
class Recoloured(Cells):
    """Looks each stored number up in a table. A table of colours adds their axis."""

    stored: Cells
    table: Block

    @staticmethod
    def of(stored: Cells, table: Block) -> Recoloured:
        colours = table.shape[1:]
        return Recoloured(
            stored.shape + colours, table.dtype, stored.grain + colours, stored, table
        )

    def read(self, region: Region) -> Block:
        ndim = len(self.stored.shape)
        numbers = self.stored.read(region[:ndim])
        colours: Block = self.table[numbers.astype(np.uint8) if numbers.dtype == bool else numbers]
        return colours[(slice(None),) * ndim + region[ndim:]]


@dataclass
class Named(Cells):
    """Puts the user's name for the file into every failure."""

    stored: Cells
    path: Path

    @staticmethod
    def of(stored: Cells, path: Path) -> Named:
        return Named(stored.shape, stored.dtype, stored.grain, stored, path)

    def read(self, region: Region) -> Block:
        with blaming(self.path, "read"):
            return self.stored.read(region)

    def write(self, region: Region, block: Block) -> None:
        with blaming(self.path, "write"):
            self.stored.write(region, block)


def rearranged(lengths: Sequence[int], origins: Sequence[int | None]) -> Shape:
    return tuple(1 if axis is None else lengths[axis] for axis in origins)


def inverse(origins: Sequence[int | None], ndim: int) -> tuple[int | None, ...]:
    return tuple(origins.index(axis) if axis in origins else None for axis in range(ndim))


def _view(block: Block, origins: Sequence[int | None]) -> Block:
    kept = [axis for axis in origins if axis is not None]
    dropped = [axis for axis in range(block.ndim) if axis not in kept]
    return block.transpose(kept + dropped).reshape(rearranged(block.shape, origins))
