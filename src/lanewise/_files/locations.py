"""Where a Zarr lies: in a folder, or under a prefix of one of zarr's stores."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import posixpath
import re
import zipfile
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from lanewise._core.extras import require

_URL = re.compile(r"([a-z][a-z0-9+.-]+://[^/]*)/*(.*?)/*", re.IGNORECASE)
_COPY_BYTES = 32 << 20
_REQUESTS = 16  # At once, for each thread.


@dataclass(frozen=True)
class Folder:
    """Its chunks are read as plain files, which spares each a trip through zarr's event loop."""

    path: Path

    def __truediv__(self, name: str) -> Folder:
        return Folder(self.path / name)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> Folder:
        return Folder(self.path.parent)

    def in_store(self) -> tuple[Any, str]:
        from zarr.storage import LocalStore

        return LocalStore(self.path, read_only=True), ""

    def names(self) -> list[str]:
        return sorted(entry.name for entry in os.scandir(self.path) if entry.is_dir())

    def get(self, keys: Iterable[str]) -> Iterator[bytes | None]:
        for key in keys:
            try:
                with open(f"{self.path}/{key}", "rb", buffering=0) as file:
                    content = file.readall()
            except (FileNotFoundError, NotADirectoryError):
                content = None
            yield content

    def get_at(self, key: str, offset: int | None, length: int) -> bytes | None:
        """A part of the file: with no offset, its end."""
        with contextlib.suppress(FileNotFoundError), open(f"{self.path}/{key}", "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if (offset or 0) + length > size:
                raise ValueError(f"{key} ends early")
            file.seek(size - length if offset is None else offset)
            return file.read(length)
        return None

    def put(self, contents: Iterable[tuple[str, Any]]) -> None:
        for key, content in contents:
            self.put_at(key, 0, content)

    def put_at(self, key: str, offset: int, content: Any) -> None:
        """Offset 0 starts the file anew."""
        path = f"{self.path}/{key}"
        for is_retry in (False, True):
            try:
                with open(path, "r+b" if offset else "wb") as file:
                    file.seek(offset)
                    file.write(content)
                return
            except FileNotFoundError:
                # A worker that cannot see the output must fail, and not make one of its own.
                if is_retry or not self.path.is_dir():
                    raise
                os.makedirs(os.path.dirname(path), exist_ok=True)


@dataclass(frozen=True)
class Prefix:
    store: Any
    path: str

    def __truediv__(self, name: str) -> Prefix:
        return Prefix(self.store, self._key(name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Prefix:
        return Prefix(self.store, posixpath.dirname(self.path))

    def in_store(self) -> tuple[Any, str]:
        return self.store, self.path

    def names(self) -> list[str]:
        return sorted(set(_listed(self.store.list_dir(self.path))))

    def keys(self) -> list[str]:
        prefix = self.path and f"{self.path}/"
        found = (key for key in _listed(self.store.list_prefix(prefix)) if key.startswith(prefix))
        return [key.removeprefix(prefix) for key in found if not key.endswith("/")]

    def get(self, keys: Iterable[str]) -> Iterator[bytes | None]:
        from zarr.buffer import default_buffer_prototype

        found = _gathered(self.store.get(self._key(k), default_buffer_prototype()) for k in keys)
        return (None if content is None else content.to_bytes() for content in found)

    def put(self, contents: Iterable[tuple[str, Any]]) -> None:
        from zarr.buffer.cpu import Buffer

        list(_gathered(self.store.set(self._key(k), Buffer.from_bytes(c)) for k, c in contents))

    def delete(self, keys: Iterable[str]) -> None:
        list(_gathered(self.store.delete(self._key(key)) for key in keys))

    def copy(self, names: Mapping[str, str]) -> None:
        """One large object at a time, or several small ones."""
        keys = sorted(names)
        while keys:
            (first,) = self.get(keys[:1])
            count = max(min(_COPY_BYTES // max(len(first or b""), 1), _REQUESTS), 1)
            batch, keys = keys[:count], keys[count:]
            self.put(zip((names[key] for key in batch), (first, *self.get(batch[1:])), strict=True))

    def overlaps(self, other: Prefix) -> bool:
        shorter, longer = sorted((each.address for each in (self, other)), key=len)
        return longer.startswith(shorter)

    @property
    def address(self) -> str:
        """The same for every store that reaches the same objects, read-only or not."""
        root = getattr(self.store, "path", None) or self.store
        return posixpath.normpath(f"{root}/{self.path}") + "/"

    def _key(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.path, name))


Location: TypeAlias = Folder | Prefix


def is_url(path: Any) -> bool:
    return isinstance(path, str) and _URL.fullmatch(path) is not None


def at_url(url: str, *, read_only: bool) -> Prefix:
    """The store is the whole bucket, since an array's meaning may lie in the groups above it."""
    from zarr.storage import FsspecStore

    parts = _URL.fullmatch(url)
    assert parts
    if url.startswith("s3://"):
        require("s3fs", "s3", needed_by="an s3:// address")
    return Prefix(FsspecStore.from_url(parts[1], read_only=read_only), parts[2])


def in_zip(archive: Path, inner: str) -> Prefix:
    from zarr.storage import ZipStore

    try:
        store = _gathered([ZipStore.open(archive, mode="r")])
        root = Prefix(next(store), inner)
    except zipfile.BadZipFile as error:
        raise ValueError("it is a truncated or damaged zip archive") from error
    if not any(key.endswith(("zarr.json", ".zarray")) for key in root.keys()):  # noqa: SIM118
        raise ValueError("it is a zip archive, such as .npz, that holds no Zarr; unpack it first")
    return root


def _listed(names: Any) -> list[str]:
    async def collect() -> list[str]:
        return [name async for name in names]

    found: list[str] = next(_gathered([collect()]))
    return found


def _gathered(calls: Iterable[Awaitable[Any]]) -> Iterator[Any]:
    """Runs them on zarr's event loop, several at once. None is still under way when one raises."""
    from zarr.core.sync import sync

    async def together(batch: Sequence[Awaitable[Any]]) -> list[Any]:
        return await asyncio.gather(*batch, return_exceptions=True)

    remaining = iter(calls)
    while batch := list(itertools.islice(remaining, _REQUESTS)):
        for result in sync(together(batch)):
            if isinstance(result, BaseException):
                raise result
            yield result
