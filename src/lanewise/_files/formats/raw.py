"""An array that lies uncompressed in a file, in C order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lanewise._core.layout import Region, shape_of
from lanewise._files import blocks
from lanewise._files.cells import Block, Cells, Shape
from lanewise._files.errors import require_length

RUN_BYTES = 4096  # The shortest stretch of the file that is worth a system call.


class Raw(Cells):
    """It is never mapped: mapped pages stay resident, and a disk error in one kills the process."""

    def __init__(self, path: Path, offset: int, shape: Shape, dtype: np.dtype[Any]) -> None:
        require_length(path, offset + math.prod(shape) * dtype.itemsize)
        super().__init__(shape, dtype, Raw.grain_of(shape, dtype))
        self.path, self.offset = path, offset

    @staticmethod
    def created(path: Path, shape: Shape, dtype: np.dtype[Any]) -> Raw:
        with path.open("xb") as file:
            file.truncate(math.prod(shape) * dtype.itemsize)
        return Raw(path, 0, shape, dtype)

    @staticmethod
    def grain_of(shape: Shape, dtype: np.dtype[Any]) -> Shape:
        return blocks.run(shape, RUN_BYTES // dtype.itemsize)

    def read(self, region: Region) -> Block:
        block = np.empty(shape_of(region), self.dtype)
        with self.path.open("rb") as file:
            for position, run in self._runs(region, block):
                file.seek(position)
                if file.readinto(run) < len(run):
                    raise ValueError("it was truncated while it was being read")
        if not self.dtype.isnative:
            block = block.byteswap(inplace=True).view(self.dtype.newbyteorder())
        return block

    def write(self, region: Region, block: Block) -> None:
        with self.path.open("r+b") as file:
            for position, run in self._runs(region, np.ascontiguousarray(block, self.dtype)):
                file.seek(position)
                file.write(run)

    def _runs(self, region: Region, block: Block) -> Iterator[tuple[int, memoryview]]:
        """Each unbroken stretch of the region: its place in the file, and its bytes in `block`."""
        if not block.size:
            return
        strides = [math.prod(self.shape[a + 1 :]) * block.itemsize for a in range(block.ndim)]
        cut = max((a for a, n in enumerate(block.shape) if n < self.shape[a]), default=0)
        first, length = self.offset + region[cut].start * strides[cut], block[(0,) * cut].nbytes
        outer = zip(region[:cut], strides, strict=False)
        starts = itertools.product(*(range(s.start * n, s.stop * n, n) for s, n in outer))
        content = block.reshape(-1).view(np.uint8).data
        for index, parts in enumerate(starts):
            yield first + sum(parts), content[index * length : (index + 1) * length]
