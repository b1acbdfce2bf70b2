"""The cells of a Zarr array, read and written a chunk at a time."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.storage import WrapperStore

from lanewise._core.layout import Region, intersection, shape_of, whole, within
from lanewise._files import blocks, stopping
from lanewise._files.cells import Block, Cells, Encoded, Shape
from lanewise._files.errors import cause
from lanewise._files.formats import codecs
from lanewise._files.locations import Folder, Location

STREAMED_BYTES = 32 << 20  # A larger chunk is decoded in parts, where its codec allows.
_ABSENT = 2**64 - 1  # In a shard's index.
_CHUNKS_AT_ONCE = 256  # zarr holds kilobytes for each chunk of a request, and cannot be stopped.


@dataclass
class _Shard:
    """One that is being written: its chunks as they come, and then their offsets and lengths."""

    index: Block
    awaited: int
    length: int = 0
    content: bytearray = field(default_factory=bytearray)  # Only a file can be appended to.


class Chunked(Cells):
    def __init__(self, location: Location, array: Any) -> None:
        super().__init__(tuple(array.shape), np.dtype(array.dtype), tuple(array.chunks))
        self.location, self.metadata = location, array.metadata
        self.shard: Shape | None = array.shards
        self.chain = codecs.chain_of(array)
        # If the source's chunks can be stored as they are: the codecs that they still need.
        self.on_copies: list[Any] | None = None
        self._open: dict[Shape, _Shard] = {}

    @property
    def unit(self) -> Shape:
        return self.shard or self.grain

    @property
    def is_slow(self) -> bool:
        return self.chain is None or not isinstance(self.location, Folder)

    def held_bytes(self, block: Shape) -> int:
        is_gathered = self.shard and not isinstance(self.location, Folder)
        cells = 2 * math.prod(self.unit) * bool(is_gathered) + 2 * math.prod(block) * self.is_slow
        return super().held_bytes(block) + cells * self.dtype.itemsize

    def read(self, region: Region) -> Block:
        return self.read_for(None, region)[0]

    def read_for(self, target: Cells | None, region: Region) -> tuple[Block, Encoded]:
        # Without its metadata, as on a worker that cannot see it, every chunk would seem empty.
        if isinstance(self.location, Folder) and not self.location.path.is_dir():
            raise FileNotFoundError(2, "No such file or directory")
        with _reporting_damage():
            if self.chain is None or (self.shard and not isinstance(self.location, Folder)):
                return self._read_by_zarr(region), {}
            return self._read_chunks(
                region, isinstance(target, Chunked) and target.on_copies is not None
            )

    def pieces(self, region: Region) -> Iterator[tuple[Region, Block]]:
        stream, itemsize = codecs.stream_of(self.chain), self.dtype.itemsize
        is_large = math.prod(self.grain) * itemsize > STREAMED_BYTES
        if not (stream and is_large and isinstance(self.location, Folder)) or self.shard:
            yield from super().pieces(region)
            return
        run = blocks.run(self.grain, STREAMED_BYTES // 8 // itemsize)
        for position, in_chunk, _ in blocks.touched(region, self.grain):
            path = self.location.path / self.metadata.encode_chunk_key(position)
            corner = blocks.times(position, self.grain)
            with _reporting_damage(), contextlib.ExitStack() as cleanup:
                file = path.exists() and cleanup.enter_context(
                    stream(cleanup.enter_context(path.open("rb")))
                )
                for part in blocks.cut(whole(self.grain), run):
                    stopping.check()
                    if file:
                        content = file.read(math.prod(shape_of(part)) * itemsize)
                        cells = np.frombuffer(content, self.dtype).reshape(shape_of(part))
                    else:
                        cells = np.full(shape_of(part), self._fill, self.dtype)
                    shared = intersection(part, in_chunk)
                    sides = zip(shared, corner, strict=True)
                    yield (
                        tuple(slice(s.start + n, s.stop + n) for s, n in sides),
                        cells[within(shared, part)],
                    )
                if file and file.read(1):  # Reading on to the end tests the checksum.
                    raise ValueError("it is too long")

    def _contents(self, positions: Sequence[Shape]) -> Iterator[Any]:
        """Each chunk's bytes, or None if it is not stored."""
        if not self.shard:
            yield from self.location.get(map(self.metadata.encode_chunk_key, positions))
            return
        assert isinstance(self.location, Folder)
        grid = blocks.counts(self.shard, self.grain)
        indices: dict[Shape, Any] = {}
        for position in positions:
            number, inner = zip(*map(divmod, position, grid), strict=True)
            key = self.metadata.encode_chunk_key(number)
            if number not in indices:  # Each chunk's offset and length, and a checksum.
                end = self.location.get_at(key, None, 16 * math.prod(grid) + 4)
                indices[number] = end and np.frombuffer(
                    numcodecs.CRC32C().decode(end), "<u8"
                ).reshape(*grid, 2)
            offset, length = (
                (_ABSENT, 0) if indices[number] is None else indices[number][inner].tolist()
            )
            yield None if offset == _ABSENT else self.location.get_at(key, offset, length)

    def _read_chunks(self, region: Region, keeps: bool) -> tuple[Block, Encoded]:
        block, kept = np.empty(shape_of(region), self.dtype.newbyteorder("=")), {}
        touched = list(blocks.touched(region, self.grain))
        contents = self._contents([each[0] for each in touched])
        for (position, in_chunk, in_block), content in zip(touched, contents, strict=True):
            stopping.check()
            if content is None:
                block[in_block] = self._fill
                continue
            if keeps:
                kept[position] = content
            cells = np.frombuffer(codecs.decoded(self.chain or (), content), self.dtype)
            part = cells.reshape(self.grain)[in_chunk]
            if part.shape == block.shape and self.dtype.isnative:
                return part, kept
            block[in_block] = part
        return block, kept

    def _read_by_zarr(self, region: Region) -> Block:
        store, path = self.location.in_store()
        checked = _CheckedStore(store)
        array = zarr.Array(zarr.AsyncArray(self.metadata, zarr.storage.StorePath(checked, path)))
        last = () if array.shards else array.compressors[-1:]
        checked.holds_blosc = any("blosc" in type(codec).__name__.lower() for codec in last)
        block = np.empty(shape_of(region), self.dtype.newbyteorder("="))
        most = blocks.grown(self.grain, self.shape, _CHUNKS_AT_ONCE * math.prod(self.grain))
        for part in blocks.cut(region, most):
            stopping.check()
            block[within(part, region)] = array[part]
        return block

    def write(self, region: Region, block: Block) -> None:
        self.write_from({}, region, block)

    def write_from(self, encoded: Encoded, region: Region, block: Block) -> None:
        """The region is of whole chunks, and one task writes all those of a shard."""
        chunks = self._encoded(encoded, region, block)
        if self.shard:
            for position, content in chunks:
                self._add_to_shard(position, content)
        else:
            key = self.metadata.encode_chunk_key
            self.location.put((key(p), content) for p, content in chunks if content is not None)

    @property
    def _fill(self) -> Any:
        return 0 if self.metadata.fill_value is None else self.metadata.fill_value

    def _encoded(self, given: Encoded, region: Region, block: Block) -> Iterator[tuple[Shape, Any]]:
        """A chunk that holds only the fill value gives None, and is not stored."""
        assert self.chain is not None
        bits = np.dtype(f"u{self.dtype.itemsize}")
        empty = np.array(self._fill, self.dtype).view(bits)[()]
        for position, in_chunk, in_block in blocks.touched(region, self.grain):
            stopping.check()
            if position in given:
                yield position, codecs.encoded(self.on_copies or (), given[position])
                continue
            part = np.asarray(block[in_block], self.dtype).view(bits)
            if part.flat[0] == empty and not (part != empty).any():
                yield position, None
                continue
            if part.shape != self.grain:
                padded = np.full(self.grain, empty)
                padded[in_chunk] = part
                part = padded
            content = codecs.encoded(self.chain, np.ascontiguousarray(part).reshape(-1))
            yield position, memoryview(content).cast("B")

    def _add_to_shard(self, position: Shape, content: Any) -> None:
        """zarr would hold the whole shard, several times over."""
        grid = blocks.counts(self.unit, self.grain)
        number, inner = zip(*map(divmod, position, grid), strict=True)
        if number not in self._open:
            sides = zip(blocks.counts(self.shape, self.grain), number, grid, strict=True)
            awaited = math.prod(min(count - n * side, side) for count, n, side in sides)
            self._open[number] = _Shard(np.full((*grid, 2), _ABSENT, "<u8"), awaited)
        shard, key = self._open[number], self.metadata.encode_chunk_key(number)

        def append(part: Any) -> None:
            if isinstance(self.location, Folder):
                self.location.put_at(key, shard.length, part)
            else:
                shard.content.extend(part)
            shard.length += len(part)

        if content is not None:
            shard.index[inner] = shard.length, len(content)
            append(content)
        shard.awaited -= 1
        if not shard.awaited:
            del self._open[number]
            if shard.length:
                append(numcodecs.CRC32C().encode(shard.index.tobytes()))
            if shard.content:
                self.location.put([(key, shard.content)])


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError, CancelledError):
        raise
    except Exception as error:
        raise ValueError(f"a chunk is truncated or damaged ({cause(error)})") from error


class _CheckedStore(WrapperStore):  # type: ignore[misc]
    """Refuses a chunk that ends early, which not every codec notices."""

    holds_blosc = False

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        content = await super().get(key, prototype, byte_range)
        if content is None:
            return None
        needed = byte_range.end - byte_range.start if hasattr(byte_range, "end") else 1
        is_cut = self.holds_blosc and codecs.is_cut_blosc(content.as_numpy_array())
        if len(content) < needed or is_cut:
            raise ValueError(f"{key} ends early")
        return content
