"""The element types that kernels read, write and compute in."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from lanewise._core.lazy import imported


class DType(NamedTuple):
    name: str
    kind: Literal["float", "int", "uint", "bool", "complex"]
    bits: int
    mantissa_bits: int = 0

    def __repr__(self) -> str:
        return self.name

    @property
    def itemsize(self) -> int:
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_signed(self) -> bool:
        return self.kind == "int"

    @property
    def lowest(self) -> float:
        if self.is_float:
            return float("-inf")
        return -(1 << (self.bits - 1)) if self.is_signed else 0

    @property
    def highest(self) -> float:
        if self.is_float:
            return float("inf")
        return 1 if self.kind == "bool" else (1 << (self.bits - self.is_signed)) - 1

    def nearest(self, number: float) -> float | None:
        """The number as this type holds it, or None if it cannot. Only floats round."""
        if not self.is_float:
            fits = self.lowest <= number <= self.highest and number % 1 == 0
            return int(number) if fits else None
        if isinstance(number, int) and number.bit_length() > 1023:
            return None
        with np.errstate(over="ignore"):
            rounded = float(np.array(float(number)).astype(self.to_numpy()))
        is_lost = math.isinf(rounded) != math.isinf(number) or (rounded == 0) != (number == 0)
        return None if is_lost else rounded

    def bits_of(self, number: float) -> int:
        """The number as this type stores it, read as a signed integer. It must be representable."""
        return int(np.array(number, self.to_numpy()).view(f"i{self.itemsize}"))

    def to_numpy(self) -> np.dtype[Any]:
        if self == BF16:
            # Slower to import than NumPy itself, so only on demand.
            bfloat16: np.dtype[Any] = np.dtype(imported("ml_dtypes").bfloat16)
            return bfloat16
        return np.dtype(self.name)


class Quantization(NamedTuple):
    """A stored `q` stands for `(q - zero) * scale`."""

    scale: float
    zero: int
    out_scale: float
    out_zero: int


BOOL = DType("bool", "bool", 8)
F16 = DType("float16", "float", 16, 10)
BF16 = DType("bfloat16", "float", 16, 7)
F32 = DType("float32", "float", 32, 23)
F64 = DType("float64", "float", 64, 52)


def integer(bits: int, *, signed: bool) -> DType:
    kind: Literal["int", "uint"] = "int" if signed else "uint"
    return DType(f"{kind}{bits}", kind, bits)


I8, I16, I32, I64 = (integer(bits, signed=True) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (integer(bits, signed=False) for bits in (8, 16, 32, 64))

NUMBERS = (F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64)
FLOATS, INTEGERS = NUMBERS[:4], NUMBERS[4:]
COMPLEX = (DType("complex64", "complex", 64), DType("complex128", "complex", 128))
BY_NAME = {dtype.name: dtype for dtype in (*NUMBERS, BOOL, *COMPLEX)}
