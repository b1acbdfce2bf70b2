"""The arithmetic of pooling, for any lane count. Kernels decide only which cells meet."""

from __future__ import annotations

from lanewise._core.dtypes import BF16, F16
from lanewise._ops.pool.math.reducers.base import NanCheck, Numbers, Reducer, Running, State
from lanewise._ops.pool.math.reducers.extremes import Extreme, HalfExtreme, NoNanExtreme
from lanewise._ops.pool.math.reducers.gaps import Counted, FiniteExtreme, KeyedExtreme
from lanewise._ops.pool.math.reducers.norms import AbsoluteSum, InfinityNorm, PowerSum, ScaledNorm
from lanewise._ops.pool.math.reducers.positions import ArgExtreme, Located, NoNanArgExtreme
from lanewise._ops.pool.math.reducers.sums import (
    FloatSum,
    IntegerSum,
    PairedSum,
    QuantizedSum,
    UnzippedSum,
)
from lanewise._ops.pool.math.reducers.variance import (
    AnchoredVariance,
    ExactVariance,
    MergedVariance,
    ShiftedVariance,
)
from lanewise._ops.pool.reduction import AccumulatorSpec

__all__ = ["Located", "NanCheck", "Numbers", "Reducer", "Running", "State", "make_reducer"]

_VARIANCES: dict[str, type[Reducer]] = {
    "exact": ExactVariance,
    "shifted": ShiftedVariance,
    "merged": MergedVariance,
    "anchored": AnchoredVariance,
}


def make_reducer(reduction: AccumulatorSpec, numbers: Numbers, lanes: int) -> Reducer:
    if reduction.variance:
        return _VARIANCES[reduction.variance](reduction, numbers, lanes)
    if not reduction.missing:
        return _family(reduction)(reduction, numbers, lanes)
    if reduction.missing.tracked_by == "key":
        keyed = FiniteExtreme if reduction.source.is_float else KeyedExtreme
        return keyed(reduction, numbers, lanes)
    divisor = "counted" if reduction.divisor == "present" else reduction.divisor
    inner = make_reducer(reduction._replace(missing=None, divisor=divisor), numbers, lanes)
    return Counted(reduction, inner)


def _family(reduction: AccumulatorSpec) -> type[Reducer]:
    if reduction.index_type:
        return NoNanArgExtreme if reduction.nans == "assume_none" else ArgExtreme
    if reduction.adds_pairs:
        return PairedSum
    if reduction.is_unzipped:
        return UnzippedSum
    if reduction.kind == "sum" and reduction.quantized:
        return QuantizedSum
    if reduction.kind == "sum":
        return FloatSum if reduction.source.is_float else IntegerSum
    if reduction.kind == "lp":
        if reduction.is_idempotent:
            return InfinityNorm
        if reduction.power == 1:
            return AbsoluteSum
        return ScaledNorm if reduction.two_words else PowerSum
    if reduction.nans == "assume_none":
        return NoNanExtreme
    return HalfExtreme if reduction.accumulator in (F16, BF16) else Extreme
