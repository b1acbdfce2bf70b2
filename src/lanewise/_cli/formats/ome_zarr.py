"""OME-Zarr images: versions up to 0.5 are read, and 0.5 is written."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import zarr
from zarr.storage import LocalStore

from lanewise._cli.cells import Cells, Rearranged, Shape, inverse, rearranged
from lanewise._cli.formats.zarr import Chunked, axes_of, new_array
from lanewise._cli.image import Axis, Description, Image, Kind

VERSION = "0.5"
_KINDS: tuple[Kind, ...] = ("space", "time", "channel")


def read(path: Path) -> Image:
    """Takes an array, an image's group or one of its levels, or a group of just one of these."""
    node = _opened(path)
    if node is None:
        raise ValueError("it is a folder, but not a Zarr: it has no zarr.json, .zarray or .zgroup")
    if isinstance(node, zarr.Array):
        with contextlib.suppress(OSError, ValueError):
            if image := _level(path.parent, _opened(path.parent), path.name):
                return image
        return Image.of(Chunked.of(path, node), axes_of(node))
    if image := _level(path, node, None):
        return image
    members = sorted(name for name in node.keys() if name != "OME")  # noqa: SIM118
    if len(members) != 1:
        listed = ", ".join(members[:8]) + ", ..." * (len(members) > 8) or "nothing"
        raise ValueError(f"it is a group that holds {listed}; give the path of one array or image")
    return read(path / members[0])


def _opened(path: Path) -> Any:
    if not any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup")):
        return None
    try:
        return zarr.open(LocalStore(path, read_only=True), mode="r")
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"its metadata is truncated, damaged or unsupported ({error})") from error


def _level(folder: Path, group: Any, name: str | None) -> Image | None:
    """The level of that name, or else the finest, if the group is an image."""
    notes = {} if group is None else group.attrs.get("ome", group.attrs)
    for image in notes.get("multiscales", ()):
        for level in image["datasets"]:
            if name in (None, level["path"]):
                if (array := _opened(folder / level["path"])) is None:
                    raise ValueError(f"its level {level['path']} is missing")
                axes = [_axis(entry) for entry in image.get("axes", "tczyx"[-array.ndim :])]
                if len(axes) != array.ndim:
                    raise ValueError(f"it names {len(axes)} axes, but has {array.ndim}")
                for owner in (level, image):
                    for step in owner.get("coordinateTransformations") or ():
                        axes = _transformed(axes, step)
                cells = Chunked.of(folder / level["path"], array)
                return Image.of(cells, axes, extras={"omero": notes.get("omero")})
    return None


def _axis(entry: str | Mapping[str, Any]) -> Axis:
    if isinstance(entry, str):
        return Axis.called(entry)
    kind = (entry.get("type") or Axis.called(entry["name"]).kind).strip().lower()
    return Axis(entry["name"], kind if kind in _KINDS else "other", entry.get("unit"))


def _transformed(axes: Sequence[Axis], step: Mapping[str, Any]) -> list[Axis]:
    if step["type"] == "identity":
        return list(axes)
    if step["type"] not in ("scale", "translation") or step["type"] not in step:
        raise ValueError(f"its coordinate transformation is not supported: {dict(step)}")
    numbers = step[step["type"]]
    are_finite = all(isinstance(n, int | float) and math.isfinite(n) for n in numbers)
    if len(numbers) != len(axes) or not are_finite:
        raise ValueError(f"its {step['type']} is {numbers}, and must be {len(axes)} finite numbers")
    pairs = zip(axes, numbers, strict=True)
    if step["type"] == "scale":
        return [a._replace(scale=a.scale * n, translation=a.translation * n) for a, n in pairs]
    return [a._replace(translation=a.translation + n) for a, n in pairs]


class Multiscale:
    """An image that is being written. Its levels are handed out with the input's order of axes."""

    def __init__(self, path: Path, source: Description) -> None:
        self._path, self._source = path, source
        self._origins, self._axes = _arrangement(source.axes, source.pooled)
        self._datasets: list[dict[str, Any]] = []

    def add_level(self, described: Description, block: Shape) -> Cells:
        name, origins = str(len(self._datasets)), self._origins
        axes = [Axis() if origin is None else described.axes[origin] for origin in origins]
        steps = [
            {"type": step, step: [float(getattr(axis, step)) for axis in axes]}
            for step in ("scale", "translation")
        ]
        self._datasets.append({"path": name, "coordinateTransformations": steps})
        # Viewers fetch one channel at one time.
        sides = zip(rearranged(block, origins), self._axes, strict=True)
        most = tuple(length if axis["type"] == "space" else 1 for length, axis in sides)
        shape, names = rearranged(described.shape, origins), [axis["name"] for axis in self._axes]
        array = new_array(self._path / name, shape, described.dtype, most, names)
        return Rearranged.of(array, inverse(origins, len(described.shape)))

    def finish(self, **details: Any) -> None:
        """Only this makes the folder an image."""
        image = {"axes": self._axes, "datasets": self._datasets, **details}
        notes: dict[str, Any] = {"version": VERSION, "multiscales": [image]}
        if omero := self._source.extras.get("omero"):
            notes["omero"] = {key: value for key, value in omero.items() if key != "rdefs"}
        zarr.create_group(LocalStore(self._path), attributes={"ome": notes}, zarr_format=3)


@contextlib.contextmanager
def create(path: Path, described: Description, block: Shape) -> Iterator[Cells]:
    image = Multiscale(path, described)
    yield image.add_level(described, block)
    image.finish()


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
