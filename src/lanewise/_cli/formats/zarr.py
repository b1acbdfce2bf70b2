"""Zarr arrays: versions 2 and 3 are read, and 3 is written."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import LocalStore

from lanewise._cli import blocks
from lanewise._cli.cells import Block, Cells, Shape
from lanewise._cli.errors import cause
from lanewise._cli.image import Axis, Description
from lanewise._core.layout import Region

_BLOSC_LENGTH = slice(12, 16)  # Where its header states the length of the whole chunk.


@dataclass
class Chunked(Cells):
    """Opened anew for each region, so a worker that cannot see it fails and writes nothing."""

    path: Path

    @staticmethod
    def of(path: Path, array: Any) -> Chunked:
        return Chunked(tuple(array.shape), np.dtype(array.dtype), tuple(array.chunks), path)

    def read(self, region: Region) -> Block:
        store = _CheckedStore(self.path, read_only=True)
        array = zarr.open_array(store, mode="r")
        store.holds_blosc = _ends_in_blosc(array)
        try:
            return np.asarray(array[region])
        except (OSError, MemoryError):
            raise
        except Exception as error:
            raise ValueError(f"a chunk is truncated or damaged ({cause(error)})") from error

    def write(self, region: Region, block: Block) -> None:
        zarr.open_array(LocalStore(self.path), mode="r+")[region] = block


class _CheckedStore(LocalStore):  # type: ignore[misc]
    """Blosc reads past the end of a truncated chunk, and returns whatever lay there."""

    holds_blosc = False

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        content = await super().get(key, prototype, byte_range)
        if content is None:
            return None
        needed = 1
        if hasattr(byte_range, "end"):
            needed = byte_range.end - byte_range.start
        elif self.holds_blosc:
            stated = int.from_bytes(content[_BLOSC_LENGTH].to_bytes(), "little")
            needed = max(stated, _BLOSC_LENGTH.stop)
        if len(content) < needed:
            raise ValueError(f"{key} ends early")
        return content


def axes_of(array: Any) -> list[Axis]:
    """By Zarr 3's names, or those that xarray gives in Zarr 2."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return [Axis.called(name or "")._replace(name=name or "") for name in names or ()]


@contextlib.contextmanager
def create(path: Path, described: Description, block: Shape) -> Iterator[Cells]:
    names = [axis.name or None for axis in described.axes]
    yield new_array(path, described.shape, described.dtype, block, names if any(names) else None)


def new_array(
    path: Path, shape: Shape, dtype: np.dtype[Any], block: Shape, names: Sequence[str | None] | None
) -> Chunked:
    array = zarr.create_array(
        LocalStore(path),
        shape=shape,
        dtype=dtype,
        chunks=blocks.chunk(block, shape, dtype.itemsize),
        compressors=ZstdCodec(level=1, checksum=True),
        fill_value=dtype.type(0),
        dimension_names=names,
        zarr_format=3,
    )
    return Chunked.of(path, array)


def _ends_in_blosc(array: Any) -> bool:
    if array.shards or not array.compressors:
        return False
    return "blosc" in type(array.compressors[-1]).__name__.lower()
