"""A checked call of `concat` or `split`: one whole array, and its pieces along an axis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from lanewise._core.dtypes import Quantization
from lanewise._core.layout import Layout, Region, dense, whole
from lanewise._core.lazy import cached
from lanewise._core.operation import Operation


@dataclass(frozen=True)
class Pieces(Operation):
    """Regions are in the whole array's coordinates."""

    name: str
    inputs: tuple[Layout, ...]
    axis: int
    lengths: tuple[int, ...]
    quantizations: tuple[Quantization, ...] = ()  # For each piece, if any.
    skipped: frozenset[int] = frozenset()  # Pieces not to copy, such as those already in place.

    @property
    def is_split(self) -> bool:
        return self.name == "split"

    @property
    def outputs(self) -> tuple[Layout, ...]:
        return self._outputs

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inputs[0].shape if self.is_split else self.outputs[0].shape

    @property
    def order(self) -> tuple[int, ...]:
        return (self.inputs[0] if self.is_split else self.outputs[0]).order

    @property
    def returns(self) -> Literal["array", "list"]:
        return "list" if self.is_split else "array"

    @property
    def requantized(self) -> dict[int, Quantization]:
        """By number, the pieces whose codes change."""
        return {n: each for n, each in enumerate(self.quantizations) if each[:2] != each[2:]}

    @property
    def input_places(self) -> Sequence[Region]:
        if self.is_split:
            return ()
        sides = itertools.pairwise(itertools.accumulate(self.lengths, initial=0))
        everything, axis = whole(self.shape), self.axis
        return [(*everything[:axis], slice(*side), *everything[axis + 1 :]) for side in sides]

    def skipping(self, inputs: frozenset[int]) -> Self:
        return replace(self, skipped=inputs)

    def input_regions(self, region: Region) -> tuple[Region, ...]:
        return (region,) if self.is_split else self._piece_regions(region)

    def output_regions(self, region: Region) -> tuple[Region, ...]:
        return self._piece_regions(region) if self.is_split else (region,)

    def restrict(self, region: Region, inputs: Sequence[Layout]) -> Self:
        sides = (piece[self.axis] for piece in self._piece_regions(region))
        return replace(self, inputs=tuple(inputs), lengths=tuple(s.stop - s.start for s in sides))

    @cached
    def _outputs(self) -> tuple[Layout, ...]:
        (shape, dtype, *_), order, axis = self.inputs[0], self.inputs[0].order, self.axis
        lengths = self.lengths if self.is_split else (sum(self.lengths),)
        layouts = {
            n: dense((*shape[:axis], n, *shape[axis + 1 :]), dtype, order) for n in set(lengths)
        }
        return tuple(layouts[length] for length in lengths)

    def _piece_regions(self, region: Region) -> tuple[Region, ...]:
        before, side, after = region[: self.axis], region[self.axis], region[self.axis + 1 :]
        starts = itertools.accumulate(self.lengths, initial=0)
        sides = (
            slice(*(min(max(edge - start, 0), length) for edge in (side.start, side.stop)))
            for start, length in zip(starts, self.lengths, strict=False)
        )
        return tuple((*before, own, *after) for own in sides)
