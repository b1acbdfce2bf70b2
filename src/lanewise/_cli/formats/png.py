"""PNG. Pillow narrows 16-bit colour to 8 bits without a word, so libpng handles that."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image

from lanewise._cli.cells import Block, Cells, Shape
from lanewise._cli.formats import pictures
from lanewise._cli.image import Description, Image

_BIT_DEPTH = 24  # Its place in the file.


def read(path: Path) -> Image:
    with pictures.opened(path) as picture:
        try:
            picture.verify()
        except (OSError, SyntaxError) as error:
            raise ValueError("it is truncated or damaged") from error
    with pictures.opened(path) as picture:
        if picture.n_frames > 1:
            raise ValueError(f"it is an animation of {picture.n_frames} frames; save it as TIFF")
        if picture.mode == "P":
            return pictures.upright(picture, np.asarray(picture), palette=_palette(picture))
        if picture.mode == "1" and not picture.has_transparency_data:
            return pictures.upright(picture, np.asarray(picture) != 0)
        content = path.read_bytes()
        is_ordinary = content[_BIT_DEPTH] == 8 and "transparency" not in picture.info
        pixels = np.asarray(picture) if is_ordinary else imagecodecs.png_decode(content)
        has_colour = pixels.ndim == 3 and pixels.shape[2] > 2
        return pictures.upright(picture, pixels, colours="rgb" if has_colour else "plain")


def create(path: Path, described: Description, block: Shape) -> AbstractContextManager[Cells]:
    if described.palette is not None and len(described.palette) > 256:
        raise ValueError("PNG holds a palette of at most 256 colours; write .tif instead")
    return pictures.create(path, described, "PNG", ("bool", "uint8", "uint16"), range(1, 5), _save)


def _palette(picture: PIL.Image.Image) -> Block:
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    every_number = picture.crop((0, 0, 256, 1))
    every_number.frombytes(bytes(range(256)))
    return np.array(every_number.convert(mode)).reshape(256, len(mode))


def _save(path: Path, pixels: Block, described: Description) -> None:
    if pixels.dtype == bool and pixels.ndim == 3:
        pixels = pixels * np.uint8(255)
    if described.colours == "cmyk":
        if pixels.dtype != np.uint8:
            raise ValueError("PNG holds no CMYK; write .tif instead")
        inks = PIL.Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes())
        inks.convert("RGB").save(path, "PNG")
    elif pixels.dtype == np.uint16:
        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    else:
        picture = PIL.Image.fromarray(pixels)
        if (palette := described.palette) is not None:
            picture.putpalette(palette.tobytes(), "RGBA"[: palette.shape[1]])
        picture.save(path, "PNG", icc_profile=described.extras.get("icc"))
