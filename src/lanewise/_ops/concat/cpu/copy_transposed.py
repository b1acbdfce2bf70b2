"""Generates `copy_strided` between two memory orders: it transposes in registers.

A task's rows pass through scratch first. So each cache line of either array is used up at one
visit, even where a stride of a power of two puts them all in one set of the cache.
"""

from __future__ import annotations

from lanewise._codegen.cpu.tasks import Kernel, tiles
from lanewise._core.dtypes import U8, integer
from lanewise._ir import Pointer, Value, copy_bytes, join, minimum, pick, transpose_blocks
from lanewise._ops.concat.cpu.copy_pixels import arrays_at
from lanewise._ops.concat.cpu.view_sizing import (
    BLOCK,
    STRIP_BYTES,
    STRIP_PITCH,
    TransposeParameters,
    TransposeSpec,
)
from lanewise._runtime.abi import CACHE_LINE


@Kernel.generator
def generate(k: Kernel, spec: TransposeSpec) -> None:
    p: TransposeParameters = k.read(k.slots)
    down, across, size = p.down, p.across, len(spec.element)
    side, lanes = BLOCK // size, min(k.target.lanes(8 * size), spec.rows)
    strips = tiles(across.length, p.columns), tiles(down.length, spec.rows)
    with k.tasks([*(axis.length for axis in p.outer), *strips]) as (*indices, strip, band):
        left = minimum(strip * p.columns, across.length - p.columns)
        top = minimum(band * spec.rows, down.length - spec.rows)
        source, result = arrays_at(k, [*p.outer, across, down], [*indices, left, top])
        with k.loop(0, spec.rows) as row:
            (source + (row + spec.rows) * down.source).prefetch(STRIP_BYTES)
            copy_bytes(k.scratch + row * STRIP_PITCH, source + row * down.source, p.columns * size)
        with k.overlapping_loop(0, p.columns, side, p.columns - side) as column:
            corners = (
                k.scratch + column * size + n * STRIP_PITCH for n in range(0, spec.rows, lanes)
            )
            parts = [_columns(corner, spec, lanes) for corner in corners]
            place = result + column * across.result
            for vectors in zip(*parts, strict=True):
                (place + CACHE_LINE).prefetch()
                for number, vector in enumerate(vectors):
                    (place + number * lanes * size).store(vector)
                place = (place + across.result).opaque()


def _columns(corner: Pointer, spec: TransposeSpec, lanes: int) -> list[Value]:
    """A vector for each column of a block. Loads place the blocks, so no shuffle crosses one."""
    size = len(spec.element)
    word, side = integer(8 * size, signed=False), BLOCK // size
    rows = [(corner + row * STRIP_PITCH).load(word, side) for row in range(lanes)]
    order = [lane * size + byte for lane in range(lanes) for byte in spec.element]
    columns = transpose_blocks([join(rows[first::side]).fenced() for first in range(side)])
    return [pick([column.view(U8)], order) for column in columns]
