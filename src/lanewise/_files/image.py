"""The one description of an image, which every reader fills and every writer consumes."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from lanewise._files.cells import Block, Cells, Shape
from lanewise._files.place import Place

Kind: TypeAlias = Literal["space", "time", "channel", "other", "unknown"]
# "inverted" is grey in which 0 is white, and "lab" is CIELAB with signed a* and b*.
Colours: TypeAlias = Literal["plain", "inverted", "rgb", "cmyk", "lab", "other"]

_MEANINGS: dict[str, tuple[str, Kind]] = {
    **dict.fromkeys(("x", "w", "width", "col", "column", "lon", "longitude"), ("x", "space")),
    **dict.fromkeys(("y", "h", "height", "row", "lat", "latitude"), ("y", "space")),
    **dict.fromkeys(("z", "d", "depth"), ("z", "space")),
    **dict.fromkeys(("t", "time"), ("t", "time")),
    **dict.fromkeys(("c", "channel", "channels", "band"), ("c", "channel")),
    "n": ("n", "other"),
}


class Fact(enum.StrEnum):
    """What a file can declare, in the words of the notice that an output cannot hold it."""

    NODATA = "no-data value"
    PACKING = "scale and offset of values"
    BITS = "bit depth"
    LABELS = "marking as labels"
    LABEL_IMAGES = "label images"
    PLACE = "georeferencing"
    SIZE = "voxel size"
    ORIGIN = "origin"
    DENSITY = "resolution"
    ORIENTATION = "orientation"
    COLOURS = "colour model"
    PREMULTIPLIED = "premultiplied alpha"
    PALETTE = "palette"
    LOOKUP = "lookup table"
    PROFILE = "ICC profile"
    GAMMA = "gamma and primaries"
    GPS = "GPS position"
    NAMES = "channel names"
    TINTS = "channel colours"
    RANGES = "display ranges"
    OPTICS = "channel wavelengths"
    ATTRIBUTES = "attributes"


class Axis(NamedTuple):
    """The centre of cell `i` is at `translation + i * scale`."""

    name: str = ""
    kind: Kind = "unknown"
    unit: str | None = None
    scale: float = 1.0
    translation: float = 0.0
    density: float | None = None  # Cells to an inch, as printed or scanned.

    @staticmethod
    def called(name: str) -> Axis:
        return Axis(*_MEANINGS.get(name.lower(), (name, "unknown")))

    @property
    def letter(self) -> str:
        """The usual name: `x` for `lon`."""
        return Axis.called(self.name).name

    def pooled(self, size: int, stride: int, start: int = 0) -> Axis:
        """The axis of the windows' centres, if the first window begins at cell `start`."""
        centre = self.translation + (start + (size - 1) / 2) * self.scale
        density = self.density and self.density / stride
        return self._replace(scale=self.scale * stride, translation=centre, density=density)


class Channel(NamedTuple):
    name: str | None = None
    tint: str | None = None  # RRGGBB.
    range: tuple[float, float] | None = None  # The values that are shown as black and as the tint.
    optics: Mapping[str, Any] = {}  # Wavelengths and the like, by OME-XML's names.
    display: Mapping[str, Any] = {}  # Its entry in `omero`, if it came with one.


class Packing(NamedTuple):
    """A stored number `n` means `n * scale + offset`. One of each, or one for each channel."""

    scales: tuple[float, ...]
    offsets: tuple[float, ...]

    @staticmethod
    def of(scales: Sequence[float], offsets: Sequence[float]) -> Packing | None:
        distinct = set(zip(scales, offsets, strict=True))
        count = 1 if len(distinct) == 1 else None
        return None if distinct == {(1, 0)} else Packing((*scales[:count],), (*offsets[:count],))


@dataclass(frozen=True)
class Description:
    """All that a writer needs to know before the cells come."""

    shape: Shape
    dtype: np.dtype[Any]
    axes: tuple[Axis, ...]
    pooled: tuple[int, ...] = ()  # The axes, which hints at the meaning of unnamed ones.

    nodata: float | None = None
    also_missing: tuple[float, ...] = ()  # Further values that mean no data.
    valid: tuple[float, float] | None = None  # So does any outside this range.
    fill: Any = None  # Of a chunk that is not stored. By itself it is an ordinary value.
    packing: Packing | None = None
    bits: int | None = None  # If fewer than the dtype's.
    labels: Mapping[str, Any] | None = None  # If the cells name classes: OME's `image-label`.

    place: Place | None = None
    is_place_unread: bool = False  # For want of the `geo` extra.
    orientation: int = 1  # As TIFF and EXIF number them.

    colours: Colours = "plain"
    alpha: int | None = None  # Which channel it is.
    is_premultiplied: bool = False
    has_bands: bool = False  # The file says what its channels are, so no custom applies.
    palette: Block | None = None  # The colour of each number, if the cells are such numbers.
    lookup: Block | None = None  # Colours that only display the cells, which are intensities.
    profile: bytes | None = None
    gamma: Mapping[bytes, bytes] = field(default_factory=dict)  # PNG's chunks, by type.
    exif: Any = None
    channels: tuple[Channel, ...] = ()

    attributes: Mapping[str, Any] = field(default_factory=dict)
    unheld: tuple[str, ...] = ()  # Declarations that no output holds.
    companions: tuple[Path, ...] = ()  # Other files that hold some of the image.
    # How its format stored it, for that format's writer to do likewise.
    extras: Mapping[str, Any] = field(default_factory=dict)

    @property
    def colour_axis(self) -> int | None:
        """The last axis of channels; or, by custom, a short last axis that is left unpooled."""
        channels = [index for index, axis in enumerate(self.axes) if axis.kind == "channel"]
        last = len(self.axes) - 1
        is_customary = last > 1 and self.shape[last] <= 4 and last not in self.pooled
        if is_customary and self.axes[last].kind == "unknown":
            return last
        return max(channels, default=None)

    @property
    def alpha_channel(self) -> int | None:
        """By custom the last of two or four, unless the file says what they are."""
        if self.alpha is not None or self.has_bands or self.colours == "cmyk":
            return self.alpha
        count = 1 if self.colour_axis is None else self.shape[self.colour_axis]
        return count - 1 if count in (2, 4) else None

    @property
    def plane(self) -> tuple[int, int]:
        """The axes of rows and of columns."""
        letters = [axis.letter for axis in self.axes]
        if "y" in letters and "x" in letters:
            return letters.index("y"), letters.index("x")
        rest = [axis for axis in range(len(letters)) if axis != self.colour_axis]
        return rest[-2:][0], rest[-1]

    @property
    def facts(self) -> set[Fact]:
        declared = {
            # NaN needs no tag.
            Fact.NODATA: self.nodata is not None and self.nodata == self.nodata,
            Fact.PACKING: self.packing,
            Fact.BITS: self.bits,
            Fact.LABELS: self.labels is not None,
            Fact.PLACE: self.place and any(self.place),
            Fact.SIZE: any(axis.unit or axis.scale != 1 for axis in self.axes),
            Fact.ORIGIN: any(axis.translation for axis in self.axes),
            Fact.DENSITY: any(axis.density for axis in self.axes),
            Fact.ORIENTATION: self.orientation != 1,
            Fact.COLOURS: self.colours not in ("plain", "rgb"),
            Fact.PREMULTIPLIED: self.is_premultiplied,
            Fact.PALETTE: self.palette is not None,
            Fact.LOOKUP: self.lookup is not None,
            Fact.PROFILE: self.profile,
            Fact.GAMMA: self.gamma and b"sRGB" not in self.gamma,  # Readers assume sRGB.
            Fact.GPS: self.exif and 0x8825 in self.exif,
            Fact.NAMES: any(channel.name for channel in self.channels),
            Fact.TINTS: any(channel.tint for channel in self.channels),
            Fact.RANGES: any(channel.range for channel in self.channels),
            Fact.OPTICS: any(channel.optics for channel in self.channels),
            Fact.ATTRIBUTES: self.attributes,
        }
        return {fact for fact, value in declared.items() if value}


class Image(NamedTuple):
    cells: Cells
    description: Description
    label_images: Mapping[str, Image] = {}
    mask: Cells | None = None  # False where there is no data. Axes of length 1 broadcast.

    @staticmethod
    def of(cells: Cells, axes: Sequence[Axis] = (), **details: Any) -> Image:
        named = tuple(axes) or (Axis(),) * len(cells.shape)
        return Image(cells, Description(cells.shape, cells.dtype, named, **details))

    def changed(self, cells: Cells | None = None, **details: Any) -> Image:
        if cells is not None:
            details |= {"shape": cells.shape, "dtype": cells.dtype}
        described = replace(self.description, **details)
        return self._replace(cells=cells or self.cells, description=described)


class Written(NamedTuple):
    """What a writer gives: the cells to fill, and which facts of their description it stores."""

    cells: Cells
    holds: set[Fact]
