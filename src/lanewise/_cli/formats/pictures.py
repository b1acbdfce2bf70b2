"""What PNG and JPEG share: one upright picture, with its colours last, held in memory."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from lanewise._cli.cells import Block, Cells, InMemory, Rearranged, inverse, rearranged
from lanewise._cli.formats import npy
from lanewise._cli.image import Axis, Description, Image
from lanewise._core.layout import whole

_ORIENTATION_TAG = 274
# For each EXIF orientation: whether to swap rows with columns, and then the step along each.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def opened(path: Path) -> Any:
    PIL.Image.MAX_IMAGE_PIXELS = None  # That limit guards servers; large pictures are our purpose.
    try:
        return PIL.Image.open(path)
    except PIL.UnidentifiedImageError as error:
        raise ValueError("its header is truncated, damaged or unsupported") from error


def upright(picture: Any, pixels: Block, **details: Any) -> Image:
    """The pixels as a viewer shows them."""
    swaps, down, across = _TURNS.get(picture.getexif().get(_ORIENTATION_TAG), (False, 1, 1))
    turned = (pixels.swapaxes(0, 1) if swaps else pixels)[::down, ::across]
    axes = [Axis.called(name) for name in "yxc"[: pixels.ndim]]
    extras = {"icc": picture.info.get("icc_profile"), "bilevel": pixels.dtype == bool}
    if pixels.shape[2:] == (2,):
        extras["extrasamples"] = ("UNASSALPHA",)  # What TIFF calls the alpha beside a grey.
    return Image.of(InMemory.of(np.ascontiguousarray(turned)), axes, extras=extras, **details)


@contextlib.contextmanager
def create(
    path: Path,
    described: Description,
    name: str,
    dtypes: Sequence[str],
    channels: Sequence[int],
    save: Callable[[Path, Block, Description], None],
) -> Iterator[Cells]:
    """Gathers the cells in a file, which any worker can write, and then has them saved."""
    origins = _picture_axes(described)
    shape, instead = rearranged(described.shape, origins), "write .tif, .npy or .zarr instead"
    if described.dtype.name not in dtypes:
        raise ValueError(f"{name} holds {' or '.join(dtypes)}, not {described.dtype}; {instead}")
    if len(shape) != 3 or shape[2] not in channels or 0 in shape or described.colours == "other":
        raise ValueError(f"{name} cannot hold an image of shape {described.shape}; {instead}")
    gathered = Description(shape, described.dtype, ())
    with npy.create(path.with_suffix(".cells"), gathered, shape) as cells:
        yield Rearranged.of(cells, inverse(origins, len(described.shape)))
        pixels = cells.read(whole(shape))
    if described.colours == "inverted":
        pixels = ~pixels
    save(path, pixels[..., 0] if shape[2] == 1 else pixels, described)


def _picture_axes(described: Description) -> list[int | None]:
    """Rows, columns and colours; or some other number of axes, if it is no picture."""
    colours = described.colour_axis
    plane = [axis for axis in range(len(described.shape)) if axis != colours]
    while len(plane) > 2 and described.shape[plane[0]] == 1:
        del plane[0]
    return [*plane, colours] if len(plane) == 2 else []
