"""What the harness needs of a case, whatever its operator."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

Ints = tuple[int, ...]
Arrays = Sequence[np.ndarray]

EXACT = "exact"


class Case(ABC):
    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def result_bytes(self) -> int:
        """What the memory floor has to write."""

    @abstractmethod
    def inputs(self) -> Arrays:
        """C-ordered arrays, the same for every library and on every run."""

    @abstractmethod
    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        """The results of the problem as stated, under `EXACT`, and of any equal variant."""

    @abstractmethod
    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        """Say how a result is wrong, if it is. `strict` holds it to lanewise's own promises."""

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(zlib.crc32(self.name.encode()))


def difference(
    got: np.ndarray, want: np.ndarray, dtype: np.dtype, absolute: float = 0.0, relative: float = 0.0
) -> str | None:
    """`want` may be wider than `dtype`, which is what `got` must have."""
    if got.shape != want.shape or got.dtype != dtype:
        return f"gave {got.dtype} {got.shape}, not {dtype} {want.shape}"
    error = np.abs(got.astype(np.float64) - want)
    bad = ~(error <= absolute + relative * np.abs(want))
    if not bad.any():
        return None
    return (
        f"is off by {error[bad].max():.3g} (allowed: {absolute:g}, and {relative:g} of the value)"
    )


def join(values: Ints) -> str:
    return "x".join(map(str, values))
