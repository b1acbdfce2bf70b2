"""Finds the reader by a file's content, and the writer by its name.

A format's module is imported only when it is needed. `read(path)` gives an `Image`.
`create(path, description, block)` is a context that gives the `Cells` to fill a block at a time;
it refuses at once what the format cannot hold.
"""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any, NamedTuple

from lanewise._cli.cells import Named
from lanewise._cli.errors import CommandError, blaming
from lanewise._cli.image import Image


class Format(NamedTuple):
    module: str
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...] = ()
    is_folder: bool = False

    def load(self) -> Any:
        return importlib.import_module(f"{__name__}.{self.module}")


ZARR = Format("zarr", (".zarr",), is_folder=True)
OME_ZARR = Format("ome_zarr", (".ome.zarr",), is_folder=True)
_FORMATS = (
    Format("npy", (".npy",), (b"\x93NUMPY",)),
    Format("png", (".png",), (b"\x89PNG",)),
    Format("jpeg", (".jpg", ".jpeg"), (b"\xff\xd8\xff",)),
    Format("ome_tiff", (".ome.tif", ".ome.tiff")),
    Format("tiff", (".tif", ".tiff"), (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
    OME_ZARR,
    ZARR,
)
_LOOKALIKES = {
    b"\x80": "it is a pickle, and loading one can run any code; save the array with numpy.save",
    b"PK": "it is a zip archive, such as .npz; unpack it first",
}


def read(path: Path, series: int | None) -> Image:
    with blaming(path, "read"):
        found, choice = _format_of(path), [] if series is None else [series]
        if choice and found.module != "tiff":
            raise ValueError("it is not a TIFF, so leave out --series")
        image: Image = found.load().read(path.absolute(), *choice)
        if image.cells.dtype.kind not in "biuf":
            raise ValueError(f"its dtype is {image.cells.dtype}; only real numbers can be pooled")
        if not image.cells.shape:
            raise ValueError("it is a single number, with no axis to pool")
    return image._replace(cells=Named.of(image.cells, path))


def named_by(path: Path) -> Format | None:
    return next((f for f in _FORMATS if path.name.lower().endswith(f.suffixes)), None)


def for_output(path: Path) -> Format:
    if found := named_by(path):
        return found
    raise CommandError(f"cannot write {path}: its name must end in .npy, .png, .jpg, .tif or .zarr")


def _format_of(path: Path) -> Format:
    if path.is_dir():
        return OME_ZARR  # Its reader takes plain arrays too.
    with path.open("rb") as file:
        start = file.read(8)
    for known in _FORMATS:
        if start.startswith(known.signatures):
            return known
    for signature, advice in _LOOKALIKES.items():
        if start.startswith(signature):
            raise ValueError(advice)
    if len(start) < 8:
        raise ValueError("it is truncated" if start else "it is empty")
    raise ValueError("its format is not supported: it is not .npy, PNG, JPEG, TIFF or Zarr")
