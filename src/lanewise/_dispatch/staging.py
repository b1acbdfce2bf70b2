"""Runs an operation on arrays that no kernel can reach in place, by copying dense tiles."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

from lanewise._codegen.cpu.tiling import MOST_TILES, ScratchPlan, Tile, tiled, tiles_touching
from lanewise._core.counting import ceil_div
from lanewise._core.layout import Layout, edges, from_edges, intersection, whole, within
from lanewise._core.operation import Operation
from lanewise._core.target import Target
from lanewise._dispatch import registry
from lanewise._dispatch.operators import prepare
from lanewise._dispatch.registry import Bind, Kernel, Registered, Request
from lanewise._runtime.abi import CACHE_LINE
from lanewise._runtime.program import Program, Slot, in_order, sequence
from lanewise._runtime.recipe import Recipe

TILE_BYTES = 384 << 10  # Of all a tile's arrays, so that they stay in a core's L2 cache.
_LEAST_RUN = 128  # Elements that a tile keeps along a dense axis, if it has room.


def kernel_for(request: Request) -> Kernel:
    """The kernel that runs the first tile."""
    assert request.target.device == "cpu", "the GPU's kernels take any strides"
    part = request.operation.dense_part(whole(_tile_of(request))).canonical()
    return _select(part, part.outputs, request.target)[0]


def program(request: Request, bind: Bind | None = None) -> Program:
    """The tiles are the same whatever region is wanted, and so are the bits.

    A kernel that needs scratch for each cell passes its own `bind`, to be run a tile at a time.
    """
    operation = request.operation
    region = request.region or whole(operation.shape)
    layouts = (*operation.inputs, *request.outputs)
    through_copies = functools.cache(functools.partial(_through_copies, request, bind or _bind))
    tiles = []
    for tile in tiles_touching(region, _tile_of(request), operation.shape):
        held = operation.output_regions(tile)
        wanted = operation.output_regions(intersection(tile, region))
        kept = tuple(edges(within(*pair)) for pair in zip(wanted, held, strict=True))
        places = zip(layouts, (*operation.input_regions(tile), *wanted), strict=True)
        offsets = [layout.offset_of(place) if layout else 0 for layout, place in places]
        tiles.append(Tile(through_copies(operation.dense_part(tile).canonical(), kept), offsets))
    return tiled(tiles, request.target)


def copy(source: Layout, at: Slot, result: Layout, to: Slot, target: Target) -> Program:
    """Copies between any two layouts of one shape, as a `concat` of one piece."""
    source, result = (
        x._replace(shape=(1, *x.shape), strides=(0, *x.strides)) for x in (source, result)
    )
    if not source.size:
        return Program()
    return _select(prepare("concat", [source], {}), (result,), target)[1].placed([at, to])


def _through_copies(
    request: Request, bind: Bind, part: Operation, kept: Sequence[Sequence[tuple[int, int]]]
) -> Program:
    """Runs a tile with copies of the arrays that need them, and writes what is `kept`."""
    scratch, target, count = ScratchPlan(), request.target, len(part.inputs)
    packed, given = (*part.inputs, *part.outputs), (*request.operation.inputs, *request.outputs)
    crops = [x and x._replace(shape=small.shape) for x, small in zip(given, packed, strict=True)]
    is_whole = [True] * count + [
        e == edges(whole(y.shape)) for e, y in zip(kept, part.outputs, strict=True)
    ]
    layouts = [
        crop if crop and is_all and _is_plain(crop, small) else small
        for crop, small, is_all in zip(crops, packed, is_whole, strict=True)
    ]
    core = bind(Request(part, part.outputs, target))
    assert isinstance(core, Program), f"no kernel takes dense arrays: {part}"
    # The same kernels give the same bits, whichever arrays are copied.
    direct = replace(part, inputs=tuple(layouts[:count]))  # type: ignore[type-var]
    in_place = bind(Request(direct, tuple(layouts[count:]), target))
    if isinstance(in_place, Program) and _recipes(in_place) == _recipes(core):
        core = in_place
    else:
        layouts = list(packed)

    slots, copies_in, copies_out = list(in_order(len(given))), [], []
    for number, (crop, small) in enumerate(zip(crops, packed, strict=True)):
        if layouts[number] is small:
            own, slots[number] = slots[number], scratch.reserve(small)
            if crop and number < count:
                copies_in.append(copy(crop, own, small, slots[number], target))
            elif crop:
                region = from_edges(kept[number - count])
                start = slots[number].plus(small.offset_of(region))
                copies_out.append(copy(small.crop(region), start, crop.crop(region), own, target))
    core = core.placed(slots, scratch.size)
    check = core.check and sequence([*copies_in, core.check])
    return sequence([*copies_in, core, *copies_out])._replace(check=check)


def _is_plain(crop: Layout, packed: Layout) -> bool:
    """Whether it differs from its dense copy only by gaps between its lines."""
    moving = [axis for axis in packed.order if packed.shape[axis] > 1]
    inner = [axis for axis in moving if packed.strides[axis] < CACHE_LINE]
    has_dense_lines = all(crop.strides[axis] == packed.strides[axis] for axis in inner)
    is_ordered = all(crop.strides[a] > crop.strides[b] for a, b in itertools.pairwise(moving))
    return crop.steps is not None and has_dense_lines and is_ordered


def _recipes(program: Program) -> list[Recipe]:
    return [recipe for step in program.steps for recipe in step.launch.recipes]


def _bind(request: Request) -> Program | Registered | None:
    selected = registry.select(request)
    return selected and selected[1]


def _select(part: Operation, outputs: tuple[Layout, ...], target: Target) -> tuple[Kernel, Program]:
    selected = registry.select(Request(part, outputs, target))
    assert selected and isinstance(selected[1], Program), f"no kernel takes dense arrays: {part}"
    return selected[0], selected[1]


def _tile_of(request: Request) -> list[int]:
    """The tile's shape. It stays long on each array's innermost axis, to use whole cache lines."""
    operation = request.operation
    layouts = (*operation.inputs, *request.outputs)
    inner = (
        axis
        for x in layouts
        if x and len(x.shape) == len(operation.shape)
        for axis in [a for a in x.order if x.shape[a] > 1 and x.strides[a]][-1:]
    )
    return tile_shape(operation, TILE_BYTES, set(inner))


def tile_shape(operation: Operation, most_bytes: int, dense_axes: Collection[int]) -> list[int]:
    """Halves the outermost axes first, until dense inputs and outputs take about `most_bytes`."""
    tile = list(operation.shape)

    def size() -> int:
        part = operation.dense_part(whole(tile))
        return sum(layout.nbytes for layout in (*part.inputs, *part.outputs))

    now = size()
    limit = max(most_bytes, 2 * now // MOST_TILES)
    least = [operation.least_tile(axis) for axis in range(len(tile))]
    # At first, keep the sides so long that neighbouring tiles share few cells and cache lines.
    preferred = [max(4 * n - 3, _LEAST_RUN * (axis in dense_axes)) for axis, n in enumerate(least)]
    for floors, bound in ((preferred, limit), (least, 4 * limit)):
        for axis in operation.order:
            while tile[axis] > floors[axis] and now > bound:
                tile[axis] = max(ceil_div(tile[axis], 2), floors[axis])
                now = size()
    return tile
