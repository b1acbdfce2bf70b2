"""The cells of a TIFF, read by the strips or tiles that a region needs.

tifffile parses and decodes. Its Zarr store cannot serve: it does not pickle for a cluster, and
gives 0 for LERC's NaN and for absent tiles of some no-data values.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile

from lanewise._core.layout import Region, shape_of
from lanewise._files import stopping
from lanewise._files.blocks import counts, touched
from lanewise._files.cells import Block, Cells, InMemory, Rearranged, Shape
from lanewise._files.errors import require_length
from lanewise._files.formats.raw import Raw

_PREVIEWS = ("thumbnail", "label", "macro", "overview")
# A private tag of an unknown type is common, and harmless. Missing files get a message of our own.
_NO_FAULTS = ("invalid data type", "OME series failed to read")
_PAGE_AXES = 5  # tifffile's: separate samples, depth, rows, columns, interleaved samples.


class Stack(NamedTuple):
    """One series, or several alike: appending pages one by one makes a series of each."""

    parts: Sequence[Any]

    @property
    def page(self) -> Any:
        return self.parts[0].keyframe

    @property
    def shape(self) -> Shape:
        return (len(self.parts),) * (len(self.parts) > 1) + tuple(self.parts[0].shape)

    @property
    def letters(self) -> str:
        return "I" * (len(self.parts) > 1) + str(self.parts[0].axes)

    @property
    def files(self) -> tuple[Path, ...]:
        """An OME-TIFF can be spread over several."""
        pages = self.parts[0] if self.parts[0].is_multifile else ()
        return tuple(map(Path, {page.parent.filehandle.path for page in pages}))


class _Page(NamedTuple):
    path: str
    offsets: Sequence[int]
    lengths: Sequence[int]
    shape: Shape
    segment: Shape
    decode: Any
    missing: Any  # The value of a tile that is not stored.


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """tifffile only logs a broken file, and goes on with the pages that it could find."""
    faults: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.levelno >= logging.ERROR and not any(text in message for text in _NO_FAULTS):
            faults.append(message)
        return False

    def require_sound() -> None:
        if faults:
            raise ValueError(f"it is truncated or damaged ({faults[0]})")

    with contextlib.ExitStack() as cleanup:
        logging.getLogger("tifffile").addFilter(note)
        cleanup.callback(logging.getLogger("tifffile").removeFilter, note)
        try:
            file = cleanup.enter_context(tifffile.TiffFile(path))
            if companion := companion_of(file):
                file = cleanup.enter_context(tifffile.TiffFile(path, omexml=companion[1]))
            if not (file.series and len(file.pages)):  # Counting them follows their whole chain.
                faults.append("it has no image")
            elif _lacks_imagej_planes(file):
                faults.append("ImageJ's header counts more planes than it has")
        except (OSError, MemoryError, _NoCompanion):
            raise
        except Exception as error:
            faults.append(str(error))
        require_sound()
        yield file
        require_sound()  # Some pages are parsed only when they are used.


class _NoCompanion(ValueError):
    pass


def companion_of(file: Any) -> tuple[Path, str] | None:
    """The file that holds the OME-XML of a TIFF that has only cells, and that XML."""
    if not (file.is_ome and "BinaryOnly" in file.ome_metadata):
        return None
    stub = tifffile.xml2dict(file.ome_metadata)["OME"].get("BinaryOnly")
    if not stub:
        return None
    path = Path(file.filehandle.path).with_name(Path(str(stub["MetadataFile"])).name)
    if not path.is_file():
        raise _NoCompanion(f"it is a part of an image, whose description {path.name} is missing")
    if path.suffix.lower() in (".ome", ".xml"):
        return path, ElementTree.tostring(ElementTree.parse(path).getroot(), "unicode")
    with tifffile.TiffFile(path) as master:
        return path, master.ome_metadata


def _lacks_imagej_planes(file: Any) -> bool:
    """A large stack has one page, and its other planes follow. tifffile falls back on the page."""
    first, planes = file.series[0], (file.imagej_metadata or {}).get("images", 1)
    return bool(first.kind == "generic" and first.keyframe.is_final and planes > len(file.pages))


def chosen(file: Any, series: int | None) -> Stack:
    every = file.series
    if series is not None:
        if series >= len(every):
            raise ValueError(f"--series must be below {len(every)}, the number of its images")
        return Stack([every[series]])
    rest = [s for s in every[1:] if not _is_preview(s)]
    parts = [every[0], *rest]
    kinds = {(s.shape, s.dtype, s.keyframe.shaped, s.keyframe.photometric) for s in parts}
    if rest and (len(kinds) > 1 or every[0].kind not in ("shaped", "generic")):
        shapes = ", ".join(f"{i}: {s.shape}" for i, s in enumerate(every[:4]))
        more = ", ..." * (len(every) > 4)
        raise ValueError(f"it holds {len(every)} images ({shapes}{more}); choose one with --series")
    return Stack(parts)


def _is_preview(series: Any) -> bool:
    page = series.keyframe
    return bool(page.is_reduced or page.is_mask or series.name.lower() in _PREVIEWS)


def cells_of(path: Path, stack: Stack, series: int | None) -> Cells:
    first, shape = stack.parts[0], stack.shape
    if len(stack.parts) == 1 and first.dataoffset is not None and first.transform is None:
        holder = stack.page.parent
        dtype = first.dtype.newbyteorder(holder.byteorder)
        return Raw(Path(holder.filehandle.path), first.dataoffset, shape, dtype)
    pages = _pages(stack)
    for holder, group in itertools.groupby(pages, lambda page: page.path):
        ends = (sum(pair) for p in group for pair in zip(p.offsets, p.lengths, strict=True))
        require_length(holder, max(ends))
    leading = next((shape[:n] for n in range(len(shape)) if math.prod(shape[:n]) == len(pages)), ())
    stored = (*leading, *stack.page.shaped)
    long_axes = [axis for axis, length in enumerate(stored) if length > 1]
    if [stored[axis] for axis in long_axes] != [n for n in shape if n > 1] or first.transform:
        return InMemory(np.stack([part.asarray() for part in stack.parts]).reshape(shape))
    grain = (1,) * len(leading) + _segment(stack.page)
    segments = _Segments(stored, first.dtype, grain, path, series, path.stat().st_mtime_ns)
    _pages_of(path, series, segments.version)  # Now, and not on every thread at once.
    return Rearranged(segments, [long_axes.pop(0) if n > 1 else None for n in shape])


@dataclass
class _Segments(Cells):
    """Its axes are those that number the pages, and then a page's five."""

    path: Path
    series: int | None
    version: int

    def read(self, region: Region) -> Block:
        pages = _pages_of(self.path, self.series, self.version)
        block = np.empty(shape_of(region), self.dtype)
        numbers = np.arange(len(pages)).reshape(self.shape[:-_PAGE_AXES])[region[:-_PAGE_AXES]]
        for position, number in np.ndenumerate(numbers):
            _fill(block[position], region[-_PAGE_AXES:], pages[number])
        return block


def _fill(block: Block, region: Region, page: _Page) -> None:
    grid = counts(page.shape, page.segment)
    with open(page.path, "rb") as file:
        for position, in_segment, in_block in touched(region, page.segment):
            stopping.check()
            index = int(np.ravel_multi_index(position, grid))
            if page.offsets[index] and page.lengths[index]:
                file.seek(page.offsets[index])
                decoded = page.decode(file.read(page.lengths[index]), index)[0]
                block[in_block] = decoded[np.newaxis][in_segment]
            else:
                block[in_block] = page.missing


@functools.lru_cache(maxsize=1)
def _pages_of(path: Path, series: int | None, version: int) -> list[_Page]:
    """Each process lists the pages for itself, since decoders do not pickle."""
    with opened(path) as file:
        return _pages(chosen(file, series))


def _pages(stack: Stack) -> list[_Page]:
    pages = []
    for page in itertools.chain.from_iterable(stack.parts):
        if page is None:
            raise ValueError("it is truncated: some of the planes that it lists are missing")
        key = page.keyframe
        decode = functools.partial(
            key.decode, jpegtables=page.jpegtables, jpegheader=key.jpegheader
        )
        if key.compression == tifffile.COMPRESSION.LERC and key.dtype.kind == "f":
            decode = functools.partial(_decode_lerc, decode)
        place = (page.parent.filehandle.path, page.dataoffsets, page.databytecounts)
        pages.append(_Page(*place, key.shaped, _segment(key), decode, _missing(key)))
    return pages


def _decode_lerc(decode: Any, content: bytes, index: int) -> Any:
    """LERC stores NaN as a mask, which tifffile ignores."""
    cells, is_number = imagecodecs.lerc_decode(content, masks=True)
    if is_number is None:
        return decode(content, index)
    cells[~is_number] = np.nan
    if is_number.ndim == 3:  # Samples that each have a mask are stored one after another.
        cells = np.moveaxis(cells, 0, -1)
    return (np.atleast_3d(cells)[np.newaxis],)


def _missing(page: Any) -> Any:
    """tifffile gives 0 for such common values as the lowest float32, or 32767 in int16."""
    if (text := page.tags.valueof("GDAL_NODATA")) and page.dtype.kind != "b":
        with contextlib.suppress(ValueError, OverflowError):
            return page.dtype.type(text)
    return page.nodata


def _segment(page: Any) -> Shape:
    if page.is_tiled:
        return (1, page.tiledepth, page.tilelength, page.tilewidth, page.shaped[-1])
    return (1, 1, page.rowsperstrip, page.imagewidth, page.shaped[-1])
