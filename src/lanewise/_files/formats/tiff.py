"""Reads a TIFF, and what its tags and those of GDAL declare."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from lanewise._files.cells import Block, Cells, Rearranged
from lanewise._files.formats import geo, tiff_microscopy, tiff_pages
from lanewise._files.image import Axis, Colours, Image

OME_LETTERS = "TCZYXS"
PHOTOMETRICS: dict[Colours, str] = {
    "plain": "MINISBLACK",
    "inverted": "MINISWHITE",
    "rgb": "RGB",
    "cmyk": "SEPARATED",
    "lab": "CIELAB",
}
_GEO_TAGS = (33550, 33922, 34264, 34735, 42112, 50844)  # GeoTIFF's, GDAL's metadata, and RPCs.
_UNHELD_TAGS = {286: "position", 301: "transfer function", 319: "primaries", 34853: "GPS position"}
_INCHES = {2: 1.0, 3: 1 / 2.54, 4: 1 / 25.4, 5: 1 / 25400}  # In each ResolutionUnit.
_PREMULTIPLIED, _STRAIGHT = 1, 2  # Kinds of ExtraSamples.


def read(path: Path, series: int | None = None) -> Image:
    path = _first_file(path)
    with tiff_pages.opened(path) as file:
        stack = tiff_pages.chosen(file, series)
        cells, page = tiff_pages.cells_of(path, stack, series), stack.page
        axes = [_axis(letter, page) for letter in stack.letters]
        if stack.parts[0].kind == "shaped" and len(axes) > 2 and cells.shape[-1] == 1:
            axes[-1] = axes[-1]._replace(kind="channel")
        with tifffile.TiffFile(path) as own:
            companion = tiff_pages.companion_of(own)
        is_narrow = cells.dtype.kind == "u" and page.bitspersample in range(
            2, 8 * cells.dtype.itemsize
        )
        image = Image.of(
            cells,
            axes,
            nodata=_nodata(page),
            bits=page.bitspersample if is_narrow else None,
            orientation=int(page.tags.valueof("Orientation", 1)),
            profile=page.iccprofile,
            unheld=tuple(name for tag, name in _UNHELD_TAGS.items() if tag in page.tags),
            companions=(*stack.files, *(companion or ())[:1]),
            **_samples(stack, is_intensity=file.is_imagej or file.is_ome),
        )
        image = tiff_microscopy.described(image, file, stack, series or 0)
        image = image._replace(mask=_mask(path, file, stack))
        is_tagged = any(tag in page.tags for tag in _GEO_TAGS)
        metadata = str(page.tags.valueof("GDAL_METADATA", ""))
    return geo.described(image, path, "GTiff", is_tagged, metadata)


def _first_file(path: Path) -> Path:
    """The TIFF itself, or the first that a .companion.ome lists."""
    with path.open("rb") as file:
        if file.read(2) in (b"II", b"MM"):
            return path
    for element in ElementTree.parse(path).iterfind(".//{*}TiffData/{*}UUID[@FileName]"):
        return path.parent / element.attrib["FileName"]
    raise ValueError("it lists no TIFF")


def _axis(letter: str, page: Any) -> Axis:
    if letter in "QI":  # Pages, with no word on what they are.
        return Axis()
    if letter not in OME_LETTERS:
        return Axis(tifffile.TIFF.AXES_NAMES.get(letter, letter), "other")
    axis = Axis.called("c" if letter == "S" else letter)
    cells, length = page.tags.valueof(f"{letter}Resolution", (0, 0))[:2]
    if not (cells and length):
        return axis
    if inches := _INCHES.get(page.tags.valueof("ResolutionUnit", 2)):
        return axis._replace(density=cells / length / inches)
    # Without a unit, resolutions give only the shape of a cell.
    is_square = page.tags.valueof("XResolution") == page.tags.valueof("YResolution")
    return axis if is_square else axis._replace(scale=length / cells)


def _nodata(page: Any) -> float | None:
    """From the text, since tifffile gives 0 for such common values as the lowest float32."""
    text = str(page.tags.valueof("GDAL_NODATA", "")).replace(",", ".")
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return None


def _samples(stack: tiff_pages.Stack, is_intensity: bool) -> dict[str, Any]:
    """Microscopy stores a channel's display colours as a palette, but its cells are intensities."""
    page = stack.page
    name = getattr(page.photometric, "name", "")
    if name == "CFA":
        raise ValueError("it is a sensor's mosaic of colours, which pooling would mix; demosaic it")
    if name == "YCBCR" and page.compression in (6, 7, 33007, 34892):  # JPEG decodes to RGB.
        name = "RGB"
    is_mapped_grey = name == "MINISBLACK" and page.samplesperpixel == 1 and "ColorMap" in page.tags
    if is_mapped_grey and any(tag in page.tags for tag in _GEO_TAGS):
        name = "PALETTE"  # GDAL leaves it grey if it is given the palette after the cells.
    is_intensity |= is_mapped_grey and name != "PALETTE"
    known = {photometric: colours for colours, photometric in PHOTOMETRICS.items()}
    is_plain = page.samplesperpixel == 1 or name == "PALETTE"
    colours = known.get(name, "plain" if is_plain else "other")
    kinds = [kind if kind in (_PREMULTIPLIED, _STRAIGHT) else 0 for kind in page.extrasamples]
    first = page.samplesperpixel - len(kinds)
    alpha = next((first + index for index, kind in enumerate(kinds) if kind), None)
    table = _table(page.colormap) if name == "PALETTE" or is_intensity else None
    if table is not None and not is_intensity:
        _require_one_palette(stack)
        if page.samplesperpixel > 2:
            raise ValueError(
                "a palette with several other samples is not supported; save it as RGB"
            )
        alpha = 1 if page.samplesperpixel == 2 else None
    return {
        "colours": "other" if colours == "lab" and first < 3 else colours,
        "alpha": alpha,
        "is_premultiplied": alpha is not None and _PREMULTIPLIED in kinds[alpha - first :][:1],
        "has_bands": True,
        "lookup" if is_intensity else "palette": table,
        "extras": {
            "bilevel": page.dtype == bool,
            "photometric": page.photometric,
            "planar": "SYX" in stack.letters,
        },
    }


def _table(colormap: Block | None) -> Block | None:
    if colormap is None:
        return None
    # Its entries have 16 bits, though some programs fill only the lower 8.
    table: Block = colormap.T >> (8 if colormap.max() > 255 else 0)
    return table.astype(np.uint8, order="C")


def _require_one_palette(stack: tiff_pages.Stack) -> None:
    for page in itertools.chain.from_iterable(stack.parts):
        if page.is_virtual:  # It has no tags of its own.
            continue
        if not np.array_equal(page.aspage().colormap, stack.page.colormap):
            raise ValueError("its pages have different palettes; save it as RGB")


def _mask(path: Path, file: Any, stack: tiff_pages.Stack) -> Cells | None:
    """A page, or a file beside it, that is 0 where there is no data."""
    plane, mask = (stack.page.imagelength, stack.page.imagewidth), None
    for index, series in enumerate(file.series):
        if series.keyframe.is_mask and series.shape == plane and series not in stack.parts:
            mask = tiff_pages.cells_of(path, tiff_pages.Stack([series]), index)
    if (beside := path.with_name(f"{path.name}.msk")).is_file():
        with tiff_pages.opened(beside) as masks:
            mask = tiff_pages.cells_of(beside, tiff_pages.chosen(masks, 0), 0)
        if mask.shape != plane:
            raise ValueError(f"its mask {beside.name} is not one plane of its size")
    return mask and Rearranged(mask, [{"Y": 0, "X": 1}.get(letter) for letter in stack.letters])
