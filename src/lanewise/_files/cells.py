"""Arrays that are read and written a region at a time, wherever they are stored."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lanewise._core.layout import Region, within

Block: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]
Encoded: TypeAlias = dict[Shape, bytes]  # Chunks, by their place in the grid.


@dataclass
class Cells(abc.ABC):
    """Holds no open file, so that it can be sent to a worker and used by many threads."""

    shape: Shape
    dtype: np.dtype[Any]
    grain: Shape  # The piece that is decoded or encoded as one: a chunk, a tile or a strip.

    @property
    def unit(self) -> Shape:
        """The piece that only one task may write: a grain, or a shard of them."""
        return self.grain

    @property
    def is_slow(self) -> bool:
        """Whether each access has a long wait, whatever its size."""
        return False

    def held_bytes(self, block: Shape) -> int:
        """The memory that it takes to read or write such a block."""
        return (math.prod(block) + 2 * math.prod(self.grain)) * self.dtype.itemsize

    @abc.abstractmethod
    def read(self, region: Region) -> Block: ...

    def write(self, region: Region, block: Block) -> None:
        raise TypeError(f"{type(self).__name__} can only be read")

    def pieces(self, region: Region) -> Iterator[tuple[Region, Block]]:
        """The region, in several parts if its grains are large and can be streamed."""
        yield region, self.read(region)

    def read_for(self, target: Cells | None, region: Region) -> tuple[Block, Encoded]:
        """Also gives any chunks that the target can store as they are."""
        return self.read(region), {}

    def write_from(self, encoded: Encoded, region: Region, block: Block) -> None:
        self.write(region, block)


class InMemory(Cells):
    def __init__(self, array: Block) -> None:
        super().__init__(array.shape, array.dtype, (1,) * array.ndim)
        self.array = array

    def read(self, region: Region) -> Block:
        return self.array[region]


class _View(Cells):
    def __init__(self, stored: Cells, shape: Shape, dtype: Any, grain: Shape) -> None:
        super().__init__(shape, np.dtype(dtype), grain)
        self.stored = stored

    @property
    def is_slow(self) -> bool:
        return self.stored.is_slow


class Rearranged(_View):
    """Axis `i` is axis `origins[i]` of `stored`. Axes that only one side has are of length 1."""

    def __init__(self, stored: Cells, origins: Sequence[int | None]) -> None:
        shape, grain = rearranged(stored.shape, origins), rearranged(stored.grain, origins)
        super().__init__(stored, shape, stored.dtype, grain)
        self.origins, self._back = tuple(origins), inverse(origins, len(stored.shape))

    @property
    def unit(self) -> Shape:
        return rearranged(self.stored.unit, self.origins)

    def held_bytes(self, block: Shape) -> int:
        return self.stored.held_bytes(rearranged(block, self._back))

    def read(self, region: Region) -> Block:
        return _view(self.stored.read(self._stored_region(region)), self.origins)

    def write(self, region: Region, block: Block) -> None:
        self.stored.write(self._stored_region(region), _view(block, self._back))

    def _stored_region(self, region: Region) -> Region:
        return tuple(slice(0, 1) if axis is None else region[axis] for axis in self._back)


class Flipped(_View):
    def __init__(self, stored: Cells, axes: Sequence[int]) -> None:
        super().__init__(stored, stored.shape, stored.dtype, stored.grain)
        self.axes = tuple(axes)

    def read(self, region: Region) -> Block:
        sides = enumerate(zip(region, self.shape, strict=True))
        mirrored = (slice(n - s.stop, n - s.start) if a in self.axes else s for a, (s, n) in sides)
        return np.flip(self.stored.read(tuple(mirrored)), self.axes).copy()


class Shifted(_View):
    """A larger array, of which `stored` is one region."""

    def __init__(self, stored: Cells, held: Region, shape: Shape) -> None:
        super().__init__(stored, shape, stored.dtype, stored.grain)
        self.held = held

    def read(self, region: Region) -> Block:
        return self.stored.read(within(region, self.held))

    def write(self, region: Region, block: Block) -> None:
        self.stored.write(within(region, self.held), block)


class Converted(_View):
    """Passes each block, and its region, through a function that can be pickled."""

    def __init__(
        self, stored: Cells, dtype: Any, convert: Callable[[Block, Region], Block]
    ) -> None:
        super().__init__(stored, stored.shape, dtype, stored.grain)
        self.convert = convert

    def held_bytes(self, block: Shape) -> int:
        return self.stored.held_bytes(block) + 2 * math.prod(block) * self.dtype.itemsize

    def read(self, region: Region) -> Block:
        return self.convert(self.stored.read(region), region)


class Recoloured(_View):
    """Looks each stored number up in a table. A table of colours adds their axis."""

    def __init__(self, stored: Cells, table: Block) -> None:
        colours = table.shape[1:]
        super().__init__(stored, stored.shape + colours, table.dtype, stored.grain + colours)
        self.table = table

    def read(self, region: Region) -> Block:
        ndim = len(self.stored.shape)
        numbers = self.stored.read(region[:ndim])
        colours: Block = self.table[numbers.astype(np.uint8) if numbers.dtype == bool else numbers]
        return colours[(slice(None),) * ndim + region[ndim:]]


class RecolouredWithAlpha(_View):
    """Along `axis`, a palette's number and an alpha become red, green, blue and alpha."""

    def __init__(self, stored: Cells, table: Block, axis: int) -> None:
        shape, grain = ((*s[:axis], 4, *s[axis + 1 :]) for s in (stored.shape, stored.grain))
        super().__init__(stored, shape, table.dtype, grain)
        self.table, self.axis = table, axis

    def read(self, region: Region) -> Block:
        both = (*region[: self.axis], slice(0, 2), *region[self.axis + 1 :])
        numbers, alpha = np.moveaxis(self.stored.read(both), self.axis, 0)
        alpha = (alpha >> 8 * (alpha.itemsize - 1)).astype(self.dtype)
        colours = np.concatenate([self.table[numbers], alpha[..., np.newaxis]], -1)
        return np.moveaxis(colours[..., region[self.axis]], -1, self.axis)


def rearranged(lengths: Sequence[int], origins: Sequence[int | None]) -> Shape:
    return tuple(1 if axis is None else lengths[axis] for axis in origins)


def inverse(origins: Sequence[int | None], ndim: int) -> tuple[int | None, ...]:
    return tuple(origins.index(axis) if axis in origins else None for axis in range(ndim))


def _view(block: Block, origins: Sequence[int | None]) -> Block:
    kept = [axis for axis in origins if axis is not None]
    dropped = [axis for axis in range(block.ndim) if axis not in kept]
    return block.transpose(kept + dropped).reshape(rearranged(block.shape, origins))
