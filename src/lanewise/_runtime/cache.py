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

from lanewise._core.lazy import imported

SIZE_LIMIT = 64 << 20
_SUFFIX = ".kernel"
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_KERNEL_LAYERS = ("_core", "_ir", "_runtime", "_codegen", "_ops")
_written_since_eviction: dict[Path, int] = {}  # By this process, in bytes.


def folder() -> Path:
    """The null device, which keeps nothing, for a user who has no home, as in some containers."""
    if chosen := os.environ.get("LANEWISE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    platformdirs = imported("platformdirs")
    # Without a home, newer releases of platformdirs raise, and older ones leave the "~" in.
    with contextlib.suppress(RuntimeError):
        path: Path = platformdirs.user_cache_path("lanewise", appauthor=False)
        if path.is_absolute():
            return path
    return Path(os.devnull)


def read(description: str) -> bytes | None:
    try:
        path = _entry(description)
        # The folder comes first: opening a pipe that someone else left there would never return.
        if _why_untrusted(path.parent.stat()):
            return None
        with path.open("rb") as file:
            if _why_untrusted(os.fstat(file.fileno())):
                return None
            content = file.read()
    except OSError:
        return None
    checksum, code = content[:32], content[32:]
    return code if checksum == _checksum(path, code) else None


def write(description: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        path = _entry(description)
        path.parent.mkdir(mode=_mode(0o755), parents=True, exist_ok=True)
        if not _why_untrusted(path.parent.stat()):
            _publish(path, content := _checksum(path, code) + code)
            _make_room(path.parent, len(content))


def status() -> str:
    """Whether the cache is "used", "only read" or "refused", and after a colon, why."""
    directory = folder()
    if directory == Path(os.devnull):
        return "refused: this user has no home folder"
    try:
        if not directory.exists():
            parent = next(filter(Path.exists, directory.absolute().parents), directory)
            if parent.is_dir() and _may(os.W_OK, parent):
                return "used: its folder will be made"
            return f"refused: its folder cannot be made in {parent}"
        if reason := _why_untrusted(directory.stat()):
            return f"refused: its folder {reason}"
        faults = [fault for entry in entries_in(directory) if (fault := _fault_of(entry))]
    except OSError as error:
        return f"refused: its folder cannot be read ({error.strerror})"
    ignored = f"; it ignores {len(faults)} of its files, since each {faults[0]}" if faults else ""
    if _may(os.W_OK, directory):
        return f"used: this user may write its folder{ignored}"
    return f"only read: this user may not write its folder{ignored}"


def entries_in(directory: Path) -> list[os.DirEntry[str]]:
    """Only our own files, since the user may have chosen a folder that holds others."""
    # A draft counts, so that one left by a killed process is removed in time.
    pattern = re.compile(r"([0-9a-f]{32}|draft-[0-9a-f]{16})" + re.escape(_SUFFIX))
    with os.scandir(directory) as listing:
        return [entry for entry in listing if pattern.fullmatch(entry.name)]


def _entry(description: str) -> Path:
    """The key covers every source that could have shaped the code, and no other device's."""
    sources = _source_digest("cpu" if ".cuda." in description else "cuda")
    return folder() / (hashlib.sha256(sources + description.encode()).hexdigest()[:32] + _SUFFIX)


@functools.cache
def _source_digest(other_device: str) -> bytes:
    """Of the contents, since packagers reset files' times, and an edit may keep their sizes."""
    # Every process comes this way, and pathlib's globbing costs more than the reading.
    layers = (os.path.join(_PACKAGE, layer) for layer in _KERNEL_LAYERS)
    sources = sorted(path for layer in layers for path in _sources_under(layer, other_device))
    if not sources:
        raise FileNotFoundError("without the sources, a stale entry could not be told apart")
    digest = hashlib.sha256()
    for source in sources:
        with open(source, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.digest()


def _sources_under(directory: str, skipped: str) -> Iterator[str]:
    with os.scandir(directory) as listing:
        for entry in listing:
            if entry.name.endswith(".py"):
                yield entry.path
            elif entry.name not in ("__pycache__", skipped) and entry.is_dir():
                yield from _sources_under(entry.path, skipped)


def _checksum(path: Path, code: bytes) -> bytes:
    """Covers the name too, so that a sound file under another kernel's name is refused."""
    return hashlib.sha256(path.name.encode() + code).digest()


def _why_untrusted(status: os.stat_result) -> str:
    """Why not to use it, if at all. Entries are run as code, so only we and root may write them."""
    if not hasattr(os, "geteuid"):
        return ""
    if status.st_uid not in (os.geteuid(), 0):
        return f"belongs to another user ({status.st_uid})"
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return "may be written by other users (chmod go-w)" if is_shared else ""


def _fault_of(entry: os.DirEntry[str]) -> str:
    try:
        reason = _why_untrusted(entry.stat())
    except FileNotFoundError:  # Another process has renamed or evicted it.
        return ""
    return reason or ("" if _may(os.R_OK, entry) else "is unreadable (chmod a+r)")


def _may(access: int, path: os.PathLike[str]) -> bool:
    return os.access(path, access, effective_ids=os.access in os.supports_effective_ids)


def _mode(shared: int) -> int:
    """What root builds, others may read. Any other user's cache would be refused by them."""
    return shared if hasattr(os, "geteuid") and os.geteuid() == 0 else shared & 0o700


def _publish(path: Path, content: bytes) -> None:
    draft = path.with_name(f"draft-{os.urandom(8).hex()}{_SUFFIX}")
    try:
        with open(draft, "xb", opener=functools.partial(os.open, mode=_mode(0o644))) as file:
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _make_room(directory: Path, written: int) -> None:
    """Frees a sixteenth of the limit at a time, since listing a full folder outlasts a compile."""
    spare = SIZE_LIMIT // 16
    written += _written_since_eviction.get(directory, spare)
    if written >= spare:
        _evict_oldest(directory, SIZE_LIMIT - spare)
        written = 0
    _written_since_eviction[directory] = written


def _evict_oldest(directory: Path, limit: int) -> None:
    entries = [(entry.stat(), entry.path) for entry in entries_in(directory)]
    excess = sum(status.st_size for status, _ in entries) - limit
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
        if excess <= 0:
            break
        os.unlink(path)
        excess -= status.st_size
