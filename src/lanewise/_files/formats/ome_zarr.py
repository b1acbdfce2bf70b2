"""Reads a Zarr: an OME-Zarr image of any version up to 0.6, one of its levels, or a plain array.

ome-zarr-models cannot serve: it refuses versions but 0.4 and 0.5, and a channel with no window.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import zarr

from lanewise._files.formats.zarr import dimensions_of, image_of, opened
from lanewise._files.image import Axis, Channel, Image, Kind
from lanewise._files.locations import Folder, Location

RGBA = ("red", "green", "blue", "alpha")
GREY_ALPHA = ("grey", "alpha")
_KINDS: tuple[Kind, ...] = ("space", "time", "channel")
_OME_KEYS = ("ome", "multiscales", "omero", "image-label", "bioformats2raw.layout")
_DEPTH = 3  # How far a level may lie below its image, and an image below its plate.
_LISTED = 8


def read(location: Location) -> Image:
    """Also takes a group, or a zip file's folder, that holds just one of these."""
    node = opened(location)
    if isinstance(node, zarr.Array):
        return _as_level(location) or image_of(location, node)
    if node is not None and (image := _level(location, node, None)):
        return image
    if node is None and isinstance(location, Folder):
        raise ValueError("it is a folder, but not a Zarr: it has no zarr.json, .zarray or .zgroup")
    is_archive = isinstance(location.in_store()[0], zarr.storage.ZipStore)
    if node is None and not is_archive:
        raise ValueError("there is no Zarr there, and only a Zarr is read from an address")
    members = list(itertools.islice(_members(location, _DEPTH), _LISTED + 1))
    if len(members) != 1:
        listed = ", ".join(members[:_LISTED]) + ", ..." * (len(members) > _LISTED) or "nothing"
        raise ValueError(f"it is a group that holds {listed}; give the path of one array or image")
    return read(location / members[0])


def _metadata(node: Any) -> Mapping[str, Any]:
    return {} if node is None else node.attrs.get("ome", node.attrs)


def _members(location: Location, depth: int) -> Iterator[str]:
    """The paths of images, and of arrays but coordinates. A plate's rows need not be groups."""
    for name in location.names():
        node = opened(location / name)
        if isinstance(node, zarr.Array):
            if node.ndim and list(dimensions_of(node)) != [name]:
                yield name
        elif "multiscales" in _metadata(node):
            yield name
        elif depth and name not in ("OME", "__MACOSX") and "." not in name[:1]:
            yield from (f"{name}/{inner}" for inner in _members(location / name, depth - 1))


def _as_level(location: Location) -> Image | None:
    above, path = location, ""
    for _ in range(_DEPTH):
        above, path = above.parent, f"{above.name}/{path}".rstrip("/")
        group = None
        with contextlib.suppress(OSError, ValueError):
            group = opened(above)
        if image := _level(above, group, path):
            return image
    return None


def _level(location: Location, group: Any, path: str | None) -> Image | None:
    """The level of that path, or else the finest, if the group is an image."""
    metadata = _metadata(group)
    found = (
        (multiscale, level)
        for multiscale in metadata.get("multiscales", ())
        for level in multiscale["datasets"]
        if path in (None, level["path"].removeprefix("./").strip("/"))
    )
    multiscale, level = next(found, (None, None))
    if multiscale is None or level is None:
        return None
    if (array := opened(location / level["path"])) is None:
        raise ValueError(f"its level {level['path']} is missing")
    steps, shared = (
        list(each.get("coordinateTransformations") or ()) for each in (level, multiscale)
    )
    image, entries = image_of(location / level["path"], array, True), multiscale.get("axes")
    if systems := multiscale.get("coordinateSystems"):  # Since 0.6, `shared` lead to other systems.
        output = steps[0].get("output") if steps else None
        name = output.get("name") if isinstance(output, dict) else output
        entries = next((s for s in systems if s["name"] == name), systems[0])["axes"]
        image = image.changed(unheld=("further coordinate systems",) * bool(shared))
        shared = []
    axes = [_axis(entry) for entry in entries or "tczyx"[-array.ndim :]]
    if len(axes) != array.ndim:
        raise ValueError(f"it names {len(axes)} axes, but has {array.ndim}")
    for step in steps + shared:
        axes = _transformed(axes, step)
    others = {key: value for key, value in group.attrs.items() if key not in _OME_KEYS}
    omero = metadata.get("omero") or {}
    image = image.changed(
        axes=tuple(axes),
        labels=metadata.get("image-label", image.description.labels),
        extras={"omero": omero, "group": others},
        **_colours(omero.get("channels") or ()),
    )
    # OME-Zarr has no alpha, but our first release wrote pictures with no word on their channels.
    if "lanewise" not in str(multiscale.get("metadata")):
        image = image.changed(has_bands=True)
    if "labels" in _metadata_above(location) and image.description.labels is None:
        image = image.changed(labels={})
    listed = _metadata(opened(location / "labels")).get("labels", ())
    if path not in (None, multiscale["datasets"][0]["path"]):  # They belong to the finest level.
        return image.changed(unheld=(*image.description.unheld, *["label images"] * bool(listed)))
    return image._replace(label_images={name: _labels(location, name) for name in listed})


def _metadata_above(location: Location) -> Mapping[str, Any]:
    """An image that a `labels` group lists need not say that it is labels."""
    return _metadata(opened(location.parent)) if location.parent.name == "labels" else {}


def _labels(location: Location, name: str) -> Image:
    inner = location / "labels" / name
    if (
        ".." in name.split("/")
        or name.startswith("/")
        or not (image := _level(inner, opened(inner), None))
    ):
        raise ValueError(f"its label image {name} is missing")
    return image.changed(labels=image.description.labels or {})


def _colours(entries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    names = tuple(str(entry.get("label")).lower() for entry in entries)
    if names in (RGBA[:3], RGBA) and all(e.get("window", {}).get("start") == 0 for e in entries):
        alpha, shown = 3 if names == RGBA else None, tuple(Channel(display=e) for e in entries)
        return {"colours": "rgb", "alpha": alpha, "has_bands": True, "channels": shown}
    if names == GREY_ALPHA:
        return {"alpha": 1, "has_bands": True}
    channels = []
    for entry in entries:
        ends: Any = [(entry.get("window") or {}).get(end) for end in ("start", "end")]
        tint = entry.get("color") and str(entry["color"]).removeprefix("#")[:6]
        limits = None if None in ends else (ends[0], ends[1])
        channels.append(Channel(entry.get("label"), tint, limits, entry.get("optics", {}), entry))
    return {"channels": tuple(channels), "has_bands": bool(channels)}


def _axis(entry: str | Mapping[str, Any]) -> Axis:
    if isinstance(entry, str):
        return Axis.called(entry)
    kind = (entry.get("type") or "array").strip().lower()
    kind = Axis.called(entry["name"]).kind if kind == "array" else kind
    return Axis(entry["name"], kind if kind in _KINDS else "other", entry.get("unit"))


def _transformed(axes: Sequence[Axis], step: Mapping[str, Any]) -> list[Axis]:
    if step["type"] in ("identity", "sequence"):
        for inner in step.get("transformations", ()):
            axes = _transformed(axes, inner)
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
