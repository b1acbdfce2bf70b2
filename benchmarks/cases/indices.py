"""Max pooling that returns indices, and the operators that read them."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .base import EXACT, Arrays, Case, difference
from .pooling import PoolCase


def distinct_values(pool: PoolCase) -> np.ndarray:
    """An input with no ties, so that every library must find the same cells."""
    count = math.prod(pool.shape)
    return (pool.rng().permutation(count) / count).astype(pool.dtype).reshape(pool.shape)


def plane_offsets(pool: PoolCase, flat: np.ndarray) -> np.ndarray:
    """From offsets in the whole input, in memory order, to offsets in a plane."""
    return flat // (pool.dims[1] if pool.channels_last else 1) % math.prod(pool.spatial)


def flat_offsets(pool: PoolCase, indices: np.ndarray) -> np.ndarray:
    """The reverse of `plane_offsets`."""
    cells = np.arange(math.prod(pool.shape)).reshape(pool.shape)
    origins = cells[pool.arrange(slice(None), slice(None), (slice(1),) * pool.rank)]
    return origins + indices * (pool.dims[1] if pool.channels_last else 1)


def winners(pool: PoolCase, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each window's maximum, and the offset in its plane of the one cell that holds that value."""
    values = pool.expected(x)[EXACT][0].astype(x.dtype)
    order = np.argsort(x, axis=None)
    return values, plane_offsets(pool, order[np.searchsorted(x.ravel()[order], values)])


def taps(pool: PoolCase) -> list[tuple[tuple[slice, ...], int]]:
    """For each cell of the window: its slice of the padded input, and its offset in a plane."""
    found = []
    for start in itertools.product(*map(range, pool.size)):
        along = zip(start, pool.out_spatial, pool.stride, strict=True)
        sides = tuple(slice(a, a + (m - 1) * s + 1, s) for a, m, s in along)
        offset = sum(a * math.prod(pool.spatial[i + 1 :]) for i, a in enumerate(start))
        found.append((pool.arrange(slice(None), slice(None), sides), offset))
    return found


def corners(pool: PoolCase) -> np.ndarray:
    """The offset in a plane of each window's first cell, to broadcast against the result."""
    offsets = np.zeros((), np.int32)
    for n, m, s, p in zip(pool.spatial, pool.out_spatial, pool.stride, pool.padding, strict=True):
        offsets = np.add.outer(offsets * n, np.arange(m, dtype=np.int32) * s - p)
    return offsets.reshape(pool.arrange(1, 1, pool.out_spatial))


@dataclass(frozen=True)
class ArgmaxCase(Case):
    """A library returns indices in its own width and numbering; translating is not timed."""

    pool: PoolCase

    @property
    def name(self) -> str:
        return f"{self.pool.name} with indices"

    @property
    def result_bytes(self) -> int:
        return math.prod(self.pool.out_shape) * (self.pool.dtype.itemsize + 8)

    def inputs(self) -> Arrays:
        return [distinct_values(self.pool)]

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        return {EXACT: winners(self.pool, *inputs)}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        values = difference(got[0], want[0], self.pool.dtype)
        return values or difference(got[1].astype(np.int64), want[1], np.dtype(np.int64))


@dataclass(frozen=True)
class RoutingCase(Case):
    """Values go to, or come from, the cells that won `pool`.

    A library may translate the indices to its own width and numbering before it is timed.
    """

    op: Literal["max_unpool", "max_unpool_grad", "max_pool_grad"]
    pool: PoolCase

    @property
    def name(self) -> str:
        return f"{self.op} of {self.pool.name}"

    @property
    def gathers(self) -> bool:
        return self.op == "max_unpool_grad"

    @property
    def out_shape(self) -> tuple[int, ...]:
        return self.pool.out_shape if self.gathers else self.pool.shape

    @property
    def result_bytes(self) -> int:
        return math.prod(self.out_shape) * self.pool.dtype.itemsize

    def inputs(self) -> Arrays:
        x = distinct_values(self.pool)
        values, indices = winners(self.pool, x)
        return [x if self.gathers else values, indices]

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        values, indices = inputs
        cells = np.unravel_index(indices, self.pool.spatial)
        places = list(np.indices(indices.shape, sparse=True))
        places[self.pool.axes[0] : self.pool.axes[-1] + 1] = cells
        if self.gathers:
            return {EXACT: [values[*places]]}
        result = np.zeros(self.out_shape)
        # Where windows share a winner they share its value, and the values are not negative.
        (np.add if self.op == "max_pool_grad" else np.maximum).at(result, tuple(places), values)
        return {EXACT: [result]}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        return difference(got[0], want[0], self.pool.dtype, 1e-5 * (self.op == "max_pool_grad"))
