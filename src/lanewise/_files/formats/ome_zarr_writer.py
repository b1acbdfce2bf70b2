"""Writes OME-Zarr 0.4 and 0.5."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore

from lanewise._core import checks
from lanewise._files import blocks
from lanewise._files.cells import Cells, Rearranged, Shape, inverse, rearranged
from lanewise._files.destination import Draft
from lanewise._files.formats.ome_zarr import GREY_ALPHA, RGBA
from lanewise._files.formats.zarr import Storage, new_array
from lanewise._files.image import Axis, Channel, Description, Fact, Kind
from lanewise._files.locations import Folder

_TINTS = ("FF0000", "00FF00", "0000FF", "FF00FF", "00FFFF", "FFFF00")
_SAMPLE_CELLS = 1 << 18  # For each channel whose display range is found from its values.


class Multiscale:
    """An image that is being written. Its levels are handed out with the input's order of axes."""

    def __init__(
        self,
        draft: Draft,
        label: str | None,
        source: Description,
        storage: Storage,
        shrinking: Sequence[int],
    ) -> None:
        self._draft, self._storage, self._shrinking = draft, storage, shrinking
        self._prefix = f"labels/{label}/" if label else ""
        self._origins, self._axes = _arrangement(source.axes, source.pooled)
        if label:  # They may lack the image's first axes.
            sides = {"chunks": storage.chunks, "shards": storage.shards}
            last = {k: v[-len(self._axes) :] for k, v in sides.items() if checks.is_sequence(v)}
            self._storage = storage._replace(**last)
        self._datasets: list[dict[str, Any]] = []
        self._levels: list[Cells] = []
        self._last = source
        self._holds = {Fact.SIZE, Fact.ORIGIN, Fact.LABELS, Fact.PALETTE}

    def add_level(self, described: Description, like: Shape, copied: Cells | None = None) -> Cells:
        """`like` is a chunk that would suit the source."""
        name, origins = f"{len(self._datasets)}{self._draft.tag}", self._origins
        axes = [Axis() if axis is None else described.axes[axis] for axis in origins]
        steps = [
            {"type": step, step: [float(getattr(axis, step)) for axis in axes]}
            for step in ("scale", "translation")
        ]
        self._datasets.append({"path": name, "coordinateTransformations": steps})
        # Viewers fetch one channel at one time.
        spatial = [index for index, axis in enumerate(self._axes) if axis["type"] == "space"]
        pooled = [index for index in spatial if origins[index] in self._shrinking]
        shape, names = rearranged(described.shape, origins), [axis["name"] for axis in self._axes]
        like = self._levels[0].grain if self._levels else rearranged(like, origins)
        grid = self._storage.grid(shape, described.dtype.itemsize, like, spatial, pooled)
        is_in_order = origins == list(range(len(described.shape)))
        location = self._draft.location / f"{self._prefix}{name}"
        cells, documents, holds = new_array(
            location, described, shape, names, grid, self._storage, copied if is_in_order else None
        )
        if isinstance(location, Folder):
            location.path.mkdir(parents=True)
        location.put(documents.items())
        self._levels.append(cells)
        self._last, self._holds = described, self._holds | holds
        return cells if is_in_order else Rearranged(cells, inverse(origins, len(described.shape)))

    @property
    def holds(self) -> set[Fact]:
        shown = {Fact.BITS}
        if self._channels() is self._last.channels:
            shown |= {Fact.NAMES, Fact.TINTS, Fact.RANGES, Fact.OPTICS}
        shown |= {Fact.COLOURS} if self._last.colours == "inverted" else set()
        return self._holds | (shown if self._channels() else set())

    def finish(self, label_names: Sequence[str], details: Mapping[str, Any]) -> None:
        """Only this makes it an image."""
        own = {"version": "0.4"} if self._storage.zarr_format == 2 else {}
        multiscale = {**own, "axes": self._axes, "datasets": self._datasets, **details}
        metadata: dict[str, Any] = {"multiscales": [multiscale]}
        if (labels := self._labels()) is not None:
            metadata["image-label"] = labels | own
        if channels := self._channels():
            metadata["omero"] = self._omero(channels) | own
        if label_names:
            self._add_group("labels/", {"labels": list(label_names)}, {})
        self._add_group(self._prefix, metadata, self._last.extras.get("group", {}))

    def _add_group(self, prefix: str, metadata: dict[str, Any], others: Mapping[str, Any]) -> None:
        version = self._storage.zarr_format
        metadata = metadata if version == 2 else {"ome": {"version": "0.5", **metadata}}
        documents: dict[str, Any] = {}
        zarr.create_group(
            MemoryStore(documents), attributes={**others, **metadata}, zarr_format=version
        )
        for key in sorted(documents, reverse=True):  # .zattrs, which names the levels, comes last.
            self._draft.documents[prefix + key] = documents[key].to_bytes()

    def _labels(self) -> dict[str, Any] | None:
        described = self._last
        if described.labels is None and described.palette is None:
            return None
        labels = {
            k: v for k, v in (described.labels or {}).items() if k not in ("version", "source")
        }
        if described.palette is not None:
            colours = enumerate(described.palette.tolist())
            labels["colors"] = [{"label-value": n, "rgba": [*rgb, 255][:4]} for n, rgb in colours]
        return labels | ({"source": {"image": "../../"}} if self._prefix else {})

    def _channels(self) -> Sequence[Channel]:
        """One for each of the output's, or none if the source says nothing of them."""
        described, kinds = self._last, [axis["type"] for axis in self._axes]
        count = self._levels[0].shape[kinds.index("channel")] if "channel" in kinds else 1
        if len(described.channels) == count:  # OME-XML has only one for all of red, green and blue.
            return described.channels
        if described.palette is not None:
            return ()
        if count == 2 and described.alpha == 1:
            return [Channel(name, "FFFFFF") for name in GREY_ALPHA]
        return (
            [Channel()] * count * bool(described.bits or described.colours in ("rgb", "inverted"))
        )

    def _omero(self, channels: Sequence[Channel]) -> dict[str, Any]:
        described, entries = self._last, []
        for index, channel in enumerate(channels):
            is_colour = described.colours == "rgb" and (index < 3 or index == described.alpha)
            tint = _TINTS[index % len(_TINTS)] if len(channels) > 1 else "FFFFFF"
            entry: dict[str, Any] = {"active": index != described.alpha, "color": tint}
            entry |= {"label": RGBA[index]} if is_colour and index < len(RGBA) else {}
            entry |= {"inverted": True} if described.colours == "inverted" else {}
            entry |= channel.display
            given = {"label": channel.name, "color": channel.tint, "optics": dict(channel.optics)}
            entry |= {key: value for key, value in given.items() if value}
            window = entry.get("window") or {}
            if not {"min", "max", "start", "end"} <= window.keys():
                window = self._window(index, channel, is_colour) | window
            entries.append(entry | {"window": window})
        omero = dict(described.extras.get("omero") or {})
        defaults = {"model": "color" if len(channels) > 1 else "greyscale"} | omero.get("rdefs", {})
        for axis, length in zip(self._axes, self._levels[0].shape, strict=True):
            if (key := f"default{axis['name'].upper()}") in defaults:
                defaults[key] = min(defaults[key], length - 1)
        return omero | {"channels": entries, "rdefs": defaults}

    def _window(self, index: int, channel: Channel, is_colour: bool) -> dict[str, float]:
        """A channel with no display range gets its whole depth, or else the range of its values."""
        dtype, bits, shown = self._last.dtype, self._last.bits, channel.range
        limits: tuple[float, float] | None = None
        if dtype.kind in "iu" and dtype.itemsize <= 2:
            limits = (0, 2**bits - 1) if bits else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            shown = shown or (limits if is_colour or dtype.itemsize == 1 else None)
        start, end = shown or self._sampled(index)
        least, most = limits or (start, end)
        return {"min": min(least, start), "max": max(most, end), "start": start, "end": end}

    def _sampled(self, channel: int) -> tuple[float, float]:
        """From the middle of the finest level that is small."""
        kinds = [axis["type"] for axis in self._axes]
        spatial = [index for index, kind in enumerate(kinds) if kind == "space"]
        small = (c for c in self._levels if math.prod(c.shape[a] for a in spatial) <= _SAMPLE_CELLS)
        level = next(small, self._levels[-1])
        sides = blocks.grown((1,) * len(kinds), level.shape, 2 * _SAMPLE_CELLS, spatial)
        starts = [
            channel if kind == "channel" else (length - side) // 2
            for kind, length, side in zip(kinds, level.shape, sides, strict=True)
        ]
        values = level.read(tuple(slice(i, i + n) for i, n in zip(starts, sides, strict=True)))
        values = values[np.isfinite(values) & (values != self._last.nodata)]
        least, most = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
        return least, most if most > least else least + 1


def _arrangement(
    axes: Sequence[Axis], pooled: Sequence[int]
) -> tuple[list[int | None], list[dict[str, str]]]:
    """Fits the axes to the format: time, channel, and then two or three of space."""

    def of_kind(*kinds: Kind) -> list[int]:
        return [index for index, axis in enumerate(axes) if axis.kind in kinds]

    unknown = sorted(of_kind("unknown"), key=lambda index: (index in pooled, index), reverse=True)
    if len(of_kind("space")) > 1:  # Beside these, only pooling shows a named axis to be of space.
        unknown = [index for index in unknown if index in pooled or not axes[index].name]
    space = sorted(of_kind("space") + unknown[: max(3 - len(of_kind("space")), 0)])
    ranks = {"time": 0, "channel": 2}
    others = sorted(set(range(len(axes))) - set(space), key=lambda i: ranks.get(axes[i].kind, 1))
    if len(space) > 3 or len(others) > 2:
        raise ValueError(
            "OME-Zarr holds at most three axes of space and two others, "
            f"not {len(space)} and {len(others)}"
        )
    starts_with_time = len(others) == 2 or bool(others and axes[others[0]].kind == "time")
    slots = ("tc" if starts_with_time else "c")[: len(others)] + "zyx"[-max(len(space), 2) :]
    origins: list[int | None] = [*others, *[None] * (2 - len(space)), *space]
    given = [Axis() if origin is None else axes[origin] for origin in origins]
    names = [axis.name or slot for axis, slot in zip(given, slots, strict=True)]
    names = names if len(set(names)) == len(names) else list(slots)
    return origins, [
        {"name": name, "type": Axis.called(slot).kind} | ({"unit": axis.unit} if axis.unit else {})
        for name, slot, axis in zip(names, slots, given, strict=True)
    ]
