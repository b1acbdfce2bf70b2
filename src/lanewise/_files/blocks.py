"""Arithmetic on blocks of an array. A side as long as its axis is a multiple of any other."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from lanewise._core.counting import ceil_div
from lanewise._core.layout import Region
from lanewise._files.cells import Shape


def common(shape: Shape, *blocks: Sequence[int]) -> Shape:
    """The smallest block that is made of whole ones of each of these."""
    sides = zip(shape, *blocks, strict=True)
    return tuple(max(min(length, math.lcm(*each)), 1) for length, *each in sides)


def grown(block: Shape, shape: Shape, cells: int, axes: Iterable[int] | None = None) -> Shape:
    """Doubles the shortest side each time, since viewers and overlapping windows want cubes."""
    lengths, axes = list(block), sorted(range(len(shape)) if axes is None else axes, reverse=True)
    while 2 * math.prod(lengths) <= cells:
        partial = [axis for axis in axes if lengths[axis] < shape[axis]]
        if not partial:
            break
        shortest = min(partial, key=lengths.__getitem__)
        lengths[shortest] = min(2 * lengths[shortest], shape[shortest])
    return tuple(lengths)


def run(shape: Shape, cells: int) -> Shape:
    """A block that is unbroken in C order. Its sides are whole axes or powers of two."""
    sides: list[int] = []
    for length in reversed(shape):
        room = max(cells // math.prod(sides), 1)
        sides.insert(0, max(min(length, 1 << room.bit_length() - 1), 1))
        cells = cells if sides[0] >= length else 0
    return tuple(sides)


def counts(shape: Sequence[int], block: Sequence[int]) -> Shape:
    return tuple(ceil_div(length, max(step, 1)) for length, step in zip(shape, block, strict=True))


def times(block: Sequence[int], factors: Sequence[int]) -> Shape:
    return tuple(side * factor for side, factor in zip(block, factors, strict=True))


def number(shape: Sequence[int], block: Sequence[int]) -> int:
    return math.prod(counts(shape, block))


def cut(region: Region, block: Sequence[int]) -> Iterator[Region]:
    """The region in blocks, from its own corner."""
    sides = (
        [slice(start, min(start + step, side.stop)) for start in range(side.start, side.stop, step)]
        for side, step in zip(region, block, strict=True)
    )
    return itertools.product(*sides)


def touched(region: Region, block: Sequence[int]) -> Iterator[tuple[Shape, Region, Region]]:
    """Each block that it meets: its place in the grid, and the overlap in it and in `region`."""

    def along(side: slice, step: int) -> Iterator[tuple[int, slice, slice]]:
        for index in range(side.start // step, ceil_div(side.stop, step)):
            edge = index * step
            start, stop = max(side.start, edge), min(side.stop, edge + step)
            yield (
                index,
                slice(start - edge, stop - edge),
                slice(start - side.start, stop - side.start),
            )

    for sides in itertools.product(*map(along, region, block)):
        position, in_block, in_region = zip(*sides, strict=True)
        yield position, in_block, in_region
