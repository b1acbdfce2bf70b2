"""Builds an output so that it is never seen half made, and never costs the one that it replaces."""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lanewise._files.errors import blaming
from lanewise._files.locations import Folder, Location, Prefix

_METADATA = {"zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata", ".DS_Store"}
_CHUNK_NAME = re.compile(r"(c|\d+)(\.\d+)*")
_CHUNK_KEY = re.compile(r"(c|\d+)([./]\d+)*")


@dataclass
class Draft:
    location: Location
    scratch: Path  # A folder for temporary files.
    tag: str = ""  # Ends each new array's name, while it lies beside an old one.
    # The metadata that makes the output complete, by key. It is written last, and in this order.
    documents: dict[str, bytes] = field(default_factory=dict)


@contextlib.contextmanager
def local_draft(
    output: Path, sources: Sequence[Path], *, is_folder: bool, overwrite: bool
) -> Iterator[Draft]:
    """It lies beside `output`, and is renamed to it if the body succeeds."""
    with blaming(output, "write"):
        place = output.resolve()
        for source in sources:
            _require_apart(place, source)
        _require_free(place, is_folder, overwrite)
        work_folder = place.with_name(f"{place.name[:50]}.partial-{os.urandom(4).hex()}")
        is_private = place.exists() and not place.stat().st_mode & 0o077
        work_folder.mkdir(0o700 if is_private else 0o777)
    new, old = work_folder / "new", work_folder / "old"
    try:
        with blaming(output, "write"):
            if is_folder:
                new.mkdir()
        draft = Draft(Folder(new), work_folder)
        yield draft
        with blaming(output, "write"):
            draft.location.put(draft.documents.items())
            _require_free(place, is_folder, overwrite)  # Hours may have passed.
            if place.exists():
                shutil.copymode(place, new)
                if is_folder:
                    place.rename(old)
            new.replace(place)
    finally:
        if old.exists() and not place.exists():
            old.rename(place)
        shutil.rmtree(work_folder, ignore_errors=True)


@contextlib.contextmanager
def stored_draft(output: Prefix, name: str, *, is_group: bool, overwrite: bool) -> Iterator[Draft]:
    """An object store cannot rename. But a group names its arrays, and is replaced in one write.

    So new arrays are written beside the old, under other names, and the groups are pointed at them.
    Then they are copied to their usual names, and the groups are pointed at those.
    """
    with blaming(name, "write"):
        old = set(output.keys())
        _require_replaceable(output, old, is_group, overwrite)
        names = [key for key in old if posixpath.basename(key) in _METADATA]
        before = dict(zip(names, output.get(names), strict=True)) if is_group else {}
    with tempfile.TemporaryDirectory(prefix="lanewise-") as scratch:
        draft = Draft(output, Path(scratch), f"-{os.urandom(4).hex()}" * bool(old))
        is_committing = False
        try:
            yield draft
            is_committing = True
            with blaming(name, "write"):
                _commit(draft.documents, output)
        except BaseException:
            with contextlib.suppress(Exception):  # The store may be what failed.
                if is_committing:
                    output.put((key, before[key]) for key in draft.documents if key in before)
                    output.delete(key for key in draft.documents if key not in before)
                output.delete(key for key in output.keys() if draft.tag in key and key not in old)  # noqa: SIM118
            raise
    if old:
        with blaming(f"{name}, though the new image in it is complete", "tidy"):
            output.delete(sorted(old - draft.documents.keys()))
            tagged = [key for key in output.keys() if draft.tag in key]  # noqa: SIM118
            output.copy({key: key.replace(draft.tag, "") for key in tagged})
            tag = draft.tag.encode()
            _commit({key: text.replace(tag, b"") for key, text in draft.documents.items()}, output)
            output.delete(tagged)


def _commit(documents: dict[str, bytes], output: Prefix) -> None:
    for document in documents.items():
        output.put([document])


def _require_replaceable(output: Prefix, keys: set[str], is_group: bool, overwrite: bool) -> None:
    if not keys:
        return
    if not overwrite:
        raise FileExistsError("it exists; pass --overwrite to replace it")
    if not is_group:
        raise ValueError(
            "an object store cannot replace a plain array in one step, so --overwrite leaves it; "
            "delete it, or write .ome.zarr"
        )
    nodes = {posixpath.dirname(key) for key in keys if posixpath.basename(key) in _METADATA}
    for key in sorted(keys):
        parts = key.split("/")
        splits = (("/".join(parts[:n]), "/".join(parts[n:])) for n in range(len(parts)))
        is_chunk = any(node in nodes and _CHUNK_KEY.fullmatch(rest) for node, rest in splits)
        if not (is_chunk or parts[-1] in _METADATA):
            raise _foreign_entry_error(key)


def _foreign_entry_error(foreign: object) -> ValueError:
    return ValueError(
        f"it holds {foreign}, which is no part of a Zarr, "
        "so --overwrite leaves it; choose another output"
    )


def _require_apart(place: Path, source: Path) -> None:
    if _is_within(place, source):
        raise ValueError(f"it is the input {source}, or inside it; choose another output")
    if place.exists() and any(_is_within(p, place) for p in (source.resolve(), source.absolute())):
        raise ValueError(f"it holds the input {source}; choose another output")


def _is_within(inner: Path, outer: Path) -> bool:
    """Compares files and not names, which links and case-blind file systems multiply."""
    return any(path.exists() and path.samefile(outer) for path in (inner, *inner.parents))


def _require_free(place: Path, is_folder: bool, overwrite: bool) -> None:
    if not place.parent.is_dir():
        raise ValueError(f"there is no folder {place.parent}")
    if not place.exists():
        return
    if not overwrite:
        raise FileExistsError("it exists; pass --overwrite to replace it")
    if not (place.is_dir() if is_folder else place.is_file()):
        wanted = "a Zarr folder" if is_folder else "a plain file"
        raise ValueError(f"it is not {wanted}, so --overwrite leaves it; choose another output")
    if is_folder and (foreign := _first_foreign(place)):
        raise _foreign_entry_error(foreign.relative_to(place))


def _first_foreign(folder: Path) -> Path | None:
    """The first entry that is not Zarr's metadata, an array's chunk or a group's member."""
    node = _node_type(folder)
    for name in sorted(set(os.listdir(folder)) - _METADATA):
        entry = folder / name
        if node == "group" and _node_type(entry):
            if foreign := _first_foreign(entry):
                return foreign
        elif not (node == "array" and _CHUNK_NAME.fullmatch(name)):
            return entry
    return None


def _node_type(folder: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        return str(json.loads((folder / "zarr.json").read_bytes())["node_type"])
    return next((node for node in ("array", "group") if (folder / f".z{node}").is_file()), None)
