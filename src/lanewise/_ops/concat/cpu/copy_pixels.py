"""Generates `copy_strided` for one large view: it rearranges the bytes of lines of pixels.

Each 128-bit block of the result is shuffled out of as few loads as hold its bytes. That one method
reverses, steps, drops or reorders channels, interleaves planes and swaps bytes.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._codegen.cpu.sizing import lanes_within
from lanewise._codegen.cpu.tasks import Kernel, prefetch_stores, tiles
from lanewise._core.dtypes import U8, integer
from lanewise._ir import Pointer, Value, join, minimum, pick
from lanewise._ops.concat.cpu.view_sizing import BLOCK, Axis, Byte, PixelParameters, PixelSpec


@Kernel.generator
def generate(k: Kernel, spec: PixelSpec) -> None:
    p: PixelParameters = k.read(k.slots)
    line, size, group = p.line, len(spec.pixel), spec.group
    grid = [*(axis.length for axis in p.outer), tiles(line.length, p.piece), p.nearest.length]
    with k.tasks(grid) as (*indices, piece, near):
        source, result = arrays_at(k, [*p.outer, p.nearest], [*indices, near])
        planes = [source + n * p.plane_step for n in range(max(spec.pixel).plane + 1)]
        first = piece * p.piece
        stop = minimum(first + p.piece, line.length)
        if not spec.blocks:
            with k.loop(first, stop) as at:
                sources = [plane + at * line.source for plane in planes]
                _move_pixel(result + at * line.result, sources, spec.pixel)
            return
        width = BLOCK * spec.blocks
        wanted = [Byte(plane, at + n * spec.step) for n in range(group) for plane, at in spec.pixel]
        with k.overlapping_loop(first, stop, group, line.length - group) as at:
            sources, place = [plane + at * spec.step for plane in planes], result + at * size
            prefetch_stores(place, len(wanted))
            starts = range(0, len(wanted), width)
            vectors = [_gathered(sources, wanted[n : n + width], wanted) for n in starts]
            for start, vector in zip(starts, vectors, strict=True):
                (place + start).store(vector)


def arrays_at(k: Kernel, axes: Sequence[Axis], indices: Sequence[Value]) -> tuple[Pointer, Pointer]:
    source, result = k.array(0), k.array(1)
    for axis, index in zip(axes, indices, strict=True):
        source, result = source + index * axis.source, result + index * axis.result
    return source, result


def _gathered(planes: Sequence[Pointer], wanted: Sequence[Byte], group: Sequence[Byte]) -> Value:
    """A vector of the wanted bytes. No load goes past the first or the last byte of the group."""
    low, high = min(group).offset, max(group).offset + 1
    size = lanes_within(BLOCK, high - low)

    def load(start: Byte) -> Value:
        word = (planes[start.plane] + start.offset).load(U8, size)
        if size == 1:
            return word.splat(BLOCK)
        return pick([word], [*range(size), *[None] * (BLOCK - size)])

    blocks: list[list[Value]] = []
    lanes: list[int] = []
    for number, at in enumerate(range(0, len(wanted), BLOCK)):
        starts: list[Byte] = []
        lane_of = {}
        for byte in sorted(set(wanted[at : at + BLOCK])):
            if not starts or byte >= (starts[-1].plane, starts[-1].offset + size):
                starts.append(byte._replace(offset=min(byte.offset, high - size)))
            within = number * BLOCK + byte.offset - starts[-1].offset
            lane_of[byte] = (len(starts) - 1) * len(wanted) + within
        blocks.append(list(map(load, starts)))
        lanes += [lane_of[byte] for byte in wanted[at : at + BLOCK]]
    layers = range(max(map(len, blocks)))
    return pick([join([own[n % len(own)] for own in blocks]).fenced() for n in layers], lanes)


def _move_pixel(result: Pointer, planes: Sequence[Pointer], pixel: Sequence[Byte]) -> None:
    """Moves the longest words whose bytes lie together in the source, in either order."""
    done = 0
    while done < len(pixel):
        for size in (32, 16, 8, 4, 2, 1):
            run = list(pixel[done : done + size])
            plane, first = min(run)
            in_order = [Byte(plane, first + n) for n in range(size)]
            if run == in_order or (run == in_order[::-1] and size <= 8):
                break
        dtype, lanes = (U8, size) if size > 8 else (integer(8 * size, signed=False), 1)
        word = (planes[plane] + first).load(dtype, lanes)
        (result + done).store(word if run == in_order else word.intrinsic("llvm.bswap"))
        done += size
