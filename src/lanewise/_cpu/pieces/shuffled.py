"""Interleaves or separates pieces that are a few bytes wide, in registers.

Each 128-bit block of a vector works on rows of its own, since shuffles within blocks are cheap.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from lanewise._core.dtypes import I64, DType, integer
from lanewise._core.target import Target
from lanewise._cpu.pieces.sizing import Shuffle, shuffle_group
from lanewise._ir import Builder, Pointer, Value, interleave_blocks, join, minimum, pick
from lanewise._runtime.recipe import KERNEL_SYMBOL


def generate(spec: Shuffle, target: Target) -> Any:
    b = Builder(target, KERNEL_SYMBOL, pointers=3, integers=2)
    (parameters, arrays, _), (first, last) = b.pointers, b.integers
    rows, tile = parameters.load(I64), (parameters + 8).load(I64)
    whole, pitch = (arrays + 8 * spec.whole_slot).load_pointer(), sum(spec.widths)
    pieces = [None if slot is None else (arrays + 8 * slot).load_pointer() for slot in spec.slots]
    unit = integer(8 * math.gcd(8, *spec.widths), signed=False)
    group, block_rows = shuffle_group(spec.widths, target), 16 // math.gcd(16, *spec.widths)
    blocks = [width * block_rows // 16 for width in spec.widths]

    with b.overlapping_loop(first * tile, minimum(last * tile, rows), group, rows - group) as row:
        places = [
            piece and piece + row * width for piece, width in zip(pieces, spec.widths, strict=True)
        ]
        if spec.is_split:
            vectors = iter(
                _rearranged(_load(whole + row * pitch, sum(blocks), unit), spec, block_rows)
            )
            for place, count in zip(places, blocks, strict=True):
                own = list(itertools.islice(vectors, count))
                if place:
                    _store(place, own)
        else:
            loads = (
                _load(place, count, unit)
                for place, count in zip(places, blocks, strict=True)
                if place
            )
            _store(whole + row * pitch, _rearranged([*itertools.chain(*loads)], spec, block_rows))
    b.finish(0)
    return b.module


def _load(place: Pointer, count: int, unit: DType) -> list[Value]:
    """Vector `i` gets blocks `i`, `count + i` and so on."""
    target = place.builder.target
    if count == 1:
        return [place.load(unit, target.lanes(unit.bits))]
    starts = range(0, count * target.lanes(8), 16)
    loaded = [(place + start).load(unit, 16 // unit.itemsize) for start in starts]
    return [join(loaded[number::count]).fenced() for number in range(count)]


def _store(place: Pointer, vectors: Sequence[Value]) -> None:
    """The inverse of `_load`."""
    lanes, size, count = vectors[0].lanes, 16 // vectors[0].dtype.itemsize, len(vectors)
    fenced = [vector.fenced() for vector in vectors]
    order = [
        e // size % count * lanes + e // size // count * size + e % size
        for e in range(count * lanes)
    ]
    for start in range(0, len(order), lanes):
        (place + start * vectors[0].dtype.itemsize).store(
            pick(fenced, order[start : start + lanes])
        )


def _rearranged(vectors: list[Value], spec: Shuffle, rows: int) -> list[Value]:
    """From the whole array's order to the pieces', or back, within each block."""
    unit, lanes, count = vectors[0].dtype.itemsize, vectors[0].lanes, len(spec.widths)
    if set(spec.widths) == {unit} and count.bit_count() == 1:
        # A transpose: each round of zips moves one bit of an element's number from top to bottom.
        for _ in range((rows if spec.is_split else count).bit_length() - 1):
            vectors = interleave_blocks(vectors, 16 // unit)
        return vectors
    edges = list(itertools.accumulate((width // unit for width in spec.widths), initial=0))
    places = [
        row * edges[-1] + column
        for pair in itertools.pairwise(edges)
        for row in range(rows)
        for column in range(*pair)
    ]
    sources = places if spec.is_split else sorted(range(len(places)), key=places.__getitem__)
    size = 16 // unit
    return [
        pick(
            vectors,
            [
                s // size * lanes + block + s % size
                for block in range(0, lanes, size)
                for s in sources[at : at + size]
            ],
        )
        for at in range(0, len(sources), size)
    ]
