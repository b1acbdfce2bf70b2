"""Turns the arrays and stores that `write_pyramid` is given into its sources and its output."""

from __future__ import annotations

import os
from typing import Any

import dask
import numpy as np

from lanewise._chunked import sources
from lanewise._chunked.route import is_labelled
from lanewise._core.layout import Region
from lanewise._files import formats, locations, pooling
from lanewise._files.cells import Block, Cells, InMemory
from lanewise._files.formats import cf
from lanewise._files.image import Image


class _Lazy(Cells):
    """A Dask array, computed a block at a time: by the user's scheduler, or else on this thread."""

    def __init__(self, array: Any) -> None:
        super().__init__(array.shape, array.dtype, tuple(max(n, 1) for n in array.chunksize))
        self.array = array

    @property
    def is_slow(self) -> bool:
        return True

    def read(self, region: Region) -> Block:
        chosen = dask.config.get("scheduler", None) or "synchronous"
        return np.asarray(self.array[region].compute(scheduler=chosen))


def source_of(x: Any, name: str, series: int | None = None) -> pooling.Source:
    import zarr

    if isinstance(x, str | os.PathLike):
        return pooling.Source.of(os.fspath(x), series)
    if isinstance(x, zarr.Array | zarr.Group):
        return pooling.Source.at(_location(x.store, x.path), name)
    if is_labelled(x) and not hasattr(x, "shape"):
        raise TypeError(f'{name} is a Dataset; pass one of its variables, such as {name}["name"]')
    data = sources.readable(x.data if is_labelled(x) else x, name)
    is_plain = isinstance(data, np.ndarray) and not isinstance(x, np.memmap)
    cells = InMemory(data) if is_plain else _Lazy(sources.as_dask(data, name, {}))
    image = _labelled(cells, x) if is_labelled(x) else Image.of(cells)
    return pooling.Source(formats.poolable(image), name)


def _labelled(cells: Cells, x: Any) -> Image:
    attributes, coords = dict(x.attrs), getattr(x, "coords", {})
    if "scale_factor" in x.encoding or "add_offset" in x.encoding:  # These are in packed units.
        attributes = {k: v for k, v in attributes.items() if not k.startswith("valid_")}
    if "_FillValue" in x.encoding and cells.dtype.kind == "f":
        attributes.setdefault("_FillValue", np.nan)
    if "grid_mapping" in x.encoding:
        attributes["grid_mapping"] = x.encoding["grid_mapping"]
    elif "spatial_ref" in coords:  # rioxarray's.
        attributes.setdefault("grid_mapping", "spatial_ref")

    def sibling(name: str) -> cf.Variable | None:
        return cf.Variable(coords[name], coords[name].attrs) if name in coords else None

    return cf.image_of(cells, list(map(str, x.dims)), attributes, sibling)


def _location(store: Any, path: str) -> locations.Location:
    from zarr.storage import LocalStore

    if isinstance(store, LocalStore):
        return locations.Folder(store.root.absolute() / path)
    return locations.Prefix(store, path)


def output_of(store: Any) -> str | locations.Prefix:
    from zarr.abc.store import Store

    if isinstance(store, str | os.PathLike):
        return str(os.fspath(store))
    if not isinstance(store, Store):
        raise TypeError(f"store is a {type(store).__name__}; pass a path, a URL or a Zarr store")
    if store.read_only:
        raise ValueError("store is read-only")
    found = _location(store, "")
    return str(found.path) if isinstance(found, locations.Folder) else found
