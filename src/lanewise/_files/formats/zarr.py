"""Zarr arrays: what they declare, and how new ones are chunked and compressed."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numcodecs
import numpy as np
import zarr
from zarr.storage import MemoryStore

from lanewise._core import checks
from lanewise._core.windows import positive_per_axis
from lanewise._files import blocks
from lanewise._files.cells import Cells, Shape
from lanewise._files.destination import Draft
from lanewise._files.formats import cf, codecs
from lanewise._files.formats.zarr_chunks import Chunked
from lanewise._files.image import Description, Fact, Image, Written
from lanewise._files.locations import Location
from lanewise._files.meaning import storable

CHUNK_BYTES = 1 << 20  # A viewer fetches and decodes many at once.
_CHUNK_CELLS = 1 << 18  # 512 by 512, or 64 cubed.
_KEPT_CHUNK_BYTES = 4 << 20


class Storage(NamedTuple):
    chunks: Any
    shards: Any
    codec: codecs.Codec
    zarr_format: int

    @staticmethod
    def of(chunks: Any, shards: Any, codec: str | None, ome_version: str | None) -> Storage:
        if shards is not None and ome_version == "0.4":
            raise ValueError("OME-Zarr 0.4 is Zarr 2, which has no shards; leave out --shards")
        parsed = codecs.Codec() if codec is None else codecs.Codec.parsed(codec)
        return Storage(chunks, shards, parsed, 2 if ome_version == "0.4" else 3)

    def grid(
        self,
        shape: Shape,
        itemsize: int,
        like: Shape,
        spatial: Sequence[int],
        pooled: Sequence[int],
    ) -> tuple[Shape, Shape | None]:
        """A chunk and a shard. By default the chunk is compact, and made of `like` if that is."""
        shard = None if self.shards is None else _per_axis(self.shards, "shards", shape, spatial)
        most, growing = min(_CHUNK_CELLS, CHUNK_BYTES // itemsize), pooled or spatial
        if self.chunks is not None:
            chunk = _per_axis(self.chunks, "chunks", shape, spatial)
        elif shard:
            sides = [side if axis in spatial else 1 for axis, side in enumerate(shard)]
            while math.prod(sides) > most and (even := [side for side in sides if side % 2 == 0]):
                sides[sides.index(max(even))] //= 2
            chunk = tuple(sides)
        else:
            chunk = blocks.common(shape, [n if a in spatial else 1 for a, n in enumerate(like)])
            shortest = min((chunk[a] for a in growing if chunk[a] < shape[a]), default=math.inf)
            is_compact = max(chunk[axis] for axis in growing) <= 4 * shortest
            if not (is_compact and math.prod(chunk) * itemsize <= _KEPT_CHUNK_BYTES):
                chunk = (1,) * len(shape)
            chunk = blocks.grown(blocks.grown(chunk, shape, most, growing), shape, most, spatial)
        if shard and any(outer % inner for outer, inner in zip(shard, chunk, strict=True)):
            raise ValueError(f"shards of {shard} are not whole chunks of {chunk}")
        chunk = blocks.common(shape, chunk)
        shard = shard and blocks.times(blocks.counts(blocks.common(shape, shard), chunk), chunk)
        return chunk, shard


def _per_axis(given: Any, name: str, shape: Shape, spatial: Sequence[int]) -> Shape:
    if checks.is_sequence(given) and len(given) == len(shape):
        return tuple(positive_per_axis(given, name, len(shape)))
    if checks.is_sequence(given) and len(given) != len(spatial):
        raise ValueError(
            f"--{name} needs one number, or one for each of the output's {len(shape)} axes"
        )
    sides = dict(zip(spatial, positive_per_axis(given, name, len(spatial)), strict=True))
    return tuple(sides.get(axis, 1) for axis in range(len(shape)))


def opened(location: Location) -> Any:
    """The array or group that is there, or None."""
    if all(found is None for found in location.get(["zarr.json", ".zarray", ".zgroup"])):
        return None
    store, path = location.in_store()
    try:
        return zarr.open(store, mode="r", path=path)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"its metadata is truncated, damaged or unsupported ({error})") from error


def dimensions_of(array: Any) -> Sequence[str | None]:
    """By Zarr 3's names, or those that xarray gives in Zarr 2."""
    names = getattr(array.metadata, "dimension_names", None)
    return names or array.attrs.get("_ARRAY_DIMENSIONS") or ()


def image_of(location: Location, array: Any, is_level: bool = False) -> Image:
    def sibling(name: str) -> cf.Variable | None:
        with contextlib.suppress(OSError):
            if not is_level and isinstance(found := opened(location.parent / name), zarr.Array):
                return cf.Variable(found[...] if found.ndim == 1 else None, found.attrs)
        return None

    attributes, fill = dict(array.attrs), array.metadata.fill_value
    # In Zarr 2, xarray keeps the no-data value as the fill value.
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes and not is_level:
        attributes.setdefault("_FillValue", fill)
    return cf.image_of(
        Chunked(location, array), dimensions_of(array), attributes, sibling, fill=fill
    )


@contextlib.contextmanager
def create(
    draft: Draft, described: Description, storage: Storage, like: Shape
) -> Iterator[Written]:
    shape, names = described.shape, [axis.name or None for axis in described.axes]
    every = range(len(shape))
    spatial = every if storage.chunks is storage.shards is None else described.pooled
    grid = storage.grid(shape, described.dtype.itemsize, like, spatial, described.pooled)
    cells, documents, holds = new_array(draft.location, described, shape, names, grid, storage)
    yield Written(cells, holds)
    draft.documents |= documents


def new_array(
    location: Location,
    described: Description,
    shape: Shape,
    names: Sequence[str | None],
    grid: tuple[Shape, Shape | None],
    storage: Storage,
    copied: Cells | None = None,
) -> tuple[Chunked, dict[str, bytes], set[Fact]]:
    """Its cells, its metadata, which the caller stores, and the facts that this holds."""
    dtype = np.dtype(described.dtype.newbyteorder("=").str)  # Zarr knows one of NumPy's two int64s.
    chain, on_copies = storage.codec.chain(dtype.itemsize), None
    if (
        isinstance(copied, Chunked)
        and (copied.dtype, copied.grain) == (dtype, grid[0])
        and copied.chain is not None
        and storage.codec.accepts(copied.chain)
    ):
        is_unchecked = storage.codec.name == "zstd" and not copied.chain[0].checksum
        on_copies = [numcodecs.CRC32C()] * (is_unchecked and storage.zarr_format == 3)
        chain = copied.chain + on_copies
    attributes, holds = cf.attributes_of(described, storage.zarr_format)
    fills = (value for value in (described.fill, described.nodata, 0) if value is not None)
    fill = next(value for value in fills if dtype.kind == "b" or storable(value, dtype) is not None)
    if storage.zarr_format == 2:
        layout = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    else:
        layout = {"dimension_names": names if any(names) else None}  # type: ignore[dict-item]
    store = MemoryStore(documents := {})  # type: ignore[var-annotated]
    array = zarr.create_array(
        store,
        shape=shape,
        dtype=dtype,
        chunks=grid[0],
        shards=grid[1],
        compressors=[codecs.declared(c, storage.zarr_format, dtype.itemsize) for c in chain]
        or None,
        fill_value=dtype.type(fill),
        attributes=attributes,
        zarr_format=storage.zarr_format,
        **layout,
    )
    cells = Chunked(location, array)
    cells.chain, cells.on_copies = chain, on_copies
    return cells, {key: content.to_bytes() for key, content in documents.items()}, holds
