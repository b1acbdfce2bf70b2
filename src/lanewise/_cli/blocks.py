"""Cuts an array into blocks that are worked on one at a time, and blocks into chunks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from lanewise._cli.cells import Cells, Shape
from lanewise._core.layout import Region

BLOCK_BYTES = 16 << 20
CHUNK_BYTES = 2 << 20
_ALIGNED_BLOCK_BYTES = 128 << 20  # What a block may grow to, so that no grain is read twice.


def aligned_block(source: Cells, strides: Sequence[int]) -> Shape | None:
    """A block of whole grains and whole strides, unless the smallest is too large."""
    least = tuple(map(min, map(math.lcm, source.grain, strides), source.shape))
    largest = max(_ALIGNED_BLOCK_BYTES // source.dtype.itemsize, math.prod(source.grain))
    return _grown(source, least) if math.prod(least) <= largest else None


def block(source: Cells, strides: Sequence[int]) -> Shape:
    """A block of whole strides, and of whole grains too where that is affordable."""
    pairs = zip(source.grain, strides, strict=True)
    rounded = (max(grain // stride, 1) * stride for grain, stride in pairs)
    return aligned_block(source, strides) or _grown(source, tuple(map(min, rounded, source.shape)))


def chunk(block: Shape, shape: Shape, itemsize: int) -> Shape:
    """A chunk that tiles the block, so that no two tasks ever write to the same one."""
    lengths = [max(min(pair), 1) for pair in zip(block, shape, strict=True)]
    while math.prod(lengths) * itemsize > CHUNK_BYTES:
        shorter = [_shorter(*sides) for sides in zip(lengths, block, shape, strict=True)]
        divisible = [axis for axis, length in enumerate(lengths) if shorter[axis] < length]
        if not divisible:
            break
        longest = max(divisible, key=lengths.__getitem__)
        lengths[longest] = shorter[longest]
    return tuple(lengths)


def counts(shape: Sequence[int], block: Sequence[int]) -> Shape:
    return tuple(-(-length // max(step, 1)) for length, step in zip(shape, block, strict=True))


def number(shape: Sequence[int], block: Sequence[int]) -> int:
    return math.prod(counts(shape, block))


def regions(shape: Sequence[int], block: Sequence[int]) -> Iterator[Region]:
    for position in itertools.product(*map(range, counts(shape, block))):
        sides = zip(position, block, shape, strict=True)
        yield tuple(slice(i * step, min((i + 1) * step, length)) for i, step, length in sides)


def _grown(source: Cells, least: Shape) -> Shape:
    """Doubles the shortest side each time, since viewers and overlapping windows want cubes."""
    lengths = [max(length, 1) for length in least]
    while 2 * math.prod(lengths) * source.dtype.itemsize <= BLOCK_BYTES:
        partial = [axis for axis, length in enumerate(source.shape) if lengths[axis] < length]
        if not partial:
            break
        shortest = min(reversed(partial), key=lengths.__getitem__)
        lengths[shortest] = min(2 * lengths[shortest], source.shape[shortest])
    return tuple(lengths)


def _shorter(length: int, block: int, whole: int) -> int:
    """The next chunk length that suits the block, or the same if it would be a sliver."""
    if block >= whole:
        return 1 << max((length - 1).bit_length() - 1, 0)
    parts = block // length
    return next((block // n for n in range(parts + 1, 8 * parts + 1) if block % n == 0), length)
