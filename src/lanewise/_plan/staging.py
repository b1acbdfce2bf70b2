"""Runs an operation on arrays that no kernel can reach in place, through dense tiles."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from lanewise._core.arrays import Array, allocate
from lanewise._core.layout import Layout, Region, dense, shape_of
from lanewise._core.operation import Operation
from lanewise._plan import registry
from lanewise._plan.registry import Binding, Kernel, Request, Runner

TILE_BYTES = 1 << 20


def select(request: Request) -> tuple[Kernel, Binding]:
    """The kernel for the request, fed by copies if it must be."""
    if direct := registry.select(request):
        return direct
    operation, tile = request.operation, _tile(request.operation)

    @functools.lru_cache(maxsize=64)
    def select_tile(part: Operation) -> tuple[Kernel, Binding]:
        selected = registry.select(Request(part, part.outputs, request.target))
        assert selected, f"no kernel takes dense arrays: {part}"
        return selected

    @functools.lru_cache(maxsize=64)
    def load_tile(part: Operation) -> Runner:
        return select_tile(part)[1].load()

    def run(*arrays: Array) -> None:
        inputs, outputs = arrays[: len(operation.inputs)], arrays[len(operation.inputs) :]
        for region in grid(operation.shape, tile):
            part = _dense_part(operation, region)
            sources = zip(inputs, operation.input_regions(region), part.inputs, strict=True)
            copies = [_copy(array[(*where, ...)], layout) for array, where, layout in sources]
            results = [allocate(layout) for layout in part.outputs]
            load_tile(part)(*copies, *results)
            for output, result in zip(outputs, results, strict=True):
                output[(*region, ...)] = result

    kernel, first = select_tile(_dense_part(operation, next(grid(operation.shape, tile))))
    return kernel, Binding(first.recipes, lambda: run)


def grid(shape: Sequence[int], tile: Sequence[int]) -> Iterator[Region]:
    starts = (range(0, length, size) for length, size in zip(shape, tile, strict=True))
    for corner in itertools.product(*starts):
        yield tuple(
            slice(a, min(a + size, n)) for a, size, n in zip(corner, tile, shape, strict=True)
        )


def _dense_part(operation: Operation, region: Region) -> Operation:
    pairs = zip(operation.inputs, operation.input_regions(region), strict=True)
    order = operation.inputs[0].order
    return operation.restrict(
        region, [dense(shape_of(r), layout.dtype, order) for layout, r in pairs]
    )


def _tile(operation: Operation) -> list[int]:
    """Halves the outermost axes first, until the copies are small or cannot shrink."""
    tile = list(operation.shape)

    def size() -> int:
        part = _dense_part(operation, tuple(slice(0, length) for length in tile))
        return sum(layout.size * layout.dtype.itemsize for layout in (*part.inputs, *part.outputs))

    for axis in operation.outputs[0].order:
        while tile[axis] > operation.least_tile(axis) and size() > TILE_BYTES:
            tile[axis] = max(-(-tile[axis] // 2), operation.least_tile(axis))
    return tile


def _copy(array: Array, layout: Layout) -> Array:
    copy = allocate(layout)
    np.copyto(copy, array)
    return copy
