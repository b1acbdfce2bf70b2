"""Each activation, with its usual parameters, on inputs in [-6, 6] cut to its domain."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise._ops.elementwise.definition import definition_of, definitions
from tests.helpers.activation_formulas import REFERENCES
from tests.helpers.activation_reference import arguments, as_computed, widen

from .base import EXACT, Arrays, Case, difference

ALPHA, T_MAX, THRESHOLD = 0.01, 24.0, 1.0
SHRINK, SCALE_A, SCALE_B = 0.5, 0.67, 1.7159
(EXPONENT,), (LOW, HIGH), (SCALE, SHIFT) = (
    arguments(n).values() for n in ("pow", "clip", "affine")
)
# Benchmarked as a function of its own, since the peers have another kernel for it.
VARIANTS = {"gelu_tanh": ("gelu", {"approximate": "tanh"})}
FUNCTIONS = [*definitions(), *VARIANTS]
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
# Absolute and relative. A peer may be far less accurate than we are, but not use a narrower type.
PEER_TOLERANCE = {"float32": (1e-5, 1e-4), "float64": (1e-10, 1e-9)}


def our_call(function: str) -> tuple[str, dict[str, Any]]:
    """The name and the keywords."""
    return VARIANTS.get(function) or (function, arguments(function))


def input_range(function: str) -> list[float]:
    return np.clip(definition_of(our_call(function)[0]).domain, -6, 6).tolist()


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
        ends = np.array(input_range(self.function), self.dtype)
        x = self.rng().uniform(*ends, self.count).astype(self.dtype)
        return [x.clip(*np.nextafter(ends, ends[::-1]))]  # Rounding could reach a pole.

    def expected(self, *inputs: np.ndarray) -> dict[str, Arrays]:
        (name, keywords), wide = our_call(self.function), widen(inputs[0])
        exact = REFERENCES[name].value(wide, **as_computed(name, self.dtype, keywords))
        return {EXACT: [exact.astype(np.float64)]}

    def disagreement(self, got: Arrays, want: Arrays, strict: bool) -> str | None:
        ours = (0.0, 16 * float(np.finfo(self.dtype).eps))
        return difference(
            got[0], want[0], self.dtype, *(ours if strict else PEER_TOLERANCE[self.dtype_name])
        )
