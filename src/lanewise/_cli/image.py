"""What a file says about its array, in terms that all the formats share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from lanewise._cli.cells import Block, Cells, Recoloured, Shape

Kind: TypeAlias = Literal["space", "time", "channel", "other", "unknown"]
Colours: TypeAlias = Literal["plain", "inverted", "rgb", "cmyk", "other"]

_MEANINGS: dict[str, tuple[str, Kind]] = {
    **dict.fromkeys(("x", "w", "width", "col", "column", "lon", "longitude"), ("x", "space")),
    **dict.fromkeys(("y", "h", "height", "row", "lat", "latitude"), ("y", "space")),
    **dict.fromkeys(("z", "d", "depth"), ("z", "space")),
    **dict.fromkeys(("t", "time"), ("t", "time")),
    **dict.fromkeys(("c", "channel", "channels", "band"), ("c", "channel")),
    "n": ("n", "other"),
}


class Axis(NamedTuple):
    """The centre of cell `i` is at `translation + i * scale`."""

    name: str = ""
    kind: Kind = "unknown"
    unit: str | None = None
    scale: float = 1.0
    translation: float = 0.0

    @staticmethod
    def called(name: str) -> Axis:
        return Axis(*_MEANINGS.get(name.lower(), (name, "unknown")))

    def pooled(self, size: int, stride: int, start: int = 0) -> Axis:
        """The axis of the windows' centres, if the first window begins at cell `start`."""
        centre = self.translation + (start + (size - 1) / 2) * self.scale
        return self._replace(scale=self.scale * stride, translation=centre)


@dataclass(frozen=True)
class Description:
    """All that a writer needs to know before the cells come."""

    shape: Shape
    dtype: np.dtype[Any]
    axes: tuple[Axis, ...]
    colours: Colours = "plain"  # "inverted" is grey in which 0 is white.
    palette: Block | None = None  # The colour of each number, if the cells are such numbers.
    pooled: tuple[int, ...] = ()  # The axes, which hints at the meaning of unnamed ones.
    companions: tuple[Path, ...] = ()  # Other files that hold some of the cells.
    # What only its own format understands, to be handed from its reader to its writer.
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


class Image(NamedTuple):
    cells: Cells
    description: Description

    @staticmethod
    def of(cells: Cells, axes: Sequence[Axis] = (), **details: Any) -> Image:
        named = tuple(axes) or (Axis(),) * len(cells.shape)
        return Image(cells, Description(cells.shape, cells.dtype, named, **details))

    def prepared_for(self, op: str) -> Image:
        """Only a mode means anything on palette numbers, and bits have no mean or sum."""
        described = self.description
        if described.palette is not None and op != "mode":
            axes = (*described.axes, Axis.called("c"))
            return self._through(described.palette, axes=axes, colours="rgb", palette=None)
        if described.extras.get("bilevel") and op in ("avg", "sum"):
            return self._through(np.array([0, 255], np.uint8))
        return self

    def _through(self, table: Block, **changes: Any) -> Image:
        cells = Recoloured.of(self.cells, table)
        return Image(
            cells, replace(self.description, shape=cells.shape, dtype=cells.dtype, **changes)
        )
