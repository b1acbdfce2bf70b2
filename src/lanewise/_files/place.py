"""Where a raster lies on the Earth, and how pooling moves its cells."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from lanewise._core.geometry import Windows


class Place(NamedTuple):
    """Rows and columns count from the corner, but in `rpcs` from the first cell's centre."""

    crs: str | None = None  # Well-known text, or a code such as EPSG:4326.
    transform: tuple[float, ...] | None = None  # x = a col + b row + c; y = d col + e row + f.
    points: tuple[tuple[float, ...], ...] = ()  # Of ground control: row, column, x, y, z.
    rpcs: Mapping[str, Any] | None = None  # A satellite's rational polynomial coefficients.

    def pooled(self, rows: Windows, columns: Windows) -> Place:
        """Each new cell is one stride wide, and centred on its window."""
        top, left = (w.offset + (w.size - w.step) / 2 for w in (rows, columns))
        down, across = rows.step, columns.step
        transform, rpcs = self.transform, self.rpcs and dict(self.rpcs)
        if transform:
            a, b, c, d, e, f = transform
            x, y = c + a * left + b * top, f + d * left + e * top
            transform = (a * across, b * down, x, d * across, e * down, y)
        if isinstance(rpcs, dict):
            for name, start, step in (("line", top, down), ("samp", left, across)):
                rpcs[f"{name}_off"] = (rpcs[f"{name}_off"] + 0.5 - start) / step - 0.5
                rpcs[f"{name}_scale"] /= step
        points = [((r - top) / down, (c - left) / across, *xyz) for r, c, *xyz in self.points]
        return Place(self.crs, transform, tuple(points), rpcs)
