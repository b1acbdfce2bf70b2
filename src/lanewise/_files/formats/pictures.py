"""What PNG and JPEG share: one upright picture, with its colours last, held in memory."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from lanewise._core.layout import whole
from lanewise._files import meaning
from lanewise._files.cells import Block, InMemory, Rearranged, inverse, rearranged
from lanewise._files.formats import geo
from lanewise._files.formats.raw import Raw
from lanewise._files.image import Axis, Description, Fact, Image, Written

_ORIENTATION_TAG = 274
_RESOLUTION_TAGS = (282, 283, 296)


def opened(path: Path) -> Any:
    PIL.Image.MAX_IMAGE_PIXELS = None  # That limit guards servers; large pictures are our purpose.
    try:
        return PIL.Image.open(path)
    except PIL.UnidentifiedImageError as error:
        raise ValueError("its header is truncated, damaged or unsupported") from error


def image_of(path: Path, picture: Any, pixels: Block, **details: Any) -> Image:
    """The pixels as a viewer shows them."""
    exif, info = picture.getexif(), picture.info
    axes = [Axis.called(name) for name in "yxc"[: pixels.ndim]]
    # Pillow makes up 72 dpi for a JPEG whose EXIF has no resolution.
    is_stated = picture.format == "PNG" or info.get("jfif_unit") or _RESOLUTION_TAGS[0] in exif
    aspect = info.get("aspect") or (not info.get("jfif_unit") and info.get("jfif_density"))
    for index in range(2):
        if is_stated and all(density > 0 for density in info.get("dpi", (0,))):
            axes[index] = axes[index]._replace(density=float(info["dpi"][1 - index]))
        elif aspect and all(aspect):
            axes[index] = axes[index]._replace(scale=max(aspect) / aspect[1 - index])
    has_alpha = pixels.shape[2:] in ((2,), (4,)) and details.get("colours") != "cmyk"
    image = Image.of(
        InMemory(pixels),
        axes,
        orientation=exif.get(_ORIENTATION_TAG, 1),
        alpha=pixels.shape[2] - 1 if has_alpha else None,
        has_bands=True,
        profile=info.get("icc_profile"),
        exif=exif or None,
        extras={"bilevel": pixels.dtype == bool},
        **details,
    )
    return meaning.upright(geo.described(image, path, picture.format.replace("MPO", "JPEG")))


def options_of(described: Description) -> dict[str, Any]:
    """Those of Pillow's `save` that carry the description."""
    options: dict[str, Any] = {"icc_profile": described.profile}
    densities = [described.axes[axis].density for axis in reversed(described.plane)]
    if all(densities):
        options["dpi"] = tuple(densities)
    if exif := described.exif:
        for tag in (_ORIENTATION_TAG, *_RESOLUTION_TAGS):
            exif.pop(tag, None)
        options["exif"] = exif
    return options


@contextlib.contextmanager
def create(
    path: Path,
    described: Description,
    name: str,
    dtypes: Sequence[str],
    channels: Sequence[int],
    save: Callable[[Path, Block, Description], None],
    holds: set[Fact],
) -> Iterator[Written]:
    """Gathers the cells in a file, which any worker can write, and then has them saved."""
    origins = _picture_axes(described)
    shape, instead = rearranged(described.shape, origins), "write .tif, .npy or .zarr instead"
    if described.dtype.name not in dtypes:
        raise ValueError(f"{name} holds {' or '.join(dtypes)}, not {described.dtype}; {instead}")
    if len(shape) != 3 or shape[2] not in channels or 0 in shape:
        raise ValueError(f"{name} cannot hold an image of shape {described.shape}; {instead}")
    if described.colours in ("lab", "other"):
        raise ValueError(f"{name} cannot hold its colour model; {instead}")
    has_alpha = shape[2] in (2, 4) and described.colours != "cmyk"
    if described.alpha_channel != (shape[2] - 1 if has_alpha else None):
        raise ValueError(f"{name} would take the wrong one of its channels for alpha; {instead}")
    cells = Raw.created(path.with_suffix(".cells"), shape, described.dtype)
    always = {Fact.COLOURS, Fact.PREMULTIPLIED, Fact.DENSITY, Fact.GPS}
    yield Written(Rearranged(cells, inverse(origins, len(described.shape))), holds | always)
    pixels = cells.read(whole(shape))
    shades = pixels[..., : shape[2] - has_alpha]
    if described.is_premultiplied:
        top = np.iinfo(pixels.dtype).max
        shades[...] = np.rint(shades * (top / np.maximum(pixels[..., -1:], 1))).clip(0, top)
    if described.colours == "inverted":
        np.invert(shades, out=shades)
    save(path, pixels[..., 0] if shape[2] == 1 else pixels, described)


def _picture_axes(described: Description) -> list[int | None]:
    """Rows, columns and colours; or some other number of axes, if it is no picture."""
    colours = described.colour_axis
    plane = [axis for axis in range(len(described.shape)) if axis != colours]
    while len(plane) > 2 and described.shape[plane[0]] == 1:
        del plane[0]
    return [*plane, colours] if len(plane) == 2 else []
