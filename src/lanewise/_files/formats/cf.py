"""An array's attributes: CF's as xarray stores them, and GeoZarr's for its place."""

from __future__ import annotations

import base64
import json
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise._files import units
from lanewise._files.cells import Cells, Converted
from lanewise._files.image import Axis, Description, Fact, Image, Packing
from lanewise._files.place import Place

# These name other arrays of the group, which are not copied.
_REFERENCES = ("coordinates", "bounds", "ancillary_variables", "cell_measures")


class Variable(NamedTuple):
    values: Any
    attributes: Mapping[str, Any]


def image_of(
    cells: Cells,
    names: Sequence[str | None],
    attributes: Mapping[str, Any],
    sibling: Callable[[str], Variable | None],
    **details: Any,
) -> Image:
    """`sibling` finds a coordinate or a grid mapping by its name."""
    rest = json.loads(json.dumps(dict(attributes), default=_plain))
    missing = [rest.pop("_FillValue", None), *np.ravel(rest.pop("missing_value", [])).tolist()]
    missing = [_number(value) for value in missing if value is not None]
    valid = rest.get("valid_range") or [
        rest.get("valid_min", -math.inf),
        rest.get("valid_max", math.inf),
    ]
    if str(rest.pop("_Unsigned", "")).lower() == "true" and cells.dtype.kind == "i":
        cells = Converted(cells, f"u{cells.dtype.itemsize}", _unsigned)
        span = 1 << 8 * cells.dtype.itemsize
        missing, valid = (
            [n % span if math.isfinite(n) else n for n in ns] for ns in (missing, valid)
        )
        details["fill"] = (details.get("fill") or 0) and int(details["fill"]) % span
        rest = {key: value for key, value in rest.items() if not key.startswith("valid_")}
    packing = Packing.of([float(rest.pop("scale_factor", 1))], [float(rest.pop("add_offset", 0))])
    if packing and cells.dtype.kind in "iu" and all(isinstance(end, float) for end in valid):
        # A range that is not of the stored type is one of unpacked values.
        valid = sorted(np.rint((np.array(valid) - packing.offsets[0]) / packing.scales[0]))
    unheld = [key.replace("_", " ") for key in _REFERENCES if rest.pop(key, None)]
    axes = [Axis.called(name or "")._replace(name=name or "") for name in names]
    for index, axis in enumerate(axes):
        if axis.name and (coordinate := sibling(axis.name)):
            axes[index], is_held = _along(axis, coordinate)
            unheld += [f"{axis.name} coordinates"] * (not is_held)
    rest.pop("_ARRAY_DIMENSIONS", None)
    is_flags = any(key in rest for key in ("flag_values", "flag_masks"))
    image = Image.of(
        cells,
        axes,
        nodata=missing[0] if missing else None,
        also_missing=tuple(missing[1:]),
        valid=tuple(valid) if any(map(math.isfinite, valid)) else None,
        packing=packing,
        labels={} if is_flags else None,
        **details,
    )
    mapping = rest.pop("grid_mapping", None)
    place = _place(image.description, rest, sibling(mapping) if mapping else None)
    unheld += ["grid mapping"] * bool(mapping and not place)
    image = image.changed(attributes=rest, unheld=tuple(unheld))
    return placed(image, place) if place else image


def placed(image: Image, place: Place, unit: str | None = None) -> Image:
    """The axes get the size of a cell. Rows still run down, as viewers expect."""
    axes, (rows, columns) = list(image.description.axes), image.description.plane
    if place.transform:
        a, b, _, d, e, _ = place.transform
        for index, size in ((rows, math.hypot(b, e)), (columns, math.hypot(a, d))):
            axis = axes[index]
            axes[index] = Axis(axis.name, "space", unit or axis.unit, size)
    return image.changed(axes=tuple(axes), place=place)


def attributes_of(described: Description, zarr_format: int) -> tuple[dict[str, Any], set[Fact]]:
    attributes, holds = dict(described.attributes), {Fact.ATTRIBUTES, Fact.NODATA}
    if (nodata := described.nodata) is not None:
        is_text = described.dtype.kind == "f" and (zarr_format == 3 or not math.isfinite(nodata))
        attributes["_FillValue"] = (
            base64.b64encode(struct.pack("<d", nodata)).decode() if is_text else nodata
        )
    if described.packing and len(described.packing.scales) == 1:
        (attributes["scale_factor"],), (attributes["add_offset"],) = described.packing
        holds.add(Fact.PACKING)
    if (place := described.place) and place.transform:
        attributes["spatial:transform"] = list(place.transform)
        attributes["spatial:dimensions"] = [described.axes[axis].name for axis in described.plane]
        if place.crs:
            attributes["proj:wkt2" if "[" in place.crs else "proj:code"] = place.crs
        holds |= set() if place.points or place.rpcs else {Fact.PLACE, Fact.SIZE}
    if "flag_values" in attributes or "flag_masks" in attributes:
        holds.add(Fact.LABELS)
    return attributes, holds


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.number | np.bool_) else str(value)


def _unsigned(block: Any, region: Any) -> Any:
    return block.astype(f"u{block.itemsize}")


def _number(value: Any) -> Any:
    """In Zarr 3, xarray stores a float as the Base64 of its bytes."""
    if not isinstance(value, str):
        return value
    return struct.unpack("<d", base64.b64decode(value))[0] if value.endswith("=") else float(value)


def _along(axis: Axis, coordinate: Variable) -> tuple[Axis, bool]:
    """The axis, and whether it says all that the coordinate did: even steps through space."""
    attributes, values = coordinate.attributes, np.asarray(coordinate.values)
    letter = str(attributes.get("axis", "")).lower()
    if axis.kind == "unknown" and letter in ("x", "y", "t"):
        axis = axis._replace(kind=Axis.called(letter).kind)
    if (
        axis.kind != "space"
        or values.dtype.kind not in "iuf"
        or values.ndim != 1
        or len(values) < 2
    ):
        return axis, False
    scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
    values = values * float(scale) + float(offset)
    even, step = np.linspace(float(values[0]), float(values[-1]), len(values), retstep=True)
    if not (step and np.allclose(values, even, rtol=0, atol=abs(step) / 100)):
        return axis, False
    unit = units.name_of(attributes.get("units"))
    return axis._replace(unit=unit, scale=float(step), translation=float(even[0])), True


def _place(described: Description, rest: dict[str, Any], mapping: Variable | None) -> Place | None:
    """Takes the attributes that state one out of `rest`."""
    own = {key: rest.pop(key) for key in list(rest) if key.startswith(("spatial:", "proj:"))}
    attributes = mapping.attributes if mapping else {}
    crs = own.get("proj:wkt2") or own.get("proj:code") or rest.pop("_CRS", {}).get("wkt")
    crs = crs or attributes.get("crs_wkt") or attributes.get("spatial_ref")
    if transform := own.get("spatial:transform"):
        a, b, c, d, e, f = map(float, transform[:6])
        half = 0.5 * (own.get("spatial:registration") == "node")
        return Place(crs, (a, b, c - half * (a + b), d, e, f - half * (d + e)))
    y, x = (described.axes[axis] for axis in described.plane)
    if crs and all((axis.scale, axis.translation) != (1, 0) for axis in (y, x)):
        left, top = (axis.translation - axis.scale / 2 for axis in (x, y))
        return Place(crs, (x.scale, 0, left, 0, y.scale, top))
    if crs and "GeoTransform" in attributes:
        c, a, b, f, d, e = map(float, attributes["GeoTransform"].split())
        return Place(crs, (a, b, c, d, e, f))
    rest |= own | ({"_CRS": {"wkt": crs}} if crs and not (own or mapping) else {})
    return None
