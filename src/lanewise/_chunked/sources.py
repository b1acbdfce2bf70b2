"""Makes a Dask array of any array, without copying it or reading its file."""

from __future__ import annotations

import math
import os
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import DataNode, Task

from lanewise._chunked import edges
from lanewise._chunked.describe import known_shape
from lanewise._chunked.graph import regions
from lanewise._core import arrays
from lanewise._core.arrays import Array
from lanewise._core.layout import Layout, Region, dense, shape_of

CHUNK_BYTES = 16 << 20
_ROW_BYTES = 4 << 10  # A file is read by pages, so shorter rows would read each several times.
_MAPPED_BYTES = 16 << 20


def checked(array: Any, name: str) -> Any:
    """A Dask array, if its chunks are known and are plain arrays."""
    known_shape(array, name)
    kind = type(array._meta)
    if not issubclass(kind, np.ndarray | np.generic):
        raise TypeError(
            f"{name} has chunks of type {kind.__module__}.{kind.__name__}; "
            "convert them to NumPy arrays with map_blocks"
        )
    arrays.view(array._meta, name)  # Refuses masks.
    return array


def readable(x: Any, name: str) -> Any:
    """A Dask array, a stored one or a NumPy one."""
    if isinstance(x, da.Array):
        return checked(x, name)
    if isinstance(x, str | os.PathLike):
        raise TypeError(
            f'{name}={x!r} is a path; open it with zarr.open_array or numpy.load(mmap_mode="r")'
        )
    if hasattr(x, "keys") and not hasattr(x, "shape"):  # NumPy would make an array of its keys.
        raise TypeError(f'{name} is a {type(x).__name__}; pass one of its arrays, as {name}["0"]')
    if _is_stored(x):
        return x
    return arrays.view(x, name)[0]


def as_dask(x: Any, name: str, factors: Mapping[int, int]) -> Any:
    """Chunks are multiples of those in storage, and of each axis's factor if there is room."""
    if isinstance(x, da.Array):
        return x
    itemsize = arrays.element_type(x.dtype, name).itemsize
    chunk = list(x.chunks or [1] * x.ndim) if _is_stored(x) else _least_chunk(x, name)
    budget = CHUNK_BYTES // itemsize
    for axis, factor in factors.items():
        aligned = min(math.lcm(chunk[axis], factor), max(x.shape[axis], 1))
        if math.prod(chunk) // chunk[axis] * aligned <= 4 * budget:
            chunk[axis] = aligned
    chunk = edges.doubled(chunk, x.shape, budget, range(x.ndim))
    if _is_stored(x):
        return da.from_array(x, tuple(chunk), meta=np.empty((0,) * x.ndim, x.dtype))
    return from_numpy(x, list(map(edges.regular, x.shape, chunk)))


def _is_stored(x: Any) -> bool:
    """Whether it is read by slicing, as the arrays of Zarr and HDF5 are."""
    names = ("shape", "ndim", "dtype", "chunks", "__getitem__")
    return all(hasattr(x, name) for name in names) and not dask.is_dask_collection(x)


def from_numpy(x: Array, grid: Sequence[edges.Edges]) -> Any:
    """`dask.array.from_array` would copy it all, a memory map's file included."""
    file = _MappedFile.behind(x)
    if file or x.nbytes <= CHUNK_BYTES:
        name = f"array-{tokenize(repr(file) if file else x, grid)}"
    else:  # Hashing it would take longer than pooling it.
        name = f"array-{uuid.uuid4().hex}"
    layer = {}
    for place, region in regions(list(map(edges.sides, grid))):
        key = (name, *place)
        layer[key] = Task(key, file.read, region) if file else DataNode(key, arrays.crop(x, region))
    meta = np.empty((0,) * x.ndim, file.layout.dtype.to_numpy() if file else x.dtype)
    return da.Array(layer, name, tuple(map(edges.lengths, grid)), meta=meta)


def _least_chunk(x: Array, name: str) -> list[int]:
    chunk, cells = [1] * x.ndim, _ROW_BYTES // x.itemsize
    for axis in reversed(arrays.layout_of(x, name).order):
        chunk[axis] = max(min(x.shape[axis], 1 << (cells.bit_length() - 1)), 1)
        cells //= chunk[axis]
    return chunk


class _MappedFile(NamedTuple):
    """Tasks map it afresh, since the pages of one lasting map would all stay in the process."""

    path: str
    offset: int
    layout: Layout
    modified: int  # Only so that a file that is written again gets another name in the graph.

    @classmethod
    def behind(cls, x: Array) -> _MappedFile | None:
        owner = x
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        # What is written to a map of mode "c" never reaches its file.
        if not (isinstance(owner, np.memmap) and owner.filename and owner.mode != "c"):
            return None
        if not (x.ndim and x.size and os.path.isfile(owner.filename)):
            return None
        offset = owner.offset + x.ctypes.data - owner.ctypes.data
        modified = os.stat(owner.filename).st_mtime_ns
        return cls(os.fspath(owner.filename), offset, arrays.layout_of(x, "x"), modified)

    def read(self, region: Region) -> Array:
        layout = self.layout
        chunk = arrays.allocate(dense(shape_of(region), layout.dtype, layout.order))
        dtype = chunk.dtype.newbyteorder() if layout.is_swapped else chunk.dtype
        outer = max(range(chunk.ndim), key=lambda a: abs(layout.strides[a]) * (chunk.shape[a] > 1))
        step = max(_MAPPED_BYTES // max(abs(layout.strides[outer]), 1), 1)
        for start in range(0, chunk.shape[outer], step):
            slab = (*[slice(None)] * outer, slice(start, start + step))
            file = np.memmap(self.path, mode="r")
            cells = np.ndarray(layout.shape, dtype, file, self.offset, layout.strides)
            chunk[slab] = cells[region][slab]
        return chunk
