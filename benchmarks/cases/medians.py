"""Medians of colour images, of rasters with gaps, and of a pyramid's blocks."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .base import EXACT, Arrays, Case, Ints, difference, join
from .statistics import SlidingCase


@dataclass(frozen=True)
class ColourCase(SlidingCase):
    """Three channels, last in memory. Each is the same plane, moved down by its number."""

    @property
    def name(self) -> str:
        return f"{super().name} RGB"

    @property
    def keywords(self) -> dict[str, Any]:
        return {**super().keywords, "axes": (0, 1)}

    @property
    def result_bytes(self) -> int:
        return 3 * super().result_bytes

    def inputs(self) -> Arrays:
        (plane,) = super().inputs()
        return [np.stack([np.roll(plane, channel, 0) for channel in range(3)], -1)]

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        planes = np.moveaxis(inputs[0], -1, 0)
        return {EXACT: [SlidingCase.expected(self, plane)[EXACT][0] for plane in planes]}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        pairs = zip(np.moveaxis(got[0], -1, 0), want, strict=True)
        found = (SlidingCase.disagreement(self, [ours], [exact], strict) for ours, exact in pairs)
        return next(filter(None, found), None)


@dataclass(frozen=True)
class NodataCase(SlidingCase):
    """Integers of which a hundredth, scattered, are zero and left out. No peer takes them."""

    has_gaps: bool = True

    @property
    def keywords(self) -> dict[str, Any]:
        return {**super().keywords, "nodata": 0}

    def inputs(self) -> Arrays:
        (x,) = super().inputs()
        return [x * (self.rng().random(self.shape) >= 0.01)]

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        (medians,) = super().expected(np.where(inputs[0] == 0, np.nan, inputs[0]))[EXACT]
        return {EXACT: [np.rint(medians)]}


@dataclass(frozen=True)
class HalvingCase(Case):
    """The medians of blocks with a side of 2."""

    shape: Ints
    dtype: str

    @property
    def name(self) -> str:
        return f"median k2 s2 {join(self.shape)} {self.dtype}"

    @property
    def result_bytes(self) -> int:
        return math.prod(n // 2 for n in self.shape) * np.dtype(self.dtype).itemsize

    def inputs(self) -> Arrays:
        return [self.rng().integers(0, 256, self.shape, np.uint8).astype(self.dtype)]

    def by_numpy(self, x: np.ndarray) -> np.ndarray:
        blocks = x.reshape([side for n in self.shape for side in (n // 2, 2)])
        medians = np.median(blocks, tuple(range(1, blocks.ndim, 2)))
        return np.asarray(medians if x.dtype.kind == "f" else np.rint(medians), x.dtype)

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        return {EXACT: [self.by_numpy(inputs[0])]}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        return difference(got[0], want[0], np.dtype(self.dtype))
