"""The disk cache of compiled objects. Any failure is a miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from lanewise._core.lazy import no_fork

SIZE_LIMIT = 64 << 20
_SUFFIX = ".kernel"
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_SHARED_LAYERS = ("_core", "_ir", "_runtime", "_math")


def folder() -> Path:
    """The null device, which keeps nothing, for a user who has no home, as in some containers."""
    if chosen := os.environ.get("LANEWISE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    with no_fork:
        import platformdirs

    # Without a home, newer releases of platformdirs raise, and older ones leave the "~" in.
    with contextlib.suppress(RuntimeError):
        if (path := platformdirs.user_cache_path("lanewise", appauthor=False)).is_absolute():
            return path
    return Path(os.devnull)


def read(description: str) -> bytes | None:
    try:
        path = _entry(description)
        # The folder comes first: opening a pipe that someone else left there would never return.
        if not _is_private(path.parent.stat()):
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            content = file.read()
    except OSError:
        return None
    checksum, code = content[:32], content[32:]
    return code if checksum == _checksum(path, code) else None


def write(description: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        path = _entry(description)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(path.parent.stat()):
            _publish(path, _checksum(path, code) + code)
            _evict_oldest(path.parent)


def entries_in(directory: Path) -> list[os.DirEntry[str]]:
    """Only our own files, since the user may have chosen a folder that holds others."""
    # A draft counts, so that one left by a killed process is removed in time.
    pattern = re.compile(r"([0-9a-f]{32}|draft-[0-9a-f]{16})" + re.escape(_SUFFIX))
    with os.scandir(directory) as listing:
        return [entry for entry in listing if pattern.fullmatch(entry.name)]


def _entry(description: str) -> Path:
    """The key covers every source that could have shaped the code, and no other device's."""
    device_layer = "_cuda" if "lanewise._cuda" in description else "_cpu"
    sources = b"".join(map(_layer_digest, (*_SHARED_LAYERS, device_layer)))
    return folder() / (hashlib.sha256(sources + description.encode()).hexdigest()[:32] + _SUFFIX)


@functools.cache
def _layer_digest(layer: str) -> bytes:
    """Of the contents, since packagers reset files' times, and an edit may keep their sizes."""
    # Every process comes this way, and pathlib's globbing costs more than the reading.
    sources = sorted(_sources_under(os.path.join(_PACKAGE, layer)))
    if not sources:
        raise FileNotFoundError("without the sources, a stale entry could not be told apart")
    digest = hashlib.sha256()
    for source in sources:
        with open(source, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.digest()


def _sources_under(directory: str) -> Iterator[str]:
    with os.scandir(directory) as listing:
        for entry in listing:
            if entry.name.endswith(".py"):
                yield entry.path
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources_under(entry.path)


def _checksum(path: Path, code: bytes) -> bytes:
    """Covers the name too, so that a sound file under another kernel's name is refused."""
    return hashlib.sha256(path.name.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """Entries are run as code, so nobody else may be able to write them."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _publish(path: Path, content: bytes) -> None:
    draft = path.with_name(f"draft-{os.urandom(8).hex()}{_SUFFIX}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _evict_oldest(directory: Path) -> None:
    entries = [(entry.stat(), entry.path) for entry in entries_in(directory)]
    excess = sum(status.st_size for status, _ in entries) - SIZE_LIMIT
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
        if excess <= 0:
            break
        os.unlink(path)
        excess -= status.st_size
