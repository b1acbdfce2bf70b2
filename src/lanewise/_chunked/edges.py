"""Chooses where a result is cut into chunks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import dask
from dask.utils import parse_bytes

from lanewise._core.counting import ceil_div
from lanewise._core.geometry import Windows
from lanewise._core.layout import shape_of
from lanewise._core.operation import Operation
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.pool_grad.operation import AvgPoolGrad

Edges: TypeAlias = list[int]  # Along one axis: where each chunk starts, and where the last stops.


def of_lengths(lengths: Iterable[int]) -> Edges:
    return list(itertools.accumulate(lengths, initial=0))


def regular(length: int, chunk: int) -> Edges:
    return [*range(0, length or 1, chunk or 1), length]


def sides(edges: Edges) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def lengths(edges: Edges) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in itertools.pairwise(edges))


def chunk_bytes(array: Any) -> int:
    return int(math.prod(array.chunksize) * array.dtype.itemsize)


def finest(arrays: Sequence[Any], axis: int) -> Edges:
    """Those of the array with most chunks. The union of all would leave slivers."""
    return of_lengths(max((array.chunks[axis] for array in arrays), key=len))


def between(start: int, stop: int, edges: Iterable[int], least: int = 1) -> Edges:
    """Keeps those edges that leave every chunk at least so long."""
    kept = [start]
    for edge in edges:
        if kept[-1] + least <= edge <= stop - least:
            kept.append(edge)
    return [*kept, stop]


def finest_grid(shape: Sequence[int], arrays: Sequence[Any]) -> list[Edges]:
    """Cuts each axis of a result as `finest` does, with no empty chunk."""
    return [between(0, length, finest(arrays, axis)) for axis, length in enumerate(shape)]


def following(operation: Operation, arrays: Sequence[Any]) -> list[Edges]:
    """An output chunk for each input chunk, unless that would be mostly halo."""
    result = []
    for axis, length in enumerate(operation.shape):
        edges = [] if axis in operation.whole_axes else finest(arrays, axis)
        least = max(operation.least_tile(axis) // 4, 1)
        if isinstance(operation, Pooling | AvgPoolGrad) and edges:
            windows, pools = operation.windows[axis], isinstance(operation, Pooling)
            if chunk := _regular_chunk(edges, windows, pools):
                result.append(regular(length, chunk * ceil_div(least, chunk)))
                continue
            if length != edges[-1] or windows.step != windows.scale:
                edges = [(_windows_before if pools else _cells_before)(windows, e) for e in edges]
        result.append(between(0, length, edges, least))
    return result


def bounded(operation: Operation, arrays: Sequence[Any], grid: Sequence[Edges]) -> list[Edges]:
    """Cuts chunks again where they would outgrow both the inputs' and Dask's `array.chunk-size`."""
    usual = parse_bytes(dask.config.get("array.chunk-size"))
    # Padding, halos and a wider type make chunks somewhat larger, and are no reason to cut.
    limit = max(usual, 2 * max(map(chunk_bytes, arrays)))
    read_limit, cell_limit = 2 * limit, limit // operation.inputs[0].dtype.itemsize
    tile = [max(lengths(edges)) for edges in grid]

    def is_too_large() -> bool:
        middle = tuple(
            slice((n - k) // 2, (n + k) // 2) for n, k in zip(operation.shape, tile, strict=True)
        )
        reads = zip(operation.input_regions(middle), operation.inputs, strict=True)
        read = max(math.prod(shape_of(region)) * x.dtype.itemsize for region, x in reads)
        return read > read_limit or math.prod(tile) > cell_limit

    while is_too_large():
        axes = [axis for axis, length in enumerate(tile) if length > operation.least_tile(axis)]
        if not axes:
            break
        longest = max(axes, key=tile.__getitem__)
        tile[longest] = -(-tile[longest] // 2)
    return list(map(_no_longer_than, tile, grid))


def doubled(
    chunk: Sequence[int], shape: Sequence[int], most_cells: int, axes: Iterable[int]
) -> list[int]:
    """Doubles a chunk's shortest side among `axes`, for as long as it has room."""
    chunk = [max(min(side, length), 1) for side, length in zip(chunk, shape, strict=True)]
    axes = list(axes)
    while growing := [axis for axis in axes if chunk[axis] < shape[axis]]:
        axis = min(growing, key=chunk.__getitem__)
        side = min(2 * chunk[axis], shape[axis])
        if math.prod(chunk) // chunk[axis] * side > most_cells:
            break
        chunk[axis] = side
    return chunk


def _no_longer_than(most: int, edges: Edges) -> Edges:
    result = edges[:1]
    for start, stop in itertools.pairwise(edges):
        count = -(-(stop - start) // most) if stop > start else 1
        result += (start + (stop - start) * piece // count for piece in range(1, count + 1))
    return result


def _regular_chunk(edges: Edges, windows: Windows, pools: bool) -> int:
    """The result's chunk, if equal chunks can give equal ones, which Zarr needs. Otherwise 0."""
    chunk = edges[1]
    if windows.scale != 1 or len(edges) < 3 or edges != regular(edges[-1], chunk):
        return 0
    if not pools:
        return chunk * windows.step
    return 0 if chunk % windows.step else chunk // windows.step


def _windows_before(windows: Windows, cell: int) -> int:
    """A window goes with the chunk that holds its middle."""
    return (2 * (cell * windows.scale - windows.offset) - windows.extent) // (2 * windows.step) + 1


def _cells_before(windows: Windows, window: int) -> int:
    """Halfway between the middles of this window and the one before."""
    doubled = 2 * (window * windows.step + windows.offset) + windows.extent - windows.step
    return -(-doubled // (2 * windows.scale))
