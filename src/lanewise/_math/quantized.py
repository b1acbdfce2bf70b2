"""Carries a quantized value from one scale to another."""

from __future__ import annotations

from typing import NamedTuple

from lanewise._core.dtypes import DType
from lanewise._ir import Value, saturate
from lanewise._math.division import round_to_whole


class Scales(NamedTuple):
    """`dtypes.Quantization` at run time, in float64."""

    scale: Value
    zero: Value
    out_scale: Value
    out_zero: Value


def requantize(value: Value, scales: Scales, rounding: str, result: DType) -> Value:
    """Step for step the documented formula, since float64's rounding decides its ties."""
    real = (value - scales.zero) * scales.scale
    return saturate(round_to_whole(real / scales.out_scale, rounding) + scales.out_zero, result)
