"""The types of the public functions' arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np

# The type of another library's array, which results share. For any other input it is an ndarray.
if TYPE_CHECKING:
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=np.ndarray[Any, np.dtype[Any]])
else:
    T = TypeVar("T")

Input: TypeAlias = T | np.ndarray[Any, Any] | np.generic | Sequence[Any] | complex
Ints: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[Ints] | Literal["valid", "same", "same_lower", "causal"]
_Mode: TypeAlias = Literal["reflect", "symmetric", "edge", "wrap"] | None
PaddingMode: TypeAlias = _Mode | Sequence[_Mode]
NanPolicy: TypeAlias = Literal["propagate", "omit"]
Rounding: TypeAlias = Literal["half_even", "half_away", "trunc"]
Divisor: TypeAlias = Literal["valid", "padded", "size"] | float
IndexSpace: TypeAlias = Literal["plane", "sample", "tensor", "tensor_colmajor"]
Invalid: TypeAlias = Literal["raise", "skip"]
Quant: TypeAlias = tuple[float, int]
