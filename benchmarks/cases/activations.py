"""Each activation, with its default parameters, on inputs in [-6, 6] cut to its domain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .base import EXACT, Arrays, Case, difference

ALPHA, T_MAX, THRESHOLD = 0.01, 24.0, 1.0
# Those that NumPy, PyTorch, Paddle and JAX all know by these names.
LIBM = (
    "cos",
    "tan",
    "acos",
    "sin",
    "asin",
    "atan",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
    "tanh",
    "exp",
    "expm1",
)
DEFINITIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{name: getattr(np, name) for name in LIBM},
    "relu": lambda x: np.where(x > 0, x, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "brelu": lambda x: np.minimum(np.maximum(x, 0), T_MAX),
    "leaky_relu": lambda x: np.where(x > 0, x, ALPHA * x),
    "thresholded_relu": lambda x: np.where(x > THRESHOLD, x, 0),
    "logit": lambda x: np.log1p((2 * x - 1) / (1 - x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
}
DOMAINS = {"acos": (-1, 1), "asin": (-1, 1), "atanh": (-1, 1), "acosh": (1, 6), "logit": (0, 1)}
# Absolute and relative. A peer may be far less accurate than we are, but not use a narrower type.
PEER_TOLERANCE = {"float32": (1e-5, 1e-4), "float64": (1e-10, 1e-9)}


@dataclass(frozen=True)
class ActivationCase(Case):
    function: str
    dtype_name: str = "float32"
    count: int = 1 << 20

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.dtype_name)

    @property
    def name(self) -> str:
        return f"{self.function} {self.count} {self.dtype_name}"

    @property
    def result_bytes(self) -> int:
        return self.count * self.dtype.itemsize

    def inputs(self) -> Arrays:
        ends = np.array(DOMAINS.get(self.function, (-6, 6)), self.dtype)
        x = self.rng().uniform(*ends, self.count).astype(self.dtype)
        return [x.clip(*np.nextafter(ends, ends[::-1]))]  # Rounding could reach a pole.

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        wide = inputs[0].astype(np.longdouble)
        return {EXACT: [DEFINITIONS[self.function](wide).astype(np.float64)]}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        ours = (0.0, 16 * float(np.finfo(self.dtype).eps))
        return difference(
            got[0], want[0], self.dtype, *(ours if strict else PEER_TOLERANCE[self.dtype_name])
        )
