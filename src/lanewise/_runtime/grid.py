"""What a GPU kernel is given to run.

Its parameters are a tree of tuples. The tree's outline is baked into the kernel, whose generator
gets the same tree back with a value at each leaf, so nothing else has to agree on their order.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from lanewise._core.target import Target
from lanewise._runtime.recipe import Recipe

THREADS = 256  # In a block.
WIDEST = 16  # Bytes in one access.
SCRATCH = -1  # The slot of a call's scratch memory. Its inputs and then its outputs count from 0.
REPORT_BYTES = 16  # At the start of scratch: whether there was a bad index, and the largest.
MOST_ARGUMENT_BYTES = 4096
_MOST_BLOCKS = (1 << 31) - 1
_NARROW = (1 << 31) - (1 << 20)  # Which leaves room for the threads past the last item.

# A leaf: to sizing a number, and to the generator a value. A plain int has the kernel's index
# type, a float is a float64, and None stays None.
Parameter: TypeAlias = Any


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


class Leaf(NamedTuple):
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


class Work(NamedTuple):
    """Launches that run in order on one stream."""

    launches: Sequence[GridLaunch]
    scratch_bytes: int = 0
    cleared_bytes: int = 0  # So much of the scratch starts as zeros.
    reports: bool = False  # Whether the call waits to read the report.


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
    """`reach` bounds every offset and count that the kernel computes."""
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
            return put("place", 64, leaf.offset)._replace(alignment=leaf.alignment)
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
    if listed:  # So that one kernel serves many lengths of list.
        size = next((most for most in (512, MOST_ARGUMENT_BYTES) if size <= most), size)
    whole = Outline(spec, tree, bits == 64, len(leaves), size * (size <= MOST_ARGUMENT_BYTES))
    return GridLaunch(generator, whole, blocks, (*slots, *listed), bytes(leaves), table)


def magic(divisor: int, bits: int) -> tuple[int, int]:
    """`m` and `s` with `n // divisor == (n * m >> bits) + n >> s`, for `n < 2 ** (bits - 1)`.

    It is Granlund and Montgomery's method, less the step that keeps the sum from overflowing.
    """
    shift = (divisor - 1).bit_length()
    return ((1 << shift) - divisor << bits) // divisor + 1, shift


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    if tree is None:
        return None
    if isinstance(tree, Leaf) or not isinstance(tree, tuple | list):
        return function(tree)
    branches = [map_tree(function, branch) for branch in tree]
    return getattr(tree, "_make", tuple)(branches)
