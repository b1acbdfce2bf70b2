"""PNG. libpng decodes it: Pillow narrows 16-bit colour, and fills missing rows, without a word."""

from __future__ import annotations

import io
from contextlib import AbstractContextManager
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
from PIL.PngImagePlugin import ChunkStream, PngInfo

from lanewise._files.cells import Block
from lanewise._files.formats import pictures
from lanewise._files.image import Description, Fact, Image, Written

_GAMMA_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP")
_SIGNATURE, _HEADER = 8, 33  # Where each ends.


def read(path: Path) -> Image:
    content = path.read_bytes()
    with pictures.opened(path) as picture:
        try:
            picture.verify()
            pixels = imagecodecs.png_decode(content)
        except (OSError, SyntaxError, imagecodecs.PngError) as error:
            raise ValueError("it is truncated or damaged") from error
    chunks = _before_cells(content)[0]
    gamma = {kind: chunks[kind] for kind in _GAMMA_CHUNKS if kind in chunks}
    details = {"gamma": gamma, "unheld": ("offset on the page",) * (b"oFFs" in chunks)}
    with pictures.opened(path) as picture:
        if picture.n_frames > 1:
            raise ValueError(f"it is an animation of {picture.n_frames} frames; save it as TIFF")
        if picture.mode == "P":
            numbers = np.asarray(picture)
            return pictures.image_of(path, picture, numbers, palette=_palette(picture), **details)
        if picture.mode == "1" and not picture.has_transparency_data:
            pixels = pixels != 0
        colours = "rgb" if pixels.ndim == 3 and pixels.shape[2] > 2 else "plain"
        return pictures.image_of(path, picture, pixels, colours=colours, **details)


def create(path: Path, described: Description) -> AbstractContextManager[Written]:
    if described.palette is not None and len(described.palette) > 256:
        raise ValueError("PNG holds a palette of at most 256 colours; write .tif instead")
    holds = {Fact.PALETTE, Fact.GAMMA} | (set() if described.colours == "cmyk" else {Fact.PROFILE})
    dtypes = ("bool", "uint8", "uint16")
    return pictures.create(path, described, "PNG", dtypes, range(1, 5), _save, holds)


def _before_cells(content: bytes) -> tuple[dict[bytes, bytes], int]:
    """The chunks that come before the first IDAT, and where that starts."""
    stream = ChunkStream(file := io.BytesIO(content))
    chunks: dict[bytes, bytes] = {}
    file.seek(_SIGNATURE)
    while True:
        kind, start, length = stream.read()
        if kind == b"IDAT":
            return chunks, start - 8
        chunks[kind] = content[start : start + length]
        file.seek(start + length + 4)


def _palette(picture: PIL.Image.Image) -> Block:
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    every_number = picture.crop((0, 0, 256, 1))
    every_number.frombytes(bytes(range(256)))
    return np.array(every_number.convert(mode)).reshape(256, len(mode))


def _save(path: Path, pixels: Block, described: Description) -> None:
    options, palette = pictures.options_of(described) | {"pnginfo": PngInfo()}, described.palette
    for kind, content in described.gamma.items():
        options["pnginfo"].add(kind, content)
    if pixels.dtype == bool and pixels.ndim == 3:
        pixels = pixels * np.uint8(255)
    if palette is not None and pixels.ndim == 3:  # Only TIFF has a palette beside an alpha.
        pixels, palette = np.dstack([palette[pixels[..., 0]], pixels[..., 1]]), None
    if described.colours == "cmyk":
        if pixels.dtype != np.uint8:
            raise ValueError("PNG holds no CMYK; write .tif instead")
        inks = PIL.Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes())
        inks.convert("RGB").save(path, "PNG", **options | {"icc_profile": None})
    elif pixels.dtype == np.uint16:  # libpng writes the cells, and Pillow the chunks before them.
        PIL.Image.new("L", (1, 1)).save(model := io.BytesIO(), "PNG", **options)
        chunks = model.getvalue()[_HEADER : _before_cells(model.getvalue())[1]]
        cells = imagecodecs.png_encode(np.ascontiguousarray(pixels))
        path.write_bytes(cells[:_HEADER] + chunks + cells[_HEADER:])
    else:
        picture = PIL.Image.fromarray(pixels)
        if palette is not None:
            picture.putpalette(palette.tobytes(), "RGBA"[: palette.shape[1]])
        picture.save(path, "PNG", **options)
