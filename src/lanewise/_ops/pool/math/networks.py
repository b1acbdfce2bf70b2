"""Selection networks, in which neighbouring windows share the cells that they have sorted.

Merges are Batcher's. LLVM drops each minimum or maximum that no wanted rank depends on.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise._codegen.trees import pairwise
from lanewise._ir import Value, maximum, minimum


class _Sorted(NamedTuple):
    """Some of a window's cells, in order, without those that cannot have a wanted rank."""

    kept: Sequence[Value]
    below: int  # How many were dropped as too small.
    cells: int


def select_ranks(
    slabs: Sequence[Sequence[Value]], windows: Sequence[range], ranks: range
) -> list[Sequence[Value]]:
    """The keys of these ranks in each window, which is a range of slabs. All have one size.

    The slabs that all the windows hold are merged first, then those that each half of them holds,
    and so on (Adams, "Fast median filters using separable sorting networks").
    """
    total = len(windows[0]) * len(slabs[0])

    def merge(first: _Sorted, second: _Sorted) -> _Sorted:
        cells, below = first.cells + second.cells, first.below + second.below
        start = max(ranks.start - (total - cells), below)
        merged = _merge(first.kept, second.kept)
        return _Sorted(merged[start - below : ranks.stop - below], start, cells)

    @functools.cache
    def sort(numbers: tuple[int, ...]) -> _Sorted:
        if len(numbers) == 1:
            return pairwise([_Sorted([key], 0, 1) for key in slabs[numbers[0]]], merge)
        half = 1 << (len(numbers) - 1).bit_length() - 1
        return merge(sort(numbers[:half]), sort(numbers[half:]))

    def solve(group: Sequence[range], held: _Sorted, used: range) -> Iterator[Sequence[Value]]:
        common = range(group[-1].start, group[0].stop)
        if new := tuple(number for number in common if number not in used):
            held = merge(held, sort(new))
        if len(group) == 1:
            yield held.kept
        else:
            yield from solve(group[: len(group) // 2], held, common)
            yield from solve(group[len(group) // 2 :], held, common)

    return list(solve(windows, _Sorted([], 0, 0), range(0)))


def _merge(first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
    if not first or not second:
        return [*first, *second]
    if len(first) == len(second) == 1:
        return _in_order(first[0], second[0])
    (least, *even), odd = _merge(first[::2], second[::2]), _merge(first[1::2], second[1::2])
    pairs = [key for pair in zip(odd, even, strict=False) for key in _in_order(*pair)]
    return [least, *pairs, *even[len(odd) :], *odd[len(even) :]]


def _in_order(first: Value, second: Value) -> list[Value]:
    return [minimum(first, second), maximum(first, second)]
