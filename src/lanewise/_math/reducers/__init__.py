"""The arithmetic of pooling, for any lane count. Kernels decide only which cells meet."""

from __future__ import annotations

from lanewise._core.reduction import Reduction
from lanewise._ir import Value
from lanewise._math.quantized import Scales
from lanewise._math.reducers.base import Inspect, Reducer, State, pairwise
from lanewise._math.reducers.extremes import Extreme, HalfExtreme, ScreenedExtreme
from lanewise._math.reducers.norms import AbsoluteSum, Peak, PowerSum, ScaledNorm
from lanewise._math.reducers.positions import ArgExtreme, Located, ScreenedArgExtreme
from lanewise._math.reducers.sums import FloatSum, IntegerSum, QuantizedSum, UnzippedSum

__all__ = ["Inspect", "Located", "Reducer", "State", "make_reducer", "pairwise"]


def make_reducer(reduction: Reduction, number: Value, scales: Scales, lanes: int) -> Reducer:
    """`number` is the float64 that is given at run time: a divisor, or a norm's p."""
    return _family(reduction)(reduction, number, scales, lanes)


def _family(reduction: Reduction) -> type[Reducer]:
    if reduction.index_type:
        return ScreenedArgExtreme if reduction.nans == "screen" else ArgExtreme
    if reduction.is_unzipped:
        return UnzippedSum
    if reduction.kind == "sum" and reduction.quantized:
        return QuantizedSum
    if reduction.kind == "sum":
        return FloatSum if reduction.source.is_float else IntegerSum
    if reduction.kind == "lp":
        if reduction.is_idempotent:
            return Peak
        if reduction.power == 1:
            return AbsoluteSum
        return ScaledNorm if reduction.two_words else PowerSum
    if reduction.nans == "screen":
        return ScreenedExtreme
    return HalfExtreme if reduction.source.is_float and reduction.source.bits == 16 else Extreme
