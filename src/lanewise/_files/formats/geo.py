"""Georeferencing and GDAL's other metadata, which rasterio reads and writes."""

from __future__ import annotations

import contextlib
import importlib.util
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lanewise._core.extras import require
from lanewise._files import units
from lanewise._files.formats import cf
from lanewise._files.image import Channel, Description, Fact, Image, Packing
from lanewise._files.place import Place

HOLDS = {Fact.PLACE, Fact.PACKING, Fact.NAMES, Fact.ATTRIBUTES}


@contextlib.contextmanager
def _opened(path: Path, mode: str, driver: str, **settings: Any) -> Iterator[Any]:
    rasterio = require_library()
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(**settings),
        rasterio.open(path, mode, driver=driver) as raster,
    ):
        yield raster


def require_library() -> Any:
    return require("rasterio", "geo", needed_by="a georeferenced raster")


def sidecars(path: Path) -> list[Path]:
    """The files beside a raster in which GDAL looks for its place."""
    suffix = path.suffix.lower()[1:]
    worlds = [f".{suffix[:1]}{suffix[-1:]}w", f".{suffix}w", ".wld", ".rpb"]
    names = [path.stem + each for world in worlds for each in (world, world.upper())]
    names += [f"{path.name}.aux.xml", f"{path.stem}_rpc.txt", f"{path.stem}_RPC.TXT"]
    return [path.with_name(name) for name in names if path.with_name(name).is_file()]


def described(
    image: Image, path: Path, driver: str, is_tagged: bool = False, metadata: str = ""
) -> Image:
    """The image with what GDAL knows of it, if it or a file beside it declares any such thing."""
    beside = sidecars(path)
    if not (is_tagged or beside):
        return image
    known = image.description
    affects_cells = (
        any(f'role="{role}"' in metadata for role in ("scale", "offset"))
        or any(each.suffix == ".xml" for each in beside)
        or known.orientation != 1
    )
    if not (affects_cells or importlib.util.find_spec("rasterio")):
        unread = [Fact.PLACE.value] + [Fact.ATTRIBUTES.value] * bool(metadata)
        return image.changed(unheld=(*known.unheld, *unread), is_place_unread=True)
    with _opened(path, "r", driver) as raster:
        points, their_crs = raster.gcps
        crs = raster.crs or their_crs
        place = Place(
            crs.to_wkt(version="WKT2_2019") if crs else None,
            None if raster.transform.is_identity else tuple(raster.transform)[:6],
            tuple((p.row, p.col, p.x, p.y, p.z or 0.0) for p in points),
            raster.rpcs.to_dict() if raster.rpcs else None,
        )
        tags = {k: v for k, v in raster.tags().items() if not k.startswith(("TIFFTAG_", "EXIF_"))}
        bands = [
            {k: v for k, v in raster.tags(band).items() if not k.startswith("STATISTICS_")}
            for band in raster.indexes
        ]
        gdal = {"anchor": tags.pop("AREA_OR_POINT", None)}
        if len(set(raster.units)) == 1 and raster.units[0]:
            tags["units"] = raster.units[0]
        elif any(raster.units):
            bands = [own | {"units": unit} for own, unit in zip(bands, raster.units, strict=True)]
        tags |= {"bands": bands} if any(bands) else {}
        names = tuple(map(Channel, raster.descriptions)) if any(raster.descriptions) else ()
        image = image.changed(
            nodata=raster.nodata if known.nodata is None and driver == "GTiff" else known.nodata,
            packing=Packing.of(raster.scales, raster.offsets) or known.packing,
            channels=known.channels or names,
            attributes={**known.attributes, **tags},
            companions=(*known.companions, *beside),
            extras={**known.extras, **gdal},
        )
        unit = units.name_of(crs.linear_units) if crs and crs.is_projected else None
    return cf.placed(image, place, unit)


def write(path: Path, image: Description) -> None:
    """Adds to a finished TIFF. Nothing may go to a file beside it, which would be left behind."""
    place, tags = image.place or Place(), dict(image.attributes)
    with _opened(path, "r+", "GTiff", GDAL_PAM_ENABLED=False) as raster:
        from rasterio import CRS, Affine, control, rpc

        crs = CRS.from_user_input(place.crs) if place.crs else None
        if anchor := image.extras.get("anchor"):
            raster.update_tags(AREA_OR_POINT=anchor)
        if place.points and not place.transform:
            raster.gcps = (
                [control.GroundControlPoint(*point) for point in place.points],
                crs or CRS(),
            )
        elif crs:
            raster.crs = crs
        if place.transform:
            raster.transform = Affine(*place.transform)
        if place.rpcs:
            raster.rpcs = rpc.RPC(**place.rpcs)
        if image.packing:
            repeats = raster.count // len(image.packing.scales)
            raster.scales, raster.offsets = (each * repeats for each in image.packing)
        if len(image.channels) == raster.count:
            raster.descriptions = [channel.name or "" for channel in image.channels]
        bands, unit = tags.pop("bands", ()), tags.pop("units", "")
        bands = [dict(own) for own in bands] if len(bands) == raster.count else [{}] * raster.count
        raster.units = [own.pop("units", unit) or "" for own in bands]
        for band, own in zip(raster.indexes, bands, strict=True):
            raster.update_tags(band, **own)
        raster.update_tags(**tags)
