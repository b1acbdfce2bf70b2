"""What a task does: join the parts of chunks that it reads, and run a restricted operation."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise._arrays import host
from lanewise._arrays.host import Array
from lanewise._chunked import edges
from lanewise._core.dtypes import DType
from lanewise._core.layout import Region, dense, shape_of
from lanewise._core.operation import Operation
from lanewise._dispatch.binding import program_for
from lanewise._runtime import launcher
from lanewise._runtime.launcher import Runner


class Part(NamedTuple):
    """Some of one chunk's cells along one axis."""

    chunk: int
    start: int
    stop: int
    chunk_length: int


Cover: TypeAlias = tuple[Part, ...]  # A run of cells along one axis.
Covers: TypeAlias = tuple[Cover, ...]  # A region: one cover for each axis.


def compute(operation: Operation, region: Region, reads: Sequence[Covers], *chunks: Any) -> Any:
    """One region of the result, or of both results. `chunks` are those of each input in turn."""
    remaining = iter(chunks)
    inputs = [
        _join(covers, layout.dtype, remaining)
        for covers, layout in zip(reads, operation.inputs, strict=True)
    ]
    results = run(operation, region, inputs)
    return results[0] if operation.returns == "array" else tuple(results)


def run(operation: Operation, region: Region, inputs: Sequence[Array]) -> list[Array]:
    """`Plan.restrict(region).run(*inputs)`, on this thread: Dask has one for each core already."""
    part = operation.restrict(region, [host.layout_of(x, "a chunk") for x in inputs]).canonical()
    results = [host.allocate(layout) for layout in part.outputs]
    _runner(part, repr(part))(*inputs, *results)
    return results


@functools.lru_cache(maxsize=256)
def _runner(part: Operation, spelling: str) -> Runner:
    """Choosing a kernel holds the GIL for about as long as a chunk takes to pool.

    `spelling` tells apart arguments that compare equal, such as 0.0 and -0.0.
    """
    return launcher.load(program_for(part), single_thread=True)


def join(covers: Covers, dtype: DType, *chunks: Any) -> Array:
    return _join(covers, dtype, iter(chunks))


def cut(parts: Sequence[Part], dtype: DType, chunk: Any) -> Array:
    """A copy, so that the rest of the chunk can be freed."""
    return _view(parts, dtype, chunk).copy(order="K")


def _join(covers: Covers, dtype: DType, chunks: Iterator[Any]) -> Array:
    views = [_view(parts, dtype, next(chunks)) for parts in itertools.product(*covers)]
    if len(views) == 1:
        return views[0]
    lengths = [[part.stop - part.start for part in cover] for cover in covers]
    largest = max(views, key=lambda view: math.prod(view.shape), default=None)
    order = range(len(covers)) if largest is None else host.layout_of(largest, "a chunk").order
    joined = host.allocate(dense([sum(along) for along in lengths], dtype, order))
    sides = (edges.sides(edges.of_lengths(along)) for along in lengths)
    for view, place in zip(views, itertools.product(*sides), strict=True):
        np.copyto(joined[place], view)
    return joined


def _view(parts: Sequence[Part], dtype: DType, chunk: Any) -> Array:
    """Takes the whole chunk, or what `cut` has left of it."""
    array = host.view(chunk, "a chunk")[0]
    region = tuple(slice(part.start, part.stop) for part in parts)
    declared = tuple(part.chunk_length for part in parts)
    if array.dtype.name != dtype.name or array.shape not in (declared, shape_of(region)):
        raise ValueError(
            f"a chunk has shape {array.shape} and dtype {array.dtype}, but its Dask array declares "
            f"{declared} and {dtype}; correct the chunks= or dtype= of the step that made it"
        )
    return host.crop(array, region) if array.shape == declared else array
