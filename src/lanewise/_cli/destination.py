"""Builds an output beside its place, and moves it there only once it is complete."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from lanewise._cli.errors import blaming

_METADATA = {"zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata", ".DS_Store"}
_CHUNK_NAME = re.compile(r"(c|\d+)(\.\d+)*")


@contextlib.contextmanager
def draft_of(
    output: Path, sources: Sequence[Path], *, is_folder: bool, overwrite: bool
) -> Iterator[Path]:
    """Gives a path to write to, which becomes `output` if the body succeeds."""
    with blaming(output, "write"):
        place = output.resolve()
        for source in sources:
            _require_apart(place, source)
        _require_free(place, is_folder, overwrite)
        workshop = place.with_name(f"{place.name[:50]}.partial-{os.urandom(4).hex()}")
        workshop.mkdir()
    draft, old = workshop / "new", workshop / "old"
    try:
        yield draft
        with blaming(output, "write"):
            _require_free(place, is_folder, overwrite)  # Hours may have passed.
            if is_folder and place.exists():
                place.rename(old)
            draft.replace(place)
    finally:
        if old.exists() and not place.exists():
            old.rename(place)
        shutil.rmtree(workshop, ignore_errors=True)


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
        raise ValueError("it exists; pass --overwrite to replace it")
    if not (place.is_dir() if is_folder else place.is_file()):
        wanted = "a Zarr folder" if is_folder else "a plain file"
        raise ValueError(f"it is not {wanted}, so --overwrite leaves it; choose another output")
    if is_folder and (stranger := _first_stranger(place)):
        raise ValueError(
            f"it holds {stranger.relative_to(place)}, which is no part of a Zarr, "
            "so --overwrite leaves it; choose another output"
        )


def _first_stranger(folder: Path) -> Path | None:
    """The first entry that is not Zarr's metadata, an array's chunk or a group's member."""
    node = _node_type(folder)
    for name in sorted(set(os.listdir(folder)) - _METADATA):
        entry = folder / name
        if node == "group" and _node_type(entry):
            if stranger := _first_stranger(entry):
                return stranger
        elif not (node == "array" and _CHUNK_NAME.fullmatch(name)):
            return entry
    return None


def _node_type(folder: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        return str(json.loads((folder / "zarr.json").read_bytes())["node_type"])
    return next((node for node in ("array", "group") if (folder / f".z{node}").is_file()), None)
