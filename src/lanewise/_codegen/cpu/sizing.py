"""What sizing any CPU kernel needs."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from lanewise._core.counting import ceil_div
from lanewise._core.target import Target
from lanewise._runtime.parameters import CpuOutline
from lanewise._runtime.recipe import Launch, Recipe, Symbol


def cpu_launch(
    generator: str,
    spec: Hashable,
    parameters: Any,
    target: Target,
    tasks: int,
    work: int,
    scratch_bytes: int = 0,
) -> Launch:
    """A launch whose generator gets `parameters` back, with an IR value at each leaf."""
    outline = CpuOutline(spec, _types(parameters))
    return Launch(Recipe(generator, outline, target), parameters, tasks, scratch_bytes, work)


def _types(tree: Any) -> Any:
    """The tree with each leaf's type in its place. Every uncached call pays for this walk."""
    if isinstance(tree, (tuple, list)):
        branches = [int if type(branch) is int else _types(branch) for branch in tree]
        return getattr(tree, "_make", tuple)(branches)
    if tree is None:
        return None
    return type(tree) if isinstance(tree, (float, bytes, Symbol)) else int


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def even_tile(total: int, most: int, multiple: int = 1) -> int:
    """A tile size near `most` that divides `total` evenly, so the last tile is not tiny."""
    return round_up(ceil_div(total, ceil_div(total, max(most, 1))), multiple)


def lanes_within(lanes: int, length: int) -> int:
    """The widest vector that fits in `length`, since a tail overlaps the vector before it."""
    return min(lanes, 1 << length.bit_length() - 1)
