"""Sliding statistics of a series or an image, and overviews of a raster with gaps."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .base import EXACT, Arrays, Case, Ints, difference, join

NODATA = -9999
_SAMPLES = 200  # Windows that are checked, each by its definition.
_LABELS = 12


@dataclass(frozen=True)
class SlidingCase(Case):
    """A series has causal windows, and an image centred ones, both at stride 1.

    Libraries differ in what lies beyond an edge, so only windows inside the input are checked.
    """

    op: Literal["avg", "std", "median", "mode"]
    shape: Ints
    size: int
    dtype: str = "float32"
    padding_mode: str | None = None
    has_gaps: bool = False  # Whether some cells are NaN, to be left out.

    @property
    def name(self) -> str:
        options = [self.padding_mode or "", "with gaps" * self.has_gaps]
        return " ".join(
            filter(None, [f"{self.op} k{self.size}", join(self.shape), self.dtype, *options])
        )

    @property
    def is_series(self) -> bool:
        return len(self.shape) == 1

    @property
    def keywords(self) -> dict[str, Any]:
        """For lanewise."""
        return {
            "padding": "causal" if self.is_series else "same",
            "padding_mode": self.padding_mode,
            "nan_policy": "omit" if self.has_gaps else "propagate",
        }

    @property
    def result_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def inputs(self) -> Arrays:
        rng, dtype = self.rng(), np.dtype(self.dtype)
        if dtype.kind == "u":
            return [
                rng.integers(
                    0, _LABELS if self.op == "mode" else 256**dtype.itemsize, self.shape, dtype
                )
            ]
        x = rng.uniform(-1, 1, self.shape).astype(dtype)
        x[rng.random(self.shape) < 0.01 * self.has_gaps] = np.nan
        return [x]

    def _starts(self) -> tuple[np.ndarray, ...]:
        rng = self.rng()
        return tuple(rng.integers(0, n - self.size + 1, _SAMPLES) for n in self.shape)

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        windows = sliding_window_view(inputs[0], (self.size,) * len(self.shape))
        reduce = {"avg": np.nanmean, "std": np.nanstd, "median": np.nanmedian}.get(self.op, _mode)
        places = zip(*self._starts(), strict=True)
        return {EXACT: [np.array([reduce(windows[at].astype(np.float64)) for at in places])]}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        if got[0].shape != self.shape:
            return f"gave shape {got[0].shape}, not {self.shape}"
        shift = self.size - 1 if self.is_series else self.size // 2
        sampled = got[0][tuple(start + shift for start in self._starts())]
        error = {"float32": 1e-5, "float64": 1e-9}.get(self.dtype, 0.51 * (self.op == "avg"))
        return difference(sampled, want[0], np.dtype(self.dtype), error)


def _mode(cells: np.ndarray) -> int:
    return int(np.bincount(cells.astype(int).ravel()).argmax())


@dataclass(frozen=True)
class OverviewCase(Case):
    """Averages of 2 by 2 int16 cells, a tenth of which are `NODATA`."""

    shape: Ints

    @property
    def name(self) -> str:
        return f"avg k2 s2 {join(self.shape)} int16 with no-data"

    @property
    def result_bytes(self) -> int:
        return math.prod(self.shape) // 2

    def inputs(self) -> Arrays:
        rng = self.rng()
        heights = rng.integers(-400, 8000, self.shape, np.int16)
        return [np.where(rng.random(self.shape) < 0.1, np.int16(NODATA), heights)]

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        blocks = np.ma.masked_equal(inputs[0], NODATA).reshape(self.shape[0] // 2, 2, -1, 2)
        return {EXACT: [blocks.mean((1, 3)).filled(NODATA)]}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        return difference(got[0], want[0], np.dtype(np.int16), 0.5)
