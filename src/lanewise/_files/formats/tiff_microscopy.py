"""What OME-XML, ImageJ, Aperio and Zeiss declare in a TIFF, as tifffile parses it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypeAlias
from xml.etree import ElementTree

import numpy as np
import tifffile

from lanewise._files import units
from lanewise._files.cells import Block
from lanewise._files.formats.tiff_pages import Stack
from lanewise._files.image import Channel, Image, Packing

OME_KEYS = {"T": "TimeIncrement"} | {letter: f"PhysicalSize{letter}" for letter in "ZYX"}
_OPTICS = (
    "AcquisitionMode", "ContrastMethod", "EmissionWavelength", "EmissionWavelengthUnit",
    "ExcitationWavelength", "ExcitationWavelengthUnit", "Fluor", "IlluminationType", "NDFilter",
    "PinholeSize", "PinholeSizeUnit",
)  # fmt: skip
_Sizes: TypeAlias = dict[str, tuple[Any, Any]]  # A length and its unit, by the axis's letter.


def described(image: Image, file: Any, stack: Stack, series: int) -> Image:
    sizes: _Sizes = {}
    if file.is_ome:
        image, sizes = _ome(image, file.ome_metadata, series)
    elif file.is_imagej:
        image, sizes = _imagej(image, file.imagej_metadata, stack)
    elif file.is_svs and series == 0:
        size = tifffile.tifffile.svs_description_metadata(stack.page.description).get("MPP")
        sizes = dict.fromkeys("YX", (size, "µm"))
    elif file.is_lsm:
        sizes = {c: (file.lsm_metadata.get(f"VoxelSize{c}", 0) * 1e6, "µm") for c in "ZYX"}
    axes = list(image.description.axes)
    for index, letter in enumerate(stack.letters):
        scale, unit = sizes.get(letter, (None, None))
        if scale and 0 < float(scale) < math.inf:
            origin = -float((file.imagej_metadata or {}).get(f"{letter.lower()}origin", 0))
            place: Any = {"scale": float(scale), "translation": origin * float(scale) + 0.0}
            axes[index] = axes[index]._replace(unit=units.name_of(unit), density=None, **place)
    return _tinted(image.changed(axes=tuple(axes)))


def _listed(entries: Any) -> list[Any]:
    return entries if isinstance(entries, list) else [entries] * bool(entries)


def _ome(image: Image, xml: str, series: int) -> tuple[Image, _Sizes]:
    root = tifffile.xml2dict(xml)["OME"]
    entry = (_listed(root.get("Image"))[series:] or [{}])[0]
    pixels, known = entry.get("Pixels", {}), image.description
    # tifffile makes numbers of such names as "001".
    images = ElementTree.fromstring(xml).findall("{*}Image")[series : series + 1]
    named = [element for each in images for element in each.iterfind("{*}Pixels/{*}Channel")]
    channels = [
        Channel(
            element.get("Name") or None,
            f"{int(each['Color']) >> 8 & 0xFFFFFF:06X}" if "Color" in each else None,
            optics={key: each[key] for key in _OPTICS if key in each},
        )
        for each, element in zip(_listed(pixels.get("Channel")), named, strict=False)
    ]
    planes = _listed(pixels.get("Plane"))
    unheld = {
        "stage positions": any(plane.get(f"Position{c}") for plane in planes for c in "XYZ"),
        "times of planes": any(plane.get("DeltaT") for plane in planes),
        "regions of interest": "ROIRef" in entry,
        "significant bits": 1 < pixels.get("SignificantBits", 0) < known.dtype.itemsize * 8
        and not known.bits,
    }
    sizes = {
        letter: (pixels.get(key), pixels.get(f"{key}Unit", "s" if letter == "T" else "µm"))
        for letter, key in OME_KEYS.items()
    }
    return image.changed(
        channels=tuple(channels) if any(map(any, channels)) else (),
        unheld=(*known.unheld, *filter(unheld.get, unheld)),
    ), sizes


def _imagej(image: Image, metadata: Mapping[str, Any], stack: Stack) -> tuple[Image, _Sizes]:
    known, count = image.description, metadata.get("channels", 1)
    sizes: _Sizes = {"T": (metadata.get("finterval"), metadata.get("tunit", "s"))}
    if unit := metadata.get("unit"):  # Its resolutions are then in that unit.
        sizes["Z"] = (metadata.get("spacing", 1), metadata.get("zunit", unit))
        for letter in "XY":
            pixels, length = stack.page.tags.valueof(f"{letter}Resolution", (1, 1))
            sizes[letter] = (
                pixels and length / pixels,
                metadata.get(f"{letter.lower()}unit", unit),
            )
    ends = list(metadata.get("Ranges") or [metadata.get("min"), metadata.get("max")])
    tables = [np.asarray(table).T for table in _listed_arrays(metadata.get("LUTs"))]
    labels = _listed(metadata.get("Labels"))
    names = labels[:count] if labels and labels == labels[:count] * (len(labels) // count) else []
    channels = []
    for index in range(count):
        shown = tuple(ends[2 * index : 2 * index + 2])
        channels.append(Channel(
            names[index] if names else None,
            _tint(tables[index]) if index < len(tables) else None,
            shown if len(shown) == 2 and None not in shown else None,
        ))  # fmt: skip
    is_linear = metadata.get("cf") == 0  # The calibration of values, which makes 16 bits signed.
    unheld = {
        "lookup table": any(_tint(table) is None for table in tables),
        "slice labels": labels and not names,
        "calibration curve": "cf" in metadata and not is_linear,
        "regions of interest": "ROI" in metadata or "Overlays" in metadata,
    }
    return image.changed(
        channels=tuple(channels) if any(map(any, channels)) else (),
        packing=Packing.of([metadata.get("c1", 1)], [metadata.get("c0", 0)]) if is_linear else None,
        unheld=(*known.unheld, *filter(unheld.get, unheld)),
    ), sizes


def _listed_arrays(tables: Any) -> list[Any]:
    return [] if tables is None else tables if isinstance(tables, list) else [tables]


def _tint(table: Block) -> str | None:
    """The colour that a lookup table runs to from black, if it is no more than that."""
    ramp = np.linspace(0, table[-1].astype(float), len(table))
    return bytes(table[-1]).hex().upper() if np.abs(table - ramp).max() <= 1.5 else None


def _tinted(image: Image) -> Image:
    """A lookup table that is only a tint becomes the colour of each channel that has none."""
    known = image.description
    if known.lookup is None or not (tint := _tint(known.lookup)):
        return image
    count = 1 if known.colour_axis is None else known.shape[known.colour_axis]
    channels = known.channels or (Channel(),) * count
    return image.changed(
        lookup=None, channels=tuple(c._replace(tint=c.tint or tint) for c in channels)
    )
