"""The types of the public functions' arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

Ints: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[Ints] | Literal["valid", "same", "same_lower", "causal"]
NanPolicy: TypeAlias = Literal["propagate", "omit"]
Rounding: TypeAlias = Literal["half_even", "half_away", "trunc"]
Divisor: TypeAlias = Literal["valid", "padded", "size"] | float
IndexSpace: TypeAlias = Literal["plane", "sample", "tensor", "tensor_colmajor"]
Invalid: TypeAlias = Literal["raise", "skip"]
Quant: TypeAlias = tuple[float, int]
