"""What a GPU kernel is given to run.

Its parameters are a tree of tuples, whose outline is baked into the kernel. The generator gets the
same tree with a value at each leaf: of the index type for a plain int, and float64 for a float.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lanewise._core.target import Target
from lanewise._runtime.parameters import Parameter, map_tree
from lanewise._runtime.program import Fault, Program, Slot, Step
from lanewise._runtime.recipe import Recipe

THREADS = 256  # In a block.
WIDEST = 16  # Bytes in one access.
REPORT_BYTES = 16  # At the start of scratch: whether there was a bad index, and the largest.
MOST_ARGUMENT_BYTES = 4096
_MOST_BLOCKS = (1 << 31) - 1
_NARROW = (1 << 31) - (1 << 20)  # The limit for 32-bit indices, less room for surplus threads.


class Fixed(int):
    """A parameter that is baked in, and stays an int."""


class Word(int):
    """A parameter that has 64 bits, whatever the index type."""


class Divisor(int):
    """A positive parameter that the kernel divides by, with a multiplication."""


@dataclass(frozen=True)
class Place:
    """A parameter that points into an array."""

    slot: int
    offset: int
    alignment: int  # What the offset and every move from it are multiples of.


@dataclass(frozen=True)
class Leaf:
    kind: str
    position: int  # In the parameters' bytes.
    alignment: int = 0


class Outline(NamedTuple):
    """The spec of every GPU recipe.

    The bytes are the leaves; then the address of each place, and of each listed slot; then a table.
    """

    spec: Hashable
    tree: Any
    is_wide: bool  # Whether offsets and counts need 64 bits.
    addresses: int  # Where they start.
    size: int  # Or 0 if they are too many for arguments, and so are read from scratch.
    alignment: int = WIDEST  # Of the arrays' own addresses.


class GridLaunch(NamedTuple):
    generator: str
    outline: Outline
    blocks: int
    slots: tuple[int, ...]
    leaves: bytes
    table: bytes

    @property
    def size(self) -> int:
        return len(self.leaves) + 8 * len(self.slots) + len(self.table)

    def recipe(self, target: Target, alignment: int = WIDEST) -> Recipe:
        return Recipe(self.generator, self.outline._replace(alignment=alignment), target)


def grid_program(
    launches: Sequence[GridLaunch],
    scratch_bytes: int = 0,
    cleared_bytes: int = 0,
    fault: Fault | None = None,
) -> Program:
    """Launches that run in order on one stream. With a `fault`, the call waits for their report."""
    steps = (Step(each, tuple(map(Slot, each.slots)), fault=fault) for each in launches)
    return Program(tuple(steps), scratch_bytes, cleared_bytes)


def grid_launch(
    generator: str,
    spec: Hashable,
    parameters: Any,
    *,
    blocks: int,
    reach: int,
    listed: Sequence[int] = (),
    table: bytes = b"",
) -> GridLaunch:
    """Pack a launch. `reach` bounds every offset and count, and so decides their width."""
    if blocks > _MOST_BLOCKS:
        raise ValueError(f"the arrays need {blocks} blocks, too many for a GPU; pass smaller ones")
    given: list[Parameter] = []
    map_tree(given.append, parameters)
    sizes = [reach, blocks * THREADS, *(abs(n) for n in given if type(n) in (int, Fixed, Divisor))]
    bits, leaves, slots = 64 if max(sizes) >= _NARROW else 32, bytearray(), list[int]()

    def put(kind: str, width: int, *numbers: int) -> Leaf:
        leaves.extend(bytes(-len(leaves) % (width // 8)))
        leaf = Leaf(kind, len(leaves))
        for number in numbers:
            leaves.extend((number % (1 << width)).to_bytes(width // 8, "little"))
        return leaf

    def outline(leaf: Any) -> Leaf | int:
        if isinstance(leaf, Place):
            slots.append(leaf.slot)
            return replace(put("place", 64, leaf.offset), alignment=leaf.alignment)
        if isinstance(leaf, float):
            return put("float", 64, *struct.unpack("q", struct.pack("d", leaf)))
        if isinstance(leaf, Divisor):
            return put("divisor", bits, leaf, *magic(leaf, bits))
        if isinstance(leaf, Fixed):
            return int(leaf)
        return put("word", 64, leaf) if isinstance(leaf, Word) else put("index", bits, leaf)

    tree = map_tree(outline, parameters)
    leaves.extend(bytes(-len(leaves) % 8))
    size = len(leaves) + 8 * (len(slots) + len(listed)) + len(table)
    if listed:  # Round the size up, so that one kernel serves many lengths of list.
        size = next((most for most in (512, MOST_ARGUMENT_BYTES) if size <= most), size)
    whole = Outline(spec, tree, bits == 64, len(leaves), size * (size <= MOST_ARGUMENT_BYTES))
    return GridLaunch(generator, whole, blocks, (*slots, *listed), bytes(leaves), table)


def magic(divisor: int, bits: int) -> tuple[int, int]:
    """`m` and `s` with `n // divisor == (n * m >> bits) + n >> s`, for `n < 2 ** (bits - 1)`.

    It is Granlund and Montgomery's method, less the step that keeps the sum from overflowing.
    """
    shift = (divisor - 1).bit_length()
    return ((1 << shift) - divisor << bits) // divisor + 1, shift
