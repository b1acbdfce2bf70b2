"""TIFF, with the axes and voxel sizes of ImageJ and OME."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from lanewise._cli.cells import Block, Cells, Shape
from lanewise._cli.formats import npy, tiff_pages, units
from lanewise._cli.formats.raw import Raw
from lanewise._cli.image import Axis, Colours, Description, Image
from lanewise._core.layout import whole

_OME_LETTERS = "TCZYXS"
_OME_DTYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float32", "float64")
_PHOTOMETRICS: dict[Colours, str] = {
    "plain": "MINISBLACK",
    "inverted": "MINISWHITE",
    "rgb": "RGB",
    "cmyk": "SEPARATED",
}
_BIGTIFF_BYTES = 2**32 - 2**25


def read(path: Path, series: int | None = None) -> Image:
    with tiff_pages.opened(path) as file:
        stack = tiff_pages.chosen(file, series)
        cells, page = tiff_pages.cells_of(path, stack, series), stack.page
        axes = [_axis(letter) for letter in stack.letters]
        if stack.parts[0].kind == "shaped" and len(axes) > 2 and cells.shape[-1] == 1:
            axes[-1] = axes[-1]._replace(kind="channel")
        sizes = _ome_sizes(file, series or 0) if file.is_ome else _imagej_sizes(file, page)
        for index, letter in enumerate(stack.letters):
            scale, unit = sizes.get(letter, (None, None))
            if scale and 0 < float(scale) < math.inf:
                axes[index] = axes[index]._replace(scale=float(scale), unit=units.name_of(unit))
        # Microscopy stores a channel's display colours as a palette, but its cells are intensities.
        is_intensity = (file.is_imagej or file.is_ome) and _is_ramp(page.colormap)
        palette = None if is_intensity else _palette(page)
        if palette is not None:
            _require_one_palette(stack)
        extras = {
            "bilevel": cells.dtype == bool,
            "photometric": page.photometric,
            "extrasamples": page.extrasamples,
            "planar": "SYX" in stack.letters,
            "orientation": page.tags.valueof("Orientation"),
        }
        return Image.of(
            cells,
            axes,
            colours=_colours(page),
            palette=palette,
            companions=stack.files,
            extras=extras,
        )


@contextlib.contextmanager
def create(
    path: Path, described: Description, block: Shape, *, as_ome: bool = False
) -> Iterator[Cells]:
    if len(described.shape) < 2 or 0 in described.shape:
        raise ValueError(f"TIFF cannot hold shape {described.shape}; write .npy or .zarr instead")
    axes, shape, dtype = described.axes, described.shape, described.dtype
    letters = _letters(described)
    labels = _labels(letters, axes)
    fits_ome = dtype.name in _OME_DTYPES and len(set(letters) & set(_OME_LETTERS)) == len(letters)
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
    is_ome = fits_ome and (as_ome or any(axis.unit for axis in axes))
    options = _colour_options(described, letters) | {
        "bigtiff": math.prod(shape) * dtype.itemsize > _BIGTIFF_BYTES,
        "ome": is_ome,
        "metadata": {"axes": labels} | (_ome_metadata(letters, axes) if is_ome else {}),
    }
    if orientation := described.extras.get("orientation"):
        options["extratags"] = [("Orientation", "H", 1, orientation, False)]
    if dtype.kind == "b":  # Bits are packed, so they cannot be written in place.
        with npy.create(path.with_suffix(".cells"), Description(shape, dtype, ()), shape) as cells:
            yield cells
            tifffile.imwrite(path, cells.read(whole(shape)), **options)
    else:
        offset, _ = tifffile.imwrite(path, shape=shape, dtype=dtype, returnoffset=True, **options)
        yield Raw.of(path, offset, shape, dtype)


def _axis(letter: str) -> Axis:
    if letter in "QI":  # Pages, with no word on what they are.
        return Axis()
    if letter in _OME_LETTERS:
        return Axis.called("c" if letter == "S" else letter)
    return Axis(tifffile.TIFF.AXES_NAMES.get(letter, letter), "other")


def _ome_sizes(file: Any, series: int) -> dict[str, tuple[Any, Any]]:
    images = tifffile.xml2dict(file.ome_metadata)["OME"].get("Image", {})
    pixels = (images[series] if isinstance(images, list) else images).get("Pixels", {})
    return {
        letter: (pixels.get(key), pixels.get(f"{key}Unit", "s" if letter == "T" else "µm"))
        for letter, key in _ome_keys().items()
    }


def _ome_metadata(letters: str, axes: Sequence[Axis]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for letter, axis in zip(letters, axes, strict=True):
        if (key := _ome_keys().get(letter)) and (symbol := units.symbol_of(axis.unit)):
            metadata |= {key: axis.scale, f"{key}Unit": symbol}
    return metadata


def _ome_keys() -> dict[str, str]:
    return {"T": "TimeIncrement"} | {letter: f"PhysicalSize{letter}" for letter in "ZYX"}


def _imagej_sizes(file: Any, page: Any) -> dict[str, tuple[Any, Any]]:
    """Elsewhere a resolution is one for printing, and says nothing of the subject."""
    notes = file.imagej_metadata or {}
    sizes = {"T": (notes.get("finterval"), notes.get("tunit", "s"))}
    if unit := notes.get("unit"):
        sizes["Z"] = (notes.get("spacing", 1), notes.get("zunit", unit))
        for letter in "XY":
            pixels, length = page.tags.valueof(f"{letter}Resolution", (1, 1))
            sizes[letter] = (pixels and length / pixels, notes.get(f"{letter.lower()}unit", unit))
    return sizes


def _colours(page: Any) -> Colours:
    name = getattr(page.photometric, "name", "")
    if name == "YCBCR" and page.compression in (6, 7, 33007, 34892):  # JPEG decodes to RGB.
        return "rgb"
    known = {photometric: colours for colours, photometric in _PHOTOMETRICS.items()}
    return known.get(name, "plain" if page.samplesperpixel == 1 else "other")


def _is_ramp(colormap: Block | None) -> bool:
    return colormap is not None and bool((np.diff(colormap.astype(int)) >= 0).all())


def _palette(page: Any) -> Block | None:
    if page.photometric != tifffile.PHOTOMETRIC.PALETTE or page.colormap is None:
        return None
    if page.samplesperpixel > 1:
        raise ValueError("a palette with an alpha channel is not supported; save it as RGBA")
    # Its entries have 16 bits, though some programs fill only the lower 8.
    table: Block = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
    return table.astype(np.uint8, order="C")


def _require_one_palette(stack: tiff_pages.Stack) -> None:
    for page in itertools.chain.from_iterable(stack.parts):
        if page.is_virtual:  # It has no tags of its own.
            continue
        if not np.array_equal(page.aspage().colormap, stack.page.colormap):
            raise ValueError("its pages have different palettes; save it as RGB")


def _letters(described: Description) -> str:
    """A page is the last two axes, with any colours that come just after or before them."""
    ndim, colours = len(described.shape), described.colour_axis
    has_samples = described.colours in ("rgb", "cmyk", "other") or described.extras.get("planar")
    page = "YX"
    if ndim > 2 and colours == ndim - 1:
        page = "YXS"
    elif colours == ndim - 3 and has_samples:
        page = "SYX"
    letters = {"space": "Z", "time": "T", "channel": "C"}
    return "".join(letters.get(axis.kind, "Q") for axis in described.axes[: -len(page)]) + page


def _labels(letters: str, axes: Sequence[Axis]) -> str:
    """What each axis is. `letters` gives its place, which counts only if its name says nothing."""
    known = [
        "S" if letter == "S" else _own_letter(axis)
        for letter, axis in zip(letters, axes, strict=True)
    ]
    return "".join(
        own or ("Q" if letter in known else letter)
        for own, letter in zip(known, letters, strict=True)
    )


def _own_letter(axis: Axis) -> str | None:
    if axis.kind == "space":
        return {"x": "X", "y": "Y", "z": "Z"}.get(Axis.called(axis.name).name)
    return {"time": "T", "channel": "C", "other": "Q"}.get(axis.kind)


def _colour_options(described: Description, letters: str) -> dict[str, Any]:
    if described.palette is not None:
        colormap = np.zeros((3, 1 << 8 * described.dtype.itemsize), np.uint16)
        colormap[:, : len(described.palette)] = described.palette[:, :3].T * np.uint16(257)
        return {"photometric": "PALETTE", "colormap": colormap}
    photometric = _PHOTOMETRICS.get(described.colours) or described.extras["photometric"]
    samples = described.shape[letters.index("S")] if "S" in letters else 1
    if samples == 1:
        return {"photometric": photometric}
    if described.colours == "plain" and samples in (3, 4) and "photometric" not in described.extras:
        photometric = "RGB"  # By custom, unless a TIFF has said that they are separate bands.
    return {
        "photometric": photometric,
        "extrasamples": described.extras.get("extrasamples") or None,
        "planarconfig": "CONTIG" if letters.endswith("S") else "SEPARATE",
    }
