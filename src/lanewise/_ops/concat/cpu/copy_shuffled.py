"""Generates `copy_shuffled`: interleaves or separates pieces a few bytes wide, in registers.

A block is the part of a vector within which shuffles are cheap. Each block holds its own rows.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from lanewise._codegen.cpu.tasks import Kernel, prefetch_stores
from lanewise._core.dtypes import integer
from lanewise._core.target import Target
from lanewise._ir import Pointer, Value, interleave_blocks, interleaved, join, minimum, pick
from lanewise._ir.shuffle import inverse, unzip
from lanewise._ops.concat.cpu.sizing import ShuffleParameters, ShuffleSpec, shuffle_group


@Kernel.generator
def generate(k: Kernel, spec: ShuffleSpec) -> None:
    p: ShuffleParameters = k.read(k.slots)
    whole, pitch = k.array(spec.whole_slot), sum(spec.widths)
    pieces = [None if slot is None else k.array(slot) for slot in spec.slots]
    size, group = shuffle_group(spec.widths, k.target), _Group(spec, k.target)
    start, stop = (task * p.tile for task in k.integers)
    with k.overlapping_loop(start, minimum(stop, p.rows), size, p.rows - size) as row:
        places = [
            (piece and piece + row * width, width)
            for piece, width in zip(pieces, spec.widths, strict=True)
        ]
        if spec.is_split:
            vectors = iter(group.rearranged(group.load(whole + row * pitch, pitch)))
            for place, width in places:
                own = list(itertools.islice(vectors, group.vectors(width)))
                if place:
                    group.store(place, width, own)
        else:
            loads = (group.load(place, width) for place, width in places if place)
            group.store(whole + row * pitch, pitch, group.rearranged([*itertools.chain(*loads)]))


class _Group:
    """The rows that one pass of the loop moves. Methods identify an array by its row width."""

    def __init__(self, spec: ShuffleSpec, target: Target) -> None:
        self.spec, self.unit = spec, integer(8 * math.gcd(8, *spec.widths), signed=False)
        count, bits = len(spec.widths), self.unit.bits
        self.is_transpose = set(spec.widths) == {self.unit.itemsize} and count.bit_count() == 1
        # Many pieces use 128-bit blocks: a wider one would need a shuffle for every piece.
        is_simple = self.is_transpose or count <= 4
        self.block = target.shuffle_block(bits) if is_simple else 128 // bits
        self.lanes = target.lanes(bits)
        self.rows = self.block * self.unit.itemsize // math.gcd(16, *spec.widths)  # In a block.
        self.deinterleaves = interleaved.has_interleaved_access(target) and self.rows > 1
        self.is_wide = self.block * bits > 128

    def vectors(self, width: int) -> int:
        return self._columns(width) * self.rows // self.block

    def load(self, place: Pointer, width: int) -> list[Value]:
        """Load one array's rows. Vector `i` gets blocks `i`, `count + i` and so on."""
        count, ways, unit = self.vectors(width), self._ways(width), self.unit
        if count == 1 or ways > 1:
            starts = (place + at * self.lanes * unit.itemsize for at in range(0, count, ways))
            return [
                vector
                for at in starts
                for vector in interleaved.load_deinterleaved(at, unit, self.lanes, ways)
            ]
        elements = range(0, count * self.lanes, self.block)
        loaded = [(place + at * unit.itemsize).load(unit, self.block) for at in elements]
        return [join(loaded[number::count]).fenced() for number in range(count)]

    def store(self, place: Pointer, width: int, vectors: Sequence[Value]) -> None:
        """The inverse of `load`."""
        lanes, size, count, ways = self.lanes, self.block, len(vectors), self._ways(width)
        prefetch_stores(place, count * lanes * self.unit.itemsize)
        if ways > 1:
            for at in range(0, count, ways):
                interleaved.store_interleaved(
                    place + at * lanes * self.unit.itemsize, vectors[at : at + ways]
                )
            return
        fenced = [vector.fenced() for vector in vectors]
        order = [
            e // size % count * lanes + e // size // count * size + e % size
            for e in range(count * lanes)
        ]
        for start in range(0, len(order), lanes):
            (place + start * self.unit.itemsize).store(pick(fenced, order[start : start + lanes]))

    def rearranged(self, vectors: list[Value]) -> list[Value]:
        """Shuffle each block from the whole array's order to the pieces' order, or back."""
        widths, lanes, size = self.spec.widths, self.lanes, self.block
        if self.is_transpose and self._ways(sum(widths)) == 1:
            return self._transposed(vectors)
        pitch, lane_of, places, left = sum(widths), inverse(self._order(sum(widths))), [], 0
        for width in widths:
            cells = (divmod(element, self._columns(width)) for element in self._order(width))
            places += [lane_of[row * self._columns(pitch) + left + column] for row, column in cells]
            left += self._columns(width)
        sources = places if self.spec.is_split else inverse(places)
        blocks = range(0, lanes, size)
        groups = (sources[at : at + size] for at in range(0, len(sources), size))
        orders = ([s // size * lanes + at + s % size for at in blocks for s in g] for g in groups)
        return [pick(vectors, order) for order in orders]

    def _transposed(self, vectors: list[Value]) -> list[Value]:
        """Transpose by rounds of zips or unzips, each of which rotates the index bits by one."""
        count, is_split = len(vectors), self.spec.is_split
        unzips = is_split and self.is_wide and count < self.rows
        for _ in range((self.rows if is_split and not unzips else count).bit_length() - 1):
            vectors = unzip(vectors) if unzips else interleave_blocks(vectors, self.block)
        return vectors

    def _columns(self, width: int) -> int:
        return width // self.unit.itemsize

    def _ways(self, width: int) -> int:
        """Vectors in one interleaved access. With four columns in all, no shuffle is left."""
        if not self.deinterleaves:
            return 1
        if self._columns(sum(self.spec.widths)) <= 4:
            return self._columns(width)
        return 3 if math.gcd(*self.spec.widths) % 3 == 0 else 1

    def _order(self, width: int) -> list[int]:
        """The element in each lane of an array's blocks, laid end to end."""
        order = interleaved.deinterleaved_order(self.block, self._ways(width))
        starts = range(0, self.vectors(width) * self.block, len(order))
        return [start + element for start in starts for element in order]
