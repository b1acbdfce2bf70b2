"""Writes an uncompressed TIFF: a GeoTIFF, an OME-TIFF or a plain one, as the image needs."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from lanewise._core.layout import whole
from lanewise._files import units
from lanewise._files.formats import geo
from lanewise._files.formats.raw import Raw
from lanewise._files.formats.tiff import OME_LETTERS, PHOTOMETRICS
from lanewise._files.formats.tiff_microscopy import OME_KEYS
from lanewise._files.image import Axis, Description, Fact, Written

_OME_DTYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float32", "float64")
_OME_FACTS = {Fact.NAMES, Fact.TINTS, Fact.OPTICS}
_ALWAYS = {Fact.NODATA, Fact.ORIENTATION, Fact.COLOURS, Fact.PREMULTIPLIED, Fact.PROFILE}
_BIGTIFF_BYTES = 2**32 - 2**25
_SAMPLES = {"rgb": 3, "cmyk": 4, "lab": 3, "other": 3}


@contextlib.contextmanager
def create(path: Path, described: Description, *, as_ome: bool = False) -> Iterator[Written]:
    if len(described.shape) < 2 or 0 in described.shape:
        raise ValueError(f"TIFF cannot hold shape {described.shape}; write .npy or .zarr instead")
    axes, shape, dtype = described.axes, described.shape, described.dtype
    letters = _letters(described)
    labels = _labels(letters, axes)
    fits_ome = dtype.name in _OME_DTYPES and len(set(letters) & set(OME_LETTERS)) == len(letters)
    if labels != letters:
        if as_ome:
            names = ", ".join(axis.name or "unnamed" for axis in axes)
            raise ValueError(f"OME-TIFF needs rows and columns last, not {names}; write .ome.zarr")
        fits_ome = False
    if as_ome and not fits_ome:
        raise ValueError(
            f"OME-TIFF cannot hold {dtype} with axes {letters}; "
            "name the axes with --layout, or write a plain .tif"
        )
    # GDAL takes the first page for the raster.
    is_geo = described.place is not None and labels == letters and not as_ome
    wants_ome = any(axis.unit for axis in axes) or described.facts & {*_OME_FACTS, Fact.LOOKUP}
    is_ome = fits_ome and not is_geo and bool(as_ome or wants_ome)
    options, holds = _colour_options(described, letters, is_ome)
    metadata = _ome_metadata(letters, described, holds) if is_ome else {}
    options |= {
        "bigtiff": math.prod(shape) * dtype.itemsize > _BIGTIFF_BYTES,
        "ome": is_ome,
        "metadata": {"axes": labels} | metadata,
        "iccprofile": described.profile,
        "extratags": [("Orientation", "H", 1, described.orientation)]
        * (described.orientation != 1),
    }
    if described.nodata is not None:
        options["extratags"].append(("GDAL_NODATA", "s", 0, repr(described.nodata)))
    if is_geo:
        geo.require_library()
        holds |= geo.HOLDS | (
            {Fact.SIZE} if described.place and described.place.transform else set()
        )
    elif labels == letters:
        options |= _resolution([axes[letters.index(letter)] for letter in "XY"], holds)
    if dtype.kind == "b":  # Bits are packed, so they cannot be written in place.
        yield Written(cells := Raw.created(path.with_suffix(".cells"), shape, dtype), holds)
        tifffile.imwrite(path, cells.read(whole(shape)), **options)
    else:
        offset, _ = tifffile.imwrite(path, shape=shape, dtype=dtype, returnoffset=True, **options)
        yield Written(Raw(path, offset, shape, dtype), holds)
    if is_geo:
        geo.write(path, described)


create_ome = functools.partial(create, as_ome=True)  # For a name that promises OME's metadata.


def _ome_metadata(letters: str, described: Description, holds: set[Fact]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    unsized = []
    for letter, axis in zip(letters, described.axes, strict=True):
        if (key := OME_KEYS.get(letter)) and (symbol := units.symbol_of(axis.unit)):
            metadata |= {key: abs(axis.scale), f"{key}Unit": symbol}
        elif axis.unit:
            unsized.append(axis)
    holds |= {Fact.SIZE} if metadata and not unsized else set()
    count = described.shape[letters.index("C")] if "C" in letters else 1
    if len(described.channels) == count:
        metadata["Channel"] = [
            dict(channel.optics)
            | ({"Name": channel.name} if channel.name else {})
            | (
                {"Color": int.from_bytes(bytes.fromhex(f"{channel.tint}FF"), signed=True)}
                if channel.tint
                else {}
            )
            for channel in described.channels
        ]
        holds |= _OME_FACTS
    return metadata


def _resolution(plane: Sequence[Axis], holds: set[Fact]) -> dict[str, Any]:
    """Of columns and rows. Without a unit, it gives the shape of a cell."""
    metres = [(units.metres_in(axis.unit) or 0) * abs(axis.scale) for axis in plane]
    if all(axis.density for axis in plane):
        holds.add(Fact.DENSITY)
        return {"resolution": [axis.density for axis in plane], "resolutionunit": "INCH"}
    if all(1e-11 < length < 1e7 for length in metres):  # What a ratio of 32-bit numbers holds.
        return {"resolution": [0.01 / length for length in metres], "resolutionunit": "CENTIMETER"}
    if plane[0].scale != plane[1].scale and all(1e-9 < axis.scale < 1e9 for axis in plane):
        return {"resolution": [1 / axis.scale for axis in plane], "resolutionunit": "NONE"}
    return {}


def _letters(described: Description) -> str:
    """A page is the last two axes, with any colours that come just after or before them."""
    ndim, colours = len(described.shape), described.colour_axis
    has_samples = described.colours in _SAMPLES or described.extras.get("planar") or described.place
    page = "YX"
    if ndim > 2 and colours == ndim - 1:
        page = "YXS"
    elif colours == ndim - 3 and has_samples:
        page = "SYX"
    letters = {"space": "Z", "time": "T", "channel": "C"}
    return "".join(letters.get(axis.kind, "Q") for axis in described.axes[: -len(page)]) + page


def _labels(letters: str, axes: Sequence[Axis]) -> str:
    """What each axis is. `letters` gives its place, which counts only if its name says nothing."""
    pairs = zip(letters, axes, strict=True)
    known = ["S" if letter == "S" else _own_letter(axis) for letter, axis in pairs]
    places = ("Q" if letter in known else letter for letter in letters)
    return "".join(own or place for own, place in zip(known, places, strict=True))


def _own_letter(axis: Axis) -> str | None:
    if axis.kind == "space":
        return {"x": "X", "y": "Y", "z": "Z"}.get(axis.letter)
    return {"time": "T", "channel": "C", "other": "Q"}.get(axis.kind)


def _colour_options(
    described: Description, letters: str, is_ome: bool
) -> tuple[dict[str, Any], set[Fact]]:
    samples = described.shape[letters.index("S")] if "S" in letters else 1
    # Only beside OME's metadata is a colour map known to be for display.
    table = described.lookup if is_ome and described.palette is None else described.palette
    if table is not None and samples == 1 and described.dtype.name in ("uint8", "uint16"):
        colormap = np.zeros((3, 1 << 8 * described.dtype.itemsize), np.uint16)
        colormap[:, : len(table)] = table[:, :3].T * np.uint16(257)
        is_opaque = (table[:, 3:] == 255).all()
        holds = {Fact.LOOKUP, Fact.PALETTE} if is_opaque else set()
        return {"photometric": "PALETTE", "colormap": colormap}, _ALWAYS | holds
    colours = described.colours
    is_picture = "photometric" not in described.extras and not described.channels
    if colours == "plain" and samples in (3, 4) and is_picture and not described.place:
        colours = "rgb"  # By custom, unless the input has said that they are separate bands.
    options = {"photometric": PHOTOMETRICS.get(colours) or described.extras["photometric"]}
    if samples > 1:
        alpha = 1 if described.is_premultiplied else 2
        extra = range(min(_SAMPLES.get(colours, 1), samples), samples)
        options["extrasamples"] = [alpha * (n == described.alpha_channel) for n in extra] or None
        options["planarconfig"] = "CONTIG" if letters.endswith("S") else "SEPARATE"
    return options, set(_ALWAYS)
