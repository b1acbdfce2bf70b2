"""The gradients of average and adaptive average pooling."""

import math
from dataclasses import dataclass

import numpy as np

from .base import EXACT, Arrays, Case, difference
from .pooling import PoolCase
from .pooling_reference import AVERAGE_TOLERANCE, bounds


@dataclass(frozen=True)
class AverageGradientCase(Case):
    pool: PoolCase

    @property
    def name(self) -> str:
        return f"gradient of {self.pool.name}"

    @property
    def result_bytes(self) -> int:
        return math.prod(self.pool.shape) * self.pool.dtype.itemsize

    def inputs(self) -> Arrays:
        return [self.rng().uniform(-1, 1, self.pool.out_shape).astype(self.pool.dtype)]

    def weights(self) -> list[np.ndarray]:
        """For each pooled axis, the share of every window's gradient that every cell gets."""
        matrices = []
        for i, n in enumerate(self.pool.spatial):
            start, stop = (edge[:, None] for edge in bounds(self.pool, i, same=False))
            matrices.append(((start <= np.arange(n)) & (np.arange(n) < stop)) / (stop - start))
        return matrices

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        (total,) = inputs
        for i, axis in enumerate(self.pool.axes):
            rows = np.moveaxis(total, axis, 0).astype(np.float64)
            spread = np.zeros((self.pool.spatial[i], *rows.shape[1:]))
            for row, start, stop in zip(rows, *bounds(self.pool, i, same=False), strict=True):
                spread[start:stop] += row / (stop - start)
            total = np.moveaxis(spread, 0, axis)
        return {EXACT: [total]}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        return difference(got[0], want[0], self.pool.dtype, AVERAGE_TOLERANCE[self.pool.dtype_name])
