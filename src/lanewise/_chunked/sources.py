"""Makes a Dask array of any array, without copying it or reading its file."""

from __future__ import annotations

import contextlib
import math
import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import DataNode, Task

from lanewise._arrays import host
from lanewise._arrays.host import Array
from lanewise._chunked import edges
from lanewise._chunked.graph import regions
from lanewise._chunked.route import known_shape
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
    host.view(array._meta, name)  # Refuses masks.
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
    return host.view(x, name)[0]


def as_dask(x: Any, name: str, factors: Mapping[int, int]) -> Any:
    """Chunks are multiples of those in storage, and of each axis's factor if there is room."""
    if isinstance(x, da.Array):
        return x
    itemsize = host.element_type(x.dtype, name).itemsize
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
        layer[key] = Task(key, file.read, region) if file else DataNode(key, host.crop(x, region))
    meta = np.empty((0,) * x.ndim, file.layout.dtype.to_numpy() if file else x.dtype)
    return da.Array(layer, name, tuple(map(edges.lengths, grid)), meta=meta)


def _least_chunk(x: Array, name: str) -> list[int]:
    chunk, cells = [1] * x.ndim, _ROW_BYTES // x.itemsize
    for axis in reversed(host.layout_of(x, name).order):
        chunk[axis] = max(min(x.shape[axis], 1 << (cells.bit_length() - 1)), 1)
        cells //= chunk[axis]
    return chunk


@dataclass(frozen=True)
class _MappedFile:
    """Tasks map it afresh, since the pages of one lasting map would all stay in the process."""

    path: str
    offset: int
    layout: Layout
    inode: int
    modified: int  # A file that is written again gets another name in the graph.
    # The caller's map, which outlives a file that is replaced. It never travels to a worker.
    original: Array | None = field(default=None, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _MappedFile, (self.path, self.offset, self.layout, self.inode, self.modified)

    @classmethod
    def behind(cls, x: Array) -> _MappedFile | None:
        owner = x
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        # What is written to a map of mode "c" never reaches its file.
        if not (isinstance(owner, np.memmap) and owner.filename and owner.mode != "c"):
            return None
        if not (x.ndim and x.size and os.path.isfile(path := os.fspath(owner.filename))):
            return None
        status = os.stat(path)
        # Windows lets nobody replace a file that is mapped.
        if os.name != "nt" and _inode_mapped_at(x.ctypes.data) != status.st_ino:
            return None
        offset = owner.offset + x.ctypes.data - owner.ctypes.data
        return cls(path, offset, host.layout_of(x, "x"), status.st_ino, status.st_mtime_ns, x)

    def read(self, region: Region) -> Array:
        layout = self.layout
        chunk = host.allocate(dense(shape_of(region), layout.dtype, layout.order))
        outer = max(range(chunk.ndim), key=lambda a: abs(layout.strides[a]) * (chunk.shape[a] > 1))
        step = max(_MAPPED_BYTES // max(abs(layout.strides[outer]), 1), 1)
        for start in range(0, chunk.shape[outer], step):
            slab = (*[slice(None)] * outer, slice(start, start + step))
            chunk[slab] = self._cells()[region][slab]
        return chunk

    def _cells(self) -> Array:
        layout, dtype = self.layout, self.layout.dtype.to_numpy()
        try:
            with open(self.path, "rb") as file:
                status = os.fstat(file.fileno())
                # Another machine may number the same file differently.
                is_twin = self.original is None and status.st_mtime_ns == self.modified
                if status.st_ino != self.inode and not is_twin:
                    raise FileNotFoundError(
                        f"{self.path} is not the file that x maps: it has been replaced, or this "
                        "worker has another; map it again, from a folder that the workers share"
                    )
                memory = np.memmap(file, mode="r")
        except FileNotFoundError:
            if self.original is None:
                raise
            return self.original
        dtype = dtype.newbyteorder() if layout.is_swapped else dtype
        return np.ndarray(layout.shape, dtype, memory, self.offset, layout.strides)


def _inode_mapped_at(address: int) -> int | None:
    """None where the system does not tell, as on macOS."""
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as mappings:
        for span, _, _, _, inode, *_ in map(bytes.split, mappings):
            start, end = (int(edge, 16) for edge in span.split(b"-"))
            if start <= address < end:
                return int(inode)
    return None
