"""prelu's programs, made of the elementwise kernel and of pooling's sums, on any device.

The gradient is taken a tile at a time. Each tile's shares of the slope's gradient are added up
while they are in the cache, in float64, and the tiles' sums at the end.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from lanewise._codegen.cpu.tiling import MOST_TILES, ScratchPlan, Tile, tiled, tiles_touching
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import F64, NUMBERS
from lanewise._core.layout import Layout, Region, dense, shape_of, whole
from lanewise._core.target import Target
from lanewise._dispatch.binding import program_for
from lanewise._dispatch.operators import prepare
from lanewise._dispatch.registry import Request, built_in
from lanewise._ops.elementwise.expression import Terms, working_type
from lanewise._ops.elementwise.programs import elementwise
from lanewise._ops.prelu.operation import Prelu
from lanewise._runtime.program import Program, Slot, in_order, sequence

_TILE_ELEMENTS = {"cpu": 32 << 10, "cuda": 8 << 20}
_FEWEST_SUMMED = 64  # In a tile, for each slope. Fewer would make the tiles' sums a large array.


def _bind(request: Request) -> Program:
    operation: Prelu = request.operation
    shape, target = operation.shape, request.target
    layouts = [x.broadcast(shape) for x in (*operation.inputs, *request.outputs) if x]
    if operation.is_gradient and operation.shared_axes:
        return _gradient(request, layouts[:-1])
    region = request.region or whole(shape)
    slots = [Slot(number, x.offset_of(region)) for number, x in enumerate(layouts)]
    expression = operation.elementwise(operation.results[-1])
    return elementwise(expression, [x.crop(region) for x in layouts], slots, target)


def _gradient(request: Request, layouts: Sequence[Layout]) -> Program:
    """`layouts` are those of dy, x, slope and dx, all in the shape of x."""
    operation: Prelu = request.operation
    shape = operation.shape
    axes = operation.shared_axes
    order = operation.order
    target = request.target
    assert request.outputs[1]
    dslope, to, terms = request.outputs[1].with_rank(len(shape)), Slot(len(layouts)), Terms()
    if 0 in shape:
        zero = terms.expression([terms.add("parameter", dslope.dtype)])
        return elementwise(zero, [dslope], [to], target)
    tile, scratch = _tile_shape(operation, _TILE_ELEMENTS[target.device]), ScratchPlan()
    counts = [ceil_div(n, tile[axis]) if axis in axes else n for axis, n in enumerate(shape)]
    partials, totals = (dense(each, F64, order) for each in (counts, dslope.shape))
    at_partials = at_totals = scratch.reserve(partials)

    def place(region: Region) -> Region:
        """Of a tile's sums."""
        return tuple(
            slice(side.start // tile[axis], side.start // tile[axis] + 1) if axis in axes else side
            for axis, side in enumerate(region)
        )

    @functools.cache
    def of_tile(lengths: tuple[int, ...]) -> Program:
        region, own = whole(lengths), ScratchPlan()
        shares = dense(lengths, working_type(operation.results[0]), order)
        *slots, at_sums = in_order(len(layouts) + 1)
        parts, at_shares = [x.crop(region) for x in layouts], own.reserve(shares)
        expression = operation.elementwise(shares.dtype)
        sums = _sum(shares, axes, partials.crop(place(region)), target)
        return sequence(
            [
                elementwise(expression, [*parts, shares], [*slots, at_shares], target),
                sums.placed([at_shares, at_sums], own.size),
            ]
        )

    tiles = [
        Tile(
            of_tile(shape_of(region)),
            [*(x.offset_of(region) for x in layouts), partials.offset_of(place(region))],
        )
        for region in tiles_touching(whole(shape), tile, shape)
    ]
    steps = [tiled(tiles, target).placed([*in_order(len(layouts)), at_partials], scratch.size)]
    if partials != totals:
        at_totals = scratch.reserve(totals)
        steps += [
            _sum(partials, axes, totals, target).placed([at_partials, at_totals], scratch.size)
        ]
    rounding = terms.expression([terms.add("cast", dslope.dtype, [terms.add("input", F64)])])
    return sequence([*steps, elementwise(rounding, [totals, dslope], [at_totals, to], target)])


def _tile_shape(operation: Prelu, most: int) -> list[int]:
    """Halves the outermost axes first."""
    tile, axes = list(operation.shape), operation.shared_axes
    most = max(most, math.prod(tile) // MOST_TILES)
    for axis in operation.order:
        while tile[axis] > 1 and math.prod(tile) > most:
            if axis in axes and math.prod(tile[a] for a in axes) < 2 * _FEWEST_SUMMED:
                break
            tile[axis] = ceil_div(tile[axis], 2)
    return tile


def _sum(x: Layout, axes: Sequence[int], result: Layout, target: Target) -> Program:
    arguments = {"size": [x.shape[axis] for axis in axes], "axes": axes, "dtype": "float64"}
    return program_for(prepare("sum_pool", [x], arguments), (result,), target)


_OPS = ("prelu", "prelu_grad")
KERNELS = [
    *built_in("prelu", _OPS, NUMBERS, _bind, takes_regions=True),
    *built_in("cuda_prelu", _OPS, NUMBERS, _bind),
]
