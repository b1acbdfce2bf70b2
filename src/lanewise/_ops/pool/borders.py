"""Runs a pooling whose padding holds cells, on the kernels of one whose padding holds none.

The interior is pooled in place. The borders are cut into tiles, and each tile's cells are gathered
into scratch memory with their padding, and pooled there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanewise._codegen.cpu.sizing import round_up
from lanewise._codegen.cpu.tiling import Tile, tiled, tiles_touching
from lanewise._core.counting import ceil_div
from lanewise._core.layout import (
    Region,
    dense,
    edges,
    from_edges,
    intersection,
    shape_of,
    whole,
    within,
)
from lanewise._dispatch import staging
from lanewise._dispatch.binding import BoundKernel
from lanewise._dispatch.registry import Request
from lanewise._ops.pool import extend_sizing
from lanewise._ops.pool.cpu import binding
from lanewise._ops.pool.cpu.strategies import STRATEGIES
from lanewise._ops.pool.operation import Pooling
from lanewise._runtime.program import SCRATCH, Program, Slot, sequence

(_ROWS,) = (strategy for strategy in STRATEGIES if strategy.name == "rows")
_TILE_BYTES = {"cpu": 256 << 10, "cuda": 32 << 20}
_WINDOWS_IN_TILE = 16  # A tile may have room for so many, or it would be mostly halo.
# An interior that is shorter than this is gathered too: thin borders would cost more than that.
_LEAST_INTERIOR_BYTES, _LEAST_INTERIOR_WINDOWS = 4 << 10, 8
_LEAST_BORDER = 32  # Results along the innermost axis, so that a border fills vectors.


def bind_extended(request: Request) -> Program:
    pooling: Pooling = request.operation
    insides = [e and slice(-e.origin, e.length - e.origin) for e in pooling.extensions]
    return _bind(request, _interior(pooling, insides))


def bind_unpadded(request: Request) -> Program | None:
    """Splits off the padding, if only that keeps `pool_rows` from taking small windows."""
    pooling: Pooling = request.operation
    (source,), windows = pooling.inputs, pooling.windows
    *outer, inner = (axis for axis in source.order if axis in pooling.axes)
    insides = [
        slice(0, w.length) if a in (outer or [inner]) else None for a, w in enumerate(windows)
    ]
    interior = _interior(pooling, insides)
    if not all(shape_of(interior)):
        return None

    def takes_rows(part: Pooling) -> bool:
        result = request.result.crop(whole(part.shape))
        return binding.bind(_ROWS, Request(part, (result,), request.target)) is not None

    part = pooling.restrict(interior, [source.crop(*pooling.input_regions(interior))])
    return _bind(request, interior) if takes_rows(part) and not takes_rows(pooling) else None


def _bind(request: Request, interior: Region) -> Program:
    """The pieces are the same whatever region is wanted, and so are the bits."""
    pooling: Pooling = request.operation
    (source,), target = pooling.inputs, request.target
    region = request.region or whole(pooling.shape)
    piece_program = functools.cache(functools.partial(_piece_program, request))

    def tile(piece: Region) -> Tile:
        (read,), wanted = pooling.input_regions(piece), intersection(piece, region)
        part = pooling.restrict(piece, [source.crop(read)]).canonical()
        offsets = source.offset_of(read), request.result.offset_of(piece)
        return Tile(piece_program(part, edges(within(wanted, piece))), offsets)

    def tiles(pieces: list[Region]) -> list[Tile]:
        return [tile(piece) for piece in pieces if all(shape_of(intersection(piece, region)))]

    def in_turn(tiles: list[Tile]) -> Program:
        return sequence(each.placed([Slot(0, x), Slot(1, y)]) for each, (x, y) in tiles)

    borders = tiles([piece for box in _around(interior, pooling) for piece in _cut(box, request)])
    gathered = tiled(borders, target) if target.device == "cpu" else in_turn(borders)
    return sequence([in_turn(tiles([interior])), gathered])


def _interior(pooling: Pooling, insides: Sequence[slice | None]) -> Region:
    """The results whose windows lie within these cells, unless they are too few to gain by it."""
    (source,), sides = pooling.inputs, list(whole(pooling.shape))
    pixel_bytes = source.dtype.itemsize
    for axis in reversed(source.order):
        w, inside = pooling.windows[axis], insides[axis]
        if inside:
            first = max(ceil_div(inside.start - w.offset, w.step), 0)
            stop = (inside.stop - w.offset - w.extent) // w.step + 1
            least = _LEAST_BORDER if pixel_bytes < _LEAST_BORDER else 1
            first = first and max(first, least)
            stop = min(stop, w.total - least) if stop < w.total else w.total
            cells = (stop - first) * w.step
            is_long = cells >= _LEAST_INTERIOR_WINDOWS * w.extent
            is_long = is_long and cells * pixel_bytes >= _LEAST_INTERIOR_BYTES
            sides[axis] = slice(first, stop) if is_long else slice(0, 0)
        pixel_bytes *= source.shape[axis]
    return tuple(sides)


def _around(interior: Region, pooling: Pooling) -> Iterator[Region]:
    """Boxes that hold all the other results. Those of the outer axes take the corners."""
    box = list(whole(pooling.shape))
    if not all(shape_of(interior)):
        yield tuple(box)
        return
    for axis in pooling.inputs[0].order:
        inside = interior[axis]
        for side in (slice(0, inside.start), slice(inside.stop, box[axis].stop)):
            if side.stop > side.start:
                yield (*box[:axis], side, *box[axis + 1 :])
        box[axis] = inside


def _cut(box: Region, request: Request) -> Iterator[Region]:
    pooling: Pooling = request.operation
    part = _over_copy(pooling.restrict(box, pooling.inputs))
    window_bytes = math.prod(w.extent for w in part.windows) * part.inputs[0].dtype.itemsize
    budget = max(_TILE_BYTES[request.target.device], _WINDOWS_IN_TILE * window_bytes)
    shape = staging.tile_shape(part, budget, part.order[-1:])
    for piece in tiles_touching(whole(part.shape), shape, part.shape):
        pairs = zip(piece, box, strict=True)
        yield tuple(slice(at.start + side.start, at.start + side.stop) for side, at in pairs)


def _over_copy(part: Pooling) -> Pooling:
    """The same pooling, of a dense copy of the input that holds its padding too."""
    (source,) = part.inputs
    copy = dense([w.length for w in part.windows], source.dtype, source.order)
    return replace(part, inputs=(copy._replace(is_swapped=source.is_swapped),), extensions=())


def _piece_program(request: Request, part: Pooling, kept: tuple[tuple[int, int], ...]) -> Program:
    """Writes the results that are `kept` of one piece."""
    plain, result = _over_copy(part) if part.extensions else part, request.result
    bound = BoundKernel(Request(plain, (result.crop(whole(part.shape)),), request.target))
    is_whole = kept == edges(whole(part.shape))
    program = bound.program if is_whole else bound.region_program(from_edges(kept))
    if not part.extensions:
        return program
    (copy,) = plain.inputs
    gather = extend_sizing.configure(part.inputs[0], copy, part.extensions, request.target)
    size = round_up(copy.nbytes, 256)
    return sequence([gather, program.placed([Slot(SCRATCH), Slot(1)], size)])
