"""JPEG."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import PIL.Image

from lanewise._files.cells import Block
from lanewise._files.formats import pictures
from lanewise._files.image import Description, Fact, Image, Written

_LONGEST_SIDE = 65500


def read(path: Path) -> Image:
    with pictures.opened(path) as picture:
        colours = "plain" if picture.mode == "L" else picture.mode.lower()
        return pictures.image_of(path, picture, np.asarray(picture), colours=colours)


def create(path: Path, described: Description) -> AbstractContextManager[Written]:
    channels = (4,) if described.colours == "cmyk" else (1, 3)
    if described.palette is not None:
        raise ValueError("JPEG would blur the labels of a palette image; write .png instead")
    if max(described.shape) > _LONGEST_SIDE:
        raise ValueError(f"JPEG holds at most {_LONGEST_SIDE} pixels a side; write .tif instead")
    return pictures.create(
        path, described, "JPEG", ("bool", "uint8"), channels, _save, {Fact.PROFILE}
    )


def _save(path: Path, pixels: Block, described: Description) -> None:
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    mode = "L" if pixels.ndim == 2 else "RGB" if pixels.shape[2] == 3 else "CMYK"
    picture = PIL.Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
    picture.save(path, "JPEG", quality=95, subsampling=0, **pictures.options_of(described))
