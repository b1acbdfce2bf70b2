"""What the caller asked a pooling to compute, apart from its windows."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from lanewise._core.dtypes import F32, F64, DType, Quantization
from lanewise._core.target import Target


class PoolOptions(NamedTuple):
    """A *gap* is the result of a window in which too few cells are left."""

    kind: Literal["max", "min", "sum", "avg", "lp", "var", "std", "mode", "median"]
    source: DType
    result: DType
    omit_nan: bool = False
    divisor: str | float = "valid"
    rounding: str = "half_even"
    p: float = 2.0
    is_adaptive: bool = False  # Whether the window sizes follow from the shape.
    is_global: bool = False  # Global averages are held to 2 ULP, and others to 16.
    quantization: Quantization | None = None
    index_type: DType | None = None  # If indices are wanted.
    has_long_indices: bool = False  # Whether 31 bits are too few for a plane's elements.
    nodata: float | None = None  # A value of `source`, and never NaN, for which `omit_nan` stands.
    # A window with fewer cells left gives `gap`. It is 0 unless `nodata` or `min_count` was given.
    min_count: int = 0
    gap: float | None = None  # A value of `result`; None stands for NaN, which equals nothing.
    ddof: int = 0

    @property
    def gap_bits(self) -> int:
        return self.result.bits_of(math.nan if self.gap is None else self.gap)

    @property
    def identity(self) -> float:
        """The result of a window that holds no cell."""
        if self.min_count or (self.kind in ("var", "std", "median") and self.result.is_float):
            return math.nan if self.gap is None else self.gap
        zero = self.quantization.out_zero if self.quantization else 0
        return {"max": self.result.lowest, "min": self.result.highest}.get(self.kind, zero)

    @property
    def may_key_nodata(self) -> bool:
        """Whether an extreme can give `nodata` the worst key, and so needs no count."""
        is_finite = self.nodata is not None and math.isfinite(self.nodata)
        return is_finite and self.min_count == 1 and not self.index_type

    def adds_pairs(self, target: Target) -> bool:
        """Whether to add once before widening, which the bound of a global float32 sum allows."""
        if target.widens_loads:
            return False
        is_plain = self.kind in ("sum", "avg") and not (self.omit_nan or self.min_count)
        return is_plain and self.is_global and self.source == self.result == F32

    def should_assume_no_nan(self, target: Target) -> bool:
        """Whether to try ignoring NaN. Where the hardware keeps it, only indices and keys gain."""
        if self.adds_pairs(target):
            return True
        may_have_nan = self.kind in ("max", "min") and self.source in (F32, F64)
        if not may_have_nan or (self.min_count and self.omit_nan):
            return False
        return bool(self.index_type or self.may_key_nodata or not target.max_keeps_nan)

    def run_time_numbers(self, count: int | None) -> list[float]:
        """The divisor that is "given", or a norm's p; and then the four of a `Quantization`."""
        divisor = (count or 1) if isinstance(self.divisor, str) else self.divisor
        numbers = self.p if self.kind == "lp" else divisor, *(self.quantization or (1, 0, 1, 0))
        return list(map(float, numbers))
