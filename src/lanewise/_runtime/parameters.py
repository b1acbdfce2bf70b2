"""Kernel parameters as trees of named tuples, so that sizing and generators share only names."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

# A leaf of the tree: a number to sizing, and an IR value to the generator. None stays None.
Parameter: TypeAlias = Any


class CpuOutline(NamedTuple):
    """The spec of a CPU recipe: what is baked in, and the shape of the parameters."""

    spec: Any
    tree: Hashable  # Each leaf is its parameter's type: int, float, `Symbol` or bytes.


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to each leaf, in order. Lists become tuples."""
    if tree is None:
        return None
    if not isinstance(tree, tuple | list):
        return function(tree)
    branches = [map_tree(function, branch) for branch in tree]
    return getattr(tree, "_make", tuple)(branches)


def words_of(tree: Any) -> list[Any]:
    """The leaves as int64s and symbols. A table of bytes has any length, so it must come last."""
    words: list[Any] = []
    for branch in tree:
        if isinstance(branch, int):
            words.append(branch)
        elif isinstance(branch, (tuple, list)):
            words += words_of(branch)
        elif isinstance(branch, float):
            words += struct.unpack("q", struct.pack("d", branch))
        elif isinstance(branch, bytes):
            words += memoryview(branch + bytes(-len(branch) % 8)).cast("q")
        elif branch is not None:
            words.append(branch)
    return words
