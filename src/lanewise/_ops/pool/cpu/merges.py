"""Reduces neighbouring windows from cells in registers, sharing work between them."""

from __future__ import annotations

import functools
from collections.abc import Callable

from lanewise._ops.pool.math.reducers import Reducer, State


def sliding_merges(
    reducer: Reducer, state_at: Callable[[int], State], size: int
) -> Callable[[int], State]:
    """Return a function from a window's first cell to its state, which reuses partial results."""
    state_at = functools.cache(state_at)

    @functools.cache
    def up_to(cell: int, pivot: int) -> State:
        if cell + 1 == pivot:
            return state_at(cell)
        rest = up_to(cell + 1, pivot)
        return reducer.combine(state_at(cell), rest)

    @functools.cache
    def onwards(pivot: int, cell: int) -> State:
        if cell == pivot:
            return state_at(cell)
        return reducer.combine(onwards(pivot, cell - 1), state_at(cell))

    @functools.cache
    def doubled(start: int, cells: int) -> State:
        if cells == 1:
            return state_at(start)
        half = 1 << (cells - 1).bit_length() - 1
        return reducer.combine(doubled(start, half), doubled(start + half, cells - half))

    def window(start: int) -> State:
        if not reducer.is_associative or size < 3:
            # Use one tree for every window, so that a sum does not depend on its place in a block.
            return doubled(start, size)
        pivot = (start // (size - 1) + 1) * (size - 1)
        return reducer.combine(up_to(start, pivot), onwards(pivot, start + size - 1))

    return window
