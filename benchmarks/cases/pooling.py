"""Pooling, and the other forms in which a library may be given the same problem."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import ml_dtypes
import numpy as np

from . import pooling_reference as reference
from .base import EXACT, Arrays, Case, Ints, difference, join

Reducer = Literal["max", "avg"]

SAME_PADDING = "windows placed as SAME padding places them"


@dataclass(frozen=True)
class PoolCase(Case):
    """A pooling problem. Averages leave padding out of the divisor.

    Every library gets the same C-ordered array of `shape`, with both a batch and a channel axis.
    """

    reducer: Reducer
    dims: Ints  # N, C, then the pooled axes, whatever the memory order
    kind: Literal["window", "global", "adaptive"] = "window"
    size: Ints = ()
    stride: Ints = ()
    padding: Ints = ()
    bins: Ints = ()  # the output size of an adaptive case
    channels_last: bool = False
    dtype_name: str = "float32"
    image: bool = False  # its user has no batch axis, nor a channel axis of length 1
    fortran: bool = False  # its user holds the transpose

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(getattr(ml_dtypes, self.dtype_name, self.dtype_name))

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def spatial(self) -> Ints:
        return self.dims[2:]

    @property
    def rank(self) -> int:
        return len(self.spatial)

    @property
    def axes(self) -> Ints:
        """The pooled axes of `shape`."""
        first = 1 if self.channels_last else 2
        return tuple(range(first, first + self.rank))

    @property
    def out_spatial(self) -> Ints:
        if self.kind == "global":
            return (1,) * self.rank
        if self.kind == "adaptive":
            return self.bins
        geometry = zip(self.spatial, self.size, self.stride, self.padding, strict=True)
        return tuple((n + 2 * p - k) // s + 1 for n, k, s, p in geometry)

    @property
    def shape(self) -> Ints:
        return self.arrange(*self.dims[:2], self.spatial)

    @property
    def out_shape(self) -> Ints:
        return self.arrange(*self.dims[:2], self.out_spatial)

    @property
    def to_first(self) -> Ints:
        """The permutation from `shape` to `dims`."""
        return (0, self.rank + 1 if self.channels_last else 1, *self.axes)

    @property
    def from_first(self) -> Ints:
        """The permutation from `dims` to `shape`."""
        return self.arrange(0, 1, tuple(range(2, self.rank + 2)))

    @property
    def layout(self) -> str:
        return "".join(self.arrange("N", "C", tuple("DHW"[-self.rank :])))

    @property
    def user_layout(self) -> str:
        if not self.image:
            return self.layout
        return self.layout[1:].replace("C", "") if self.dims[1] == 1 else self.layout[1:]

    @property
    def name(self) -> str:
        if self.kind == "window":
            what = f"{self.reducer} k{_brief(self.size)} s{_brief(self.stride)}"
            what += f" p{_brief(self.padding)}" if any(self.padding) else ""
        else:
            what = f"{self.kind} {self.reducer}" + (f" to {join(self.bins)}" if self.bins else "")
        shape = self.user_view(np.broadcast_to(0, self.shape)).shape if self.image else self.dims
        parts = [what, join(shape), self.user_layout]
        parts += ["Fortran"] if self.fortran else []
        parts += [self.dtype_name] if self.dtype_name != "float32" else []
        return " ".join(parts)

    def arrange(self, batch: object, channel: object, pooled: tuple) -> tuple:
        """Put per-axis values into memory order."""
        return (batch, *pooled, channel) if self.channels_last else (batch, channel, *pooled)

    def user_view(self, array: np.ndarray) -> np.ndarray:
        """View an input or a result as its user would hold it."""
        absent = tuple(i for i, letter in enumerate(self.layout) if letter not in self.user_layout)
        view = array.squeeze(absent)
        return view.T if self.fortran else view

    def from_user(self, result: np.ndarray) -> np.ndarray:
        """Undo `user_view` on a result."""
        return (result.T if self.fortran else result).reshape(self.out_shape)

    def as_window(self) -> PoolCase | None:
        """The same problem as a sliding window, unless its bins are uneven."""
        if self.kind == "window":
            return self
        pairs = list(zip(self.spatial, self.out_spatial, strict=True))
        if any(n % m for n, m in pairs):
            return None
        size = tuple(n // m for n, m in pairs)
        zeros = (0,) * self.rank
        return replace(self, kind="window", size=size, stride=size, padding=zeros, bins=())

    def as_2d(self) -> PoolCase:
        """A one-axis window case as planes of one row: libraries tune two axes best."""
        return replace(
            self,
            dims=(*self.dims[:2], 1, *self.spatial),
            size=(1, *self.size),
            stride=(1, *self.stride),
            padding=(0, *self.padding),
        )

    def as_planes(self) -> PoolCase:
        """A channels-last window case as one channel, with a last pooled axis of size 1."""
        return replace(
            self,
            dims=(self.dims[0], 1, *self.spatial, self.dims[1]),
            size=(*self.size, 1),
            stride=(*self.stride, 1),
            padding=(*self.padding, 0),
            channels_last=False,
        )

    def as_reduction(self) -> tuple[Ints, Ints] | None:
        """A shape, and the axes of it to reduce, if the windows tile the input."""
        if math.prod(self.out_spatial) == 1 and self.kind != "window":
            return self.arrange(*self.dims[:2], (math.prod(self.spatial),)), self.axes[:1]
        window = self.as_window()
        if window is None or window.size != window.stride or any(window.padding):
            return None
        if any(n % k for n, k in zip(self.spatial, window.size, strict=True)):
            return None
        split = tuple(n for pair in zip(self.out_spatial, window.size, strict=True) for n in pair)
        axes = tuple(self.axes[0] + 2 * i + 1 for i in range(self.rank))
        return self.arrange(*self.dims[:2], split), axes

    def counts(self) -> np.ndarray:
        """The input cells in each window of a window case, to broadcast against the result."""
        if not any(self.padding):
            return np.array(math.prod(self.size))
        counts = np.ones((), int)
        for n, k, s, p in zip(self.spatial, self.size, self.stride, self.padding, strict=True):
            starts = np.arange(-p, n + p - k + 1, s)
            counts = np.multiply.outer(counts, np.minimum(starts + k, n) - np.maximum(starts, 0))
        return counts.reshape(self.arrange(1, 1, self.out_spatial))

    @property
    def pads(self) -> tuple[tuple[int, int], ...]:
        """The padding of every axis of `shape`, as `np.pad` takes it."""
        return self.arrange((0, 0), (0, 0), tuple((p, p) for p in self.padding))

    @property
    def result_bytes(self) -> int:
        return math.prod(self.out_shape) * self.dtype.itemsize

    def inputs(self) -> Arrays:
        if self.is_integer:
            info = np.iinfo(self.dtype)
            return [self.rng().integers(info.min, info.max, self.shape, self.dtype, endpoint=True)]
        return [self.rng().uniform(-1, 1, self.shape).astype(self.dtype)]

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        variants = (EXACT, SAME_PADDING) if any(self.padding) else (EXACT,)
        return {v: [reference.expected(self, inputs[0], v == SAME_PADDING)] for v in variants}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        """Only `strict` fixes the rounding of integers."""
        if self.reducer == "max":
            return difference(got[0], want[0], self.dtype)
        if self.is_integer:
            return difference(got[0], np.rint(want[0]), self.dtype, 0.0 if strict else 1.0)
        return difference(got[0], want[0], self.dtype, reference.AVERAGE_TOLERANCE[self.dtype_name])


def _brief(values: Ints) -> str:
    return join(values[:1] if len(set(values)) == 1 else values)
