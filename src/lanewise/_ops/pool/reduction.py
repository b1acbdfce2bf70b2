"""Chooses the narrowest accumulator that keeps a pooling's error bound."""

from __future__ import annotations

import functools
import math
from typing import Literal, NamedTuple

from lanewise._core.dtypes import F16, F32, F64, DType, Quantization, integer
from lanewise._core.target import Target
from lanewise._ops.pool.options import PoolOptions
from lanewise._runtime.parameters import Parameter

EXACT_DIVISOR_LIMIT = 1 << 31
# Below these, a rounded float quotient still falls on the right side of every tie.
_EXACT_IN_FLOAT32, EXACT_IN_FLOAT64 = 1 << 21, 1 << 50
_MOST_PLAIN_POWER = 6  # Up to this p, any float32's power fits in float64.
# A constant; "given" at run time; "counted" by position; the cells "present", not missing.
Divisor = int | Literal["given", "counted", "present"] | None
# Shifted sums of squares lose up to `cells * depth` roundings. So many keep the variance's bound.
_MOST_SHIFTED_IN_FLOAT32, _MOST_SHIFTED_IN_FLOAT64 = 1 << 34, 1 << 21


class Missing(NamedTuple):
    """Which cells a kernel leaves out, and how it tracks how many are left."""

    nodata: bool
    nan: bool
    # By a "count"; by a "flag", if any is enough; or, with no such part, by an extreme's "key".
    tracked_by: Literal["count", "flag", "key"] = "count"


class GapParameters(NamedTuple):
    """What a kernel with `Missing` cells takes at run time."""

    nodata: Parameter  # Its bits, as are the gap's.
    gap: Parameter
    min_count: Parameter
    ddof: Parameter

    @staticmethod
    def of(options: PoolOptions) -> GapParameters:
        nodata = options.source.bits_of(options.nodata or 0)
        return GapParameters(nodata, options.gap_bits, options.min_count, options.ddof)


class AccumulatorSpec(NamedTuple):
    """How a kernel accumulates a window. All of it is baked in."""

    kind: Literal["max", "min", "sum", "lp", "var", "std"]
    source: DType
    result: DType
    accumulator: DType
    # With "assume_none", the kernel ignores NaN and returns status 1 if it saw one. A sum then
    # assumes that nothing overflows.
    nans: Literal["propagate", "omit", "assume_none"] = "propagate"
    divisor: Divisor = None
    quotient: DType | None = None  # The type that divides; None is exact integer division.
    rounding: str = ""
    two_words: bool = False  # A compensated float sum, or an integer one in two limbs.
    pre_add: int = 1  # How many floats may be added before widening.
    adds_pairs: bool = False  # Whether those are two, and their overflow must not show.
    power: float = 0  # A norm's p, or 0 if it is given at run time.
    index_type: DType | None = None
    # "shifted" takes only the zero points into account; "rescaled", the scales too. So does
    # "estimated", but it tries float32 first.
    quantized: Literal["shifted", "rescaled", "estimated"] | None = None
    is_unzipped: bool = False  # Whether states hold even lanes, then odd. Lanes must not mix.
    missing: Missing | None = None  # Every variance has it, since it counts its cells.
    variance: Literal["exact", "shifted", "merged", "anchored"] | None = None

    def lanes(self, target: Target) -> int:
        """Lanes per vector. 64-bit sums of narrower cells take two registers for each load."""
        if self.is_unzipped:
            return target.lanes(self.source.bits)
        if self.variance:
            return target.lanes(64)
        return target.lanes(max(self.source.bits, min(self.accumulator.bits, 32)))

    @property
    def parts(self) -> int:
        """How many accumulators make up one partial result."""
        if self.variance:
            return {"anchored": 2, "exact": 3}.get(self.variance, 4)
        has_count = self.kind == "sum" and self.nans == "omit"
        has_count |= bool(self.missing and self.missing.tracked_by != "key")
        return 1 + bool(self.two_words or self.index_type) + has_count

    @property
    def state_bytes(self) -> int:
        return self.parts * self.accumulator.itemsize

    @property
    def is_cheap(self) -> bool:
        """Whether combining is few enough instructions to be worth unrolling."""
        return not (self.kind == "lp" and self.two_words and self.power == 0)

    @property
    def is_idempotent(self) -> bool:
        """Whether reading a cell twice changes nothing."""
        if self.missing and self.missing.tracked_by == "count":
            return False
        return self.kind in ("max", "min") or self.power == math.inf

    @property
    def has_padding_cell(self) -> bool:
        """Whether some value of a cell changes no result. If none does, padding needs masks."""
        return not self.missing or self.missing.nodata or self.missing.nan


class Workload(NamedTuple):
    """What the choice of arithmetic needs to know of the windows and the strategy."""

    cells: int  # The most in one window.
    depth: int  # The most additions between a cell and its result.
    counted: int | None  # What every window counts, if that is the same for all.
    bakes_count: bool


def choose_reduction(
    options: PoolOptions, load: Workload, *, assume_no_nan: bool
) -> AccumulatorSpec:
    if options.kind == "var" or options.kind == "std":
        return _variance(options.kind, options, load)
    if options.min_count or (options.kind == "lp" and options.omit_nan):
        plain = _ignoring_gaps(options._replace(omit_nan=False), load, assume_no_nan)
        return _with_gaps(plain, options, load)
    return _ignoring_gaps(options, load, assume_no_nan)


def _missing(options: PoolOptions) -> Missing:
    return Missing(options.nodata is not None, options.omit_nan and options.source.is_float)


def _with_gaps(plain: AccumulatorSpec, options: PoolOptions, load: Workload) -> AccumulatorSpec:
    """Adds a count to the state, and widens the accumulator if a count would not fit."""
    missing, accumulator = _missing(options), plain.accumulator
    if not (options.min_count or missing.nan):
        return plain
    if plain.is_idempotent and options.min_count <= 1:
        has_keys = plain.nans == "assume_none" or options.source.kind in ("int", "uint")
        is_keyed = has_keys and options.may_key_nodata and plain.kind != "lp"
        return plain._replace(missing=missing._replace(tracked_by="key" if is_keyed else "flag"))
    bits = next((bits for bits in (8, 16, 32) if load.cells < (1 << bits) - 1), 64)
    if bits > accumulator.bits:
        floats = {32: F32, 64: F64}
        signed = accumulator.is_signed
        accumulator = floats[bits] if accumulator.is_float else integer(bits, signed=signed)
    return plain._replace(missing=missing, accumulator=accumulator)


def _variance(kind: Literal["var", "std"], options: PoolOptions, load: Workload) -> AccumulatorSpec:
    source, result = options.source, options.result
    spec = AccumulatorSpec(kind, source, result, F64, missing=_missing(options))
    if not source.is_float and load.cells << 2 * source.bits <= 1 << 53:
        return spec._replace(variance="exact")
    most = _MOST_SHIFTED_IN_FLOAT64 if result == F64 else _MOST_SHIFTED_IN_FLOAT32
    return spec._replace(variance="shifted" if load.cells * load.depth <= most else "merged")


def _ignoring_gaps(options: PoolOptions, load: Workload, assume_no_nan: bool) -> AccumulatorSpec:
    if options.kind == "max" or options.kind == "min":
        return _extreme(options.kind, options, assume_no_nan)
    if options.kind == "lp":
        return _norm(options, load)
    if options.quantization:
        total = _quantized_sum(options, options.quantization, load)
    else:
        total = (_float_sum if options.source.is_float else _integer_sum)(options, load)
    return total._replace(divisor=_divisor(options, load))


def _extreme(
    kind: Literal["max", "min"], options: PoolOptions, assume_no_nan: bool
) -> AccumulatorSpec:
    source, scales = options.source, options.quantization
    extreme = AccumulatorSpec(kind, source, source, source, index_type=options.index_type)
    if assume_no_nan:
        extreme = extreme._replace(nans="assume_none")
    elif source.is_float and options.omit_nan:
        extreme = extreme._replace(nans="omit")
    if scales and scales[:2] != scales[2:]:
        extreme = extreme._replace(quantized="rescaled")
    if not options.index_type:
        return extreme
    # Keys and indices are selected by the same masks, so they are equally wide.
    bits = 64 if options.has_long_indices else max(source.bits, 32)
    key = integer(bits, signed=source.is_float or source.is_signed)
    return extreme._replace(accumulator={32: F32, 64: F64}[bits] if assume_no_nan else key)


def _quantized_sum(options: PoolOptions, scales: Quantization, load: Workload) -> AccumulatorSpec:
    # Subtracting the zero point makes 8-bit cells signed 9-bit ones.
    centred = options._replace(source=DType("int9", "int", 9))
    total = _integer_sum(centred, load)._replace(source=options.source, quantized="shifted")
    same_scale = scales.scale == scales.out_scale
    if same_scale and isinstance(options.divisor, str) and _cancels(scales.scale):
        return total
    is_moderate = 1e-6 < scales.scale / scales.out_scale < 1e6 and 1e-200 < scales.scale < 1e200
    is_short = isinstance(options.divisor, str) and load.cells << 9 <= _EXACT_IN_FLOAT32
    often_ties = options.rounding == "trunc" or (same_scale and (load.counted or 1) % 2 == 0)
    if is_moderate and is_short and not often_ties:
        return total._replace(quantized="estimated", quotient=F32)
    return total._replace(quantized="rescaled", quotient=F64)


@functools.lru_cache(maxsize=64)
def _cancels(scale: float) -> bool:
    """Whether `x * scale / scale == x` in float64, for every mean that is whole or a tie."""
    return all(halves / 2 * scale / scale == halves / 2 for halves in range(511))


def _divisor(options: PoolOptions, load: Workload) -> Divisor:
    if options.kind == "sum":
        return None
    if not isinstance(options.divisor, str):
        return "given"
    omits = options.min_count or (options.omit_nan and options.source.is_float)
    if omits and options.divisor == "valid":
        return "present"
    if load.counted is None:
        return "counted"
    return load.counted if load.bakes_count else "given"


def _float_sum(options: PoolOptions, load: Workload) -> AccumulatorSpec:
    source, result = options.source, options.result
    # Each addition may cost one ULP of the window's mean magnitude, and the division another.
    budget = 0.5 if result.bits == 16 else 1 if options.is_global else 14

    def suffices(accumulator: DType) -> bool:
        return load.depth <= budget * 2.0 ** (accumulator.mantissa_bits - result.mantissa_bits)

    nans: Literal["omit", "propagate"] = "omit" if options.omit_nan else "propagate"
    total = AccumulatorSpec("sum", source, result, F64, nans, quotient=F64)
    ordinary_divisor = isinstance(options.divisor, str) or 1e-30 < abs(options.divisor) < 1e30
    narrow = source != F64 and result != F64
    if narrow and suffices(F32) and load.cells < 1 << 24 and ordinary_divisor:
        return total._replace(accumulator=F32, quotient=F32)
    if not narrow and suffices(F64):
        return total
    # Add a few cells before widening or compensating, as far as the error bound allows.
    return total._replace(two_words=not narrow, pre_add=2 - narrow if options.is_global else 8)


def _integer_sum(options: PoolOptions, load: Workload) -> AccumulatorSpec:
    source, result = options.source, options.result
    bound = load.cells << source.bits
    bits = next((bits for bits in (16, 32) if bound <= 1 << bits), 64)
    total = AccumulatorSpec("sum", source, result, integer(bits, signed=source.is_signed))
    if options.kind == "sum" and not result.is_float:
        return total
    total = total._replace(two_words=bound > 1 << 63)
    divisor = 1 if isinstance(options.divisor, str) else options.divisor
    is_whole = divisor % 1 == 0 and abs(divisor) < EXACT_DIVISOR_LIMIT
    fits_float32 = bound <= _EXACT_IN_FLOAT32 and is_whole and abs(divisor) <= _EXACT_IN_FLOAT32
    if result.is_float:
        return total._replace(quotient=F32 if fits_float32 and result != F64 else F64)
    total = total._replace(rounding=options.rounding)
    constant = _divisor(options, load)
    # Dividing by a constant is a multiplication, which vectors have up to 32 bits.
    if isinstance(constant, int) and (bits < 64 or constant.bit_count() == 1):
        return total
    if fits_float32:
        return total._replace(quotient=F32)
    return total._replace(quotient=F64) if bound <= EXACT_IN_FLOAT64 or not is_whole else total


def _norm(options: PoolOptions, load: Workload) -> AccumulatorSpec:
    source, result, p = options.source, options.result, options.p
    if p == math.inf:
        return AccumulatorSpec("lp", source, result, F64 if result == F64 else F32, power=p)
    if p == 1:
        total = _float_sum(options._replace(source=result), load)
        return total._replace(kind="lp", source=source, quotient=None, power=1)
    if p % 1 == 0 and p <= _MOST_PLAIN_POWER and source != F64:
        small = source == F16 and p == 2 and load.depth <= 4096
        return AccumulatorSpec("lp", source, result, F32 if small else F64, power=int(p))
    return AccumulatorSpec("lp", source, result, F64, two_words=True, power=2 if p == 2 else 0)
