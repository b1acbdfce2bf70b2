"""Runs an operation on arrays that no kernel can reach in place, through dense tiles."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from lanewise._core.arrays import Array, allocate, crop
from lanewise._core.layout import Layout, Region, dense, intersection, shape_of, whole, within
from lanewise._core.operation import Operation
from lanewise._plan import registry
from lanewise._plan.registry import Binding, Kernel, Request, Runner
from lanewise._plan.slabs import copy_into

TILE_BYTES = 1 << 20


def select(request: Request) -> tuple[Kernel, Binding]:
    """The kernel for the request, fed by copies if it must be."""
    if direct := registry.select(request):
        return direct
    assert request.target.device == "cpu", "the GPU's kernels take any strides"
    tiles = _Tiles(request)
    everything = whole(request.operation.shape)
    kernel, first = tiles.select(
        _dense_part(request.operation, next(tiles.touching(everything))), True
    )
    return kernel, Binding(
        first.recipes,
        lambda: functools.partial(tiles.run, everything, request.alone),
        lambda region: functools.partial(tiles.run, region, True),
        first.load_check and (lambda: tiles.check),
    )


class _Tiles:
    """The tiles are the same whatever region is wanted, and so are the bits."""

    def __init__(self, request: Request) -> None:
        self.operation, self.target, self.tile = (
            request.operation,
            request.target,
            _tile(request.operation),
        )
        self.load = functools.lru_cache(maxsize=64)(lambda *key: self.select(*key)[1].load())

    def select(self, part: Operation, alone: bool) -> tuple[Kernel, Binding]:
        selected = registry.select(Request(part, part.outputs, self.target, alone=alone))
        assert selected, f"no kernel takes dense arrays: {part}"
        return selected

    def touching(self, region: Region) -> Iterator[Region]:
        sides = (
            [
                slice(start, min(start + size, length))
                for start in range(side.start // size * size, side.stop, size)
            ]
            for side, size, length in zip(region, self.tile, self.operation.shape, strict=True)
        )
        return itertools.product(*sides)

    def run(self, region: Region, alone: bool, *arrays: Array | None) -> None:
        operation = self.operation
        for tile, part, copies in self._copies(region, arrays):
            results = [allocate(layout) for layout in part.outputs]
            run: Runner = self.load(part, alone)
            run(*copies, *results)
            places = (
                operation.output_regions(tile),
                operation.output_regions(intersection(tile, region)),
            )
            for output, result, held, wanted in zip(
                arrays[len(copies) :], results, *places, strict=True
            ):
                if output is not None:
                    copy_into(crop(output, wanted), crop(result, within(wanted, held)))

    def check(self, *inputs: Array) -> None:
        for _, part, copies in self._copies(whole(self.operation.shape), inputs):
            load_check = self.select(part, True)[1].load_check
            assert load_check
            load_check()(*copies)

    def _copies(
        self, region: Region, arrays: Sequence[Array | None]
    ) -> Iterator[tuple[Region, Operation, list[Array]]]:
        for tile in self.touching(region):
            part = _dense_part(self.operation, tile)
            sources = zip(arrays, self.operation.input_regions(tile), part.inputs, strict=False)
            yield (
                tile,
                part,
                [_copy(crop(np.asarray(array), where), layout) for array, where, layout in sources],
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
        part = _dense_part(operation, whole(tile))
        return sum(layout.size * layout.dtype.itemsize for layout in (*part.inputs, *part.outputs))

    for axis in operation.order:
        while tile[axis] > operation.least_tile(axis) and size() > TILE_BYTES:
            tile[axis] = max(-(-tile[axis] // 2), operation.least_tile(axis))
    return tile


def _copy(array: Array, layout: Layout) -> Array:
    copy = allocate(layout)
    copy_into(copy, array)
    return copy
