"""Concatenating equal pieces, and splitting an array into dense copies of them."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .base import EXACT, Arrays, Case, Ints, difference, join


@dataclass(frozen=True)
class CopyCase(Case):
    op: Literal["concat", "split"]
    count: int
    piece_shape: Ints
    axis: int
    dtype_name: str = "float32"

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.dtype_name)

    @property
    def name(self) -> str:
        name = f"{self.op} {self.count} of {join(self.piece_shape)} on axis {self.axis}"
        return name if self.dtype_name == "float32" else f"{name} {self.dtype_name}"

    @property
    def whole_shape(self) -> Ints:
        return tuple(
            n * self.count if a == self.axis else n for a, n in enumerate(self.piece_shape)
        )

    @property
    def out_shapes(self) -> list[Ints]:
        return [self.whole_shape] if self.op == "concat" else [self.piece_shape] * self.count

    @property
    def width(self) -> int:
        """The bytes of one piece that lie together in the whole."""
        return math.prod(self.piece_shape[self.axis :]) * self.dtype.itemsize

    @property
    def result_bytes(self) -> int:
        return math.prod(self.whole_shape) * self.dtype.itemsize

    def _pieces(self, whole: np.ndarray) -> Arrays:
        places = np.arange(self.whole_shape[self.axis]).reshape(self.count, -1)
        return [whole.take(place, self.axis) for place in places]

    def _whole(self) -> np.ndarray:
        return self.rng().uniform(0, 250, self.whole_shape).astype(self.dtype)

    def inputs(self) -> Arrays:
        return self._pieces(self._whole()) if self.op == "concat" else [self._whole()]

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        return {EXACT: [self._whole()] if self.op == "concat" else self._pieces(*inputs)}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        if not all(array.flags.c_contiguous for array in got):
            return "gave views, not dense copies"
        found = (difference(a, b, self.dtype) for a, b in zip(got, want, strict=True))
        return next(filter(None, found), None)
