"""Finds the reader by a file's content, and the writer by its name.

A format's module is imported only when it is needed. `read(path)` gives an `Image`.
`create(path, description)` is a context that gives the cells to fill a block at a time, and the
facts that it stores. It refuses at once a result that the format cannot hold.
"""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any, NamedTuple

from lanewise._files import locations
from lanewise._files.errors import FileError, blaming
from lanewise._files.image import Image


class Format(NamedTuple):
    module: str
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...] = ()
    is_folder: bool = False
    writer: str = "create"
    is_upright: bool = False  # Whether its viewers know no orientation.
    holds_place: bool = False
    scaled_bits: int = 0  # Up to this depth, cells are scaled to the whole of their dtype.

    def load(self) -> Any:
        return importlib.import_module(f"{__name__}.{self.module}")


ZARR = Format("zarr", (".zarr",), is_folder=True, holds_place=True)
OME_ZARR = Format(
    "ome_zarr_writer", (".ome.zarr",), is_folder=True, is_upright=True, holds_place=True
)
_TIFF = Format("tiff", (), (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))
_FORMATS = (
    Format("npy", (".npy",), (b"\x93NUMPY",)),
    Format("png", (".png",), (b"\x89PNG",), is_upright=True, scaled_bits=15),
    Format("jpeg", (".jpg", ".jpeg"), (b"\xff\xd8\xff",), is_upright=True, scaled_bits=7),
    Format("tiff_writer", (".ome.tif", ".ome.tiff"), writer="create_ome", scaled_bits=7),
    Format("tiff_writer", (".tif", ".tiff"), holds_place=True, scaled_bits=7),
    _TIFF,
    OME_ZARR,
    ZARR,
)
_ZIP = Format("ome_zarr", (), (b"PK",))


def read(source: str | Path, series: int | None) -> Image:
    with blaming(source, "read"):
        found = _location_of(source) or _format_of(Path(source))
        if series is not None and found != _TIFF:
            raise ValueError("it is not a TIFF, so leave out --series")
        if isinstance(found, Format):
            image: Image = found.load().read(Path(source).absolute(), *[series] * (found == _TIFF))
        else:
            image = _ZIP.load().read(found)
        return poolable(image)


def poolable(image: Image) -> Image:
    if image.cells.dtype.kind not in "biuf":
        raise ValueError(f"its dtype is {image.cells.dtype}; only real numbers can be pooled")
    if not image.cells.shape:
        raise ValueError("it is a single number, with no axis to pool")
    return image


def named_by(path: str | Path) -> Format | None:
    return next((f for f in _FORMATS if Path(path).name.lower().endswith(f.suffixes)), None)


def for_output(path: str | Path) -> Format:
    if found := named_by(path):
        return found
    raise FileError(f"cannot write {path}: its name must end in .npy, .png, .jpg, .tif or .zarr")


def _location_of(source: str | Path) -> locations.Location | None:
    """That of a Zarr: at a URL, in a folder, or in a zip file that the path may lead on into."""
    if locations.is_url(source):
        return locations.at_url(str(source), read_only=True)
    path = Path(source).absolute()
    if path.is_dir():
        return locations.Folder(path.resolve() if ".." in path.parts else path)
    file = next((each for each in (path, *path.parents) if each.is_file()), None)
    if file and _start_of(file).startswith(_ZIP.signatures):
        return locations.in_zip(file, "/".join(path.relative_to(file).parts))
    return None


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _format_of(path: Path) -> Format:
    start = _start_of(path)
    for known in _FORMATS:
        if start.startswith(known.signatures):
            return known
    if path.name.lower().endswith(".ome"):  # XML that lists TIFFs.
        return _TIFF
    if start.startswith(b"\x80"):
        raise ValueError(
            "it is a pickle, and loading one can run any code; save the array with numpy.save"
        )
    if len(start) < 8:
        raise ValueError("it is truncated" if start else "it is empty")
    raise ValueError("its format is not supported: it is not .npy, PNG, JPEG, TIFF or Zarr")
