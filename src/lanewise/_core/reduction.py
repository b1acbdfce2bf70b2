"""What a window's cells are reduced to, and the arithmetic that is exact enough for it."""

from __future__ import annotations

import functools
import math
from typing import Literal, NamedTuple

from lanewise._core.dtypes import F16, F32, F64, DType, Quantization, integer
from lanewise._core.target import Target

EXACT_DIVISOR_LIMIT = 1 << 31
# Below these, a rounded float quotient still falls on the right side of every tie.
_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 1 << 21, 1 << 50
_MOST_PLAIN_POWER = 6  # Which keeps a power of any float32 inside float64's range.


class Statistic(NamedTuple):
    """What the caller asked for."""

    kind: Literal["max", "min", "sum", "avg", "lp", "mode"]
    source: DType
    result: DType
    omit_nan: bool = False
    divisor: str | float = "valid"
    rounding: str = "half_even"
    p: float = 2.0
    is_adaptive: bool = False  # Whether the window sizes follow from the shape.
    is_global: bool = False  # Which is held to 2 ULP, where others have 16.
    quantization: Quantization | None = None
    index_type: DType | None = None  # If indices are wanted.
    has_long_indices: bool = False  # Whether 31 bits are too few for a plane's elements.

    @property
    def identity(self) -> float:
        """The result of a window that holds no cell."""
        zero = self.quantization.out_zero if self.quantization else 0
        return {"max": self.result.lowest, "min": self.result.highest}.get(self.kind, zero)


class Reduction(NamedTuple):
    """How a kernel computes a statistic. All of it is baked in."""

    kind: Literal["max", "min", "sum", "lp"]
    source: DType
    result: DType
    accumulator: DType
    # "screen" assumes that there is none, and makes the kernel report if there was.
    nans: Literal["propagate", "omit", "screen"] = "propagate"
    # A constant; "given" at run time; "counted" by position; the cells "present", not NaN.
    divisor: int | Literal["given", "counted", "present"] | None = None
    quotient: DType | None = None  # The type that divides; None is exact integer division.
    rounding: str = ""
    two_words: bool = False  # A compensated float sum, or an integer one in two limbs.
    pre_add: int = 1  # So many floats may be added before they are widened.
    power: float = 0  # A norm's p, or 0 if it is given at run time.
    index_type: DType | None = None
    # "shifted" takes only the zero points into account; "rescaled", the scales too.
    quantized: Literal["shifted", "rescaled"] | None = None
    is_unzipped: bool = False  # Whether states hold even lanes first. Then no lanes may meet.

    def lanes(self, target: Target) -> int:
        """Two registers of 64-bit sums are fed by one load of anything narrower."""
        if self.is_unzipped:
            return target.lanes(self.source.bits)
        return target.lanes(max(self.source.bits, min(self.accumulator.bits, 32)))

    @property
    def parts(self) -> int:
        """How many accumulators make up one partial result."""
        return (
            1
            + bool(self.two_words or self.index_type)
            + (self.kind == "sum" and self.nans == "omit")
        )

    @property
    def state_bytes(self) -> int:
        return self.parts * self.accumulator.itemsize

    @property
    def is_light(self) -> bool:
        """Whether combining is few enough instructions to be worth unrolling."""
        return not (self.kind == "lp" and self.two_words and self.power == 0)

    @property
    def is_idempotent(self) -> bool:
        """Whether reading a cell twice changes nothing."""
        return self.kind in ("max", "min") or self.power == math.inf


class Workload(NamedTuple):
    """What the choice of arithmetic needs to know of the windows and the strategy."""

    cells: int  # The most in one window.
    depth: int  # The most additions between a cell and its result.
    counted: int | None  # What every window counts, if that is the same for all.
    bakes_count: bool


def choose_reduction(statistic: Statistic, load: Workload, *, screen: bool) -> Reduction:
    if statistic.kind == "max" or statistic.kind == "min":
        return _extreme(statistic.kind, statistic, screen)
    if statistic.kind == "lp":
        return _norm(statistic, load)
    if statistic.quantization:
        total = _quantized_sum(statistic, statistic.quantization, load)
    else:
        total = (_float_sum if statistic.source.is_float else _integer_sum)(statistic, load)
    return total._replace(divisor=_divisor(statistic, load))


def can_screen(statistic: Statistic) -> bool:
    return statistic.kind in ("max", "min") and statistic.source in (F32, F64)


def extremes_keep_nan(target: Target) -> bool:
    """Whether the instructions for a float maximum and minimum give NaN if either operand is."""
    return target.arch == "aarch64"


def gains_by_screening(statistic: Statistic, target: Target) -> bool:
    """Where a plain maximum is exact already, only the search for its index is spared work."""
    return can_screen(statistic) and bool(statistic.index_type or not extremes_keep_nan(target))


def _extreme(kind: Literal["max", "min"], statistic: Statistic, screen: bool) -> Reduction:
    source, scales = statistic.source, statistic.quantization
    extreme = Reduction(kind, source, source, source, index_type=statistic.index_type)
    if screen:
        extreme = extreme._replace(nans="screen")
    elif source.is_float and statistic.omit_nan:
        extreme = extreme._replace(nans="omit")
    if scales and scales[:2] != scales[2:]:
        extreme = extreme._replace(quantized="rescaled")
    if not statistic.index_type:
        return extreme
    # A key shares its lanes with an index, so it is as wide.
    bits = 64 if statistic.has_long_indices else max(source.bits, 32)
    key = integer(bits, signed=source.is_float or source.is_signed)
    return extreme._replace(accumulator={32: F32, 64: F64}[bits] if screen else key)


def _quantized_sum(statistic: Statistic, scales: Quantization, load: Workload) -> Reduction:
    # Cells less their zero point are signed, and have a bit more.
    centred = statistic._replace(source=DType("int9", "int", 9))
    total = _integer_sum(centred, load)._replace(source=statistic.source, quantized="shifted")
    if (
        scales.scale == scales.out_scale
        and isinstance(statistic.divisor, str)
        and _cancels(scales.scale)
    ):
        return total
    return total._replace(quantized="rescaled", quotient=F64)


@functools.lru_cache(maxsize=64)
def _cancels(scale: float) -> bool:
    """Whether float64 gives back every mean that rounding could tip, after `* scale / scale`."""
    return all(halves / 2 * scale / scale == halves / 2 for halves in range(511))


def run_time_number(statistic: Statistic, count: int | None) -> float:
    """The divisor that is "given", or a norm's p."""
    if statistic.kind == "lp":
        return statistic.p
    return float(count or 1) if isinstance(statistic.divisor, str) else statistic.divisor


def _divisor(
    statistic: Statistic, load: Workload
) -> int | Literal["given", "counted", "present"] | None:
    if statistic.kind == "sum":
        return None
    if not isinstance(statistic.divisor, str):
        return "given"
    if statistic.omit_nan and statistic.source.is_float and statistic.divisor == "valid":
        return "present"
    if load.counted is None:
        return "counted"
    return load.counted if load.bakes_count else "given"


def _float_sum(statistic: Statistic, load: Workload) -> Reduction:
    source, result = statistic.source, statistic.result
    # Each addition may cost one ULP of the window's mean magnitude, and the division another.
    budget = 0.5 if result.bits == 16 else 1 if statistic.is_global else 14

    def suffices(accumulator: DType) -> bool:
        return load.depth <= budget * 2.0 ** (accumulator.mantissa_bits - result.mantissa_bits)

    nans: Literal["omit", "propagate"] = "omit" if statistic.omit_nan else "propagate"
    total = Reduction("sum", source, result, F64, nans, quotient=F64)
    ordinary_divisor = isinstance(statistic.divisor, str) or 1e-30 < abs(statistic.divisor) < 1e30
    narrow = source != F64 and result != F64
    if narrow and suffices(F32) and load.cells < 1 << 24 and ordinary_divisor:
        return total._replace(accumulator=F32, quotient=F32)
    if not narrow and suffices(F64):
        return total
    # Widening as it loads costs less than one addition saves; compensating costs more.
    return total._replace(two_words=not narrow, pre_add=2 - narrow if statistic.is_global else 8)


def _integer_sum(statistic: Statistic, load: Workload) -> Reduction:
    source, result = statistic.source, statistic.result
    bound = load.cells << source.bits
    bits = next((bits for bits in (16, 32) if bound <= 1 << bits), 64)
    total = Reduction("sum", source, result, integer(bits, signed=source.is_signed))
    if statistic.kind == "sum" and not result.is_float:
        return total
    total = total._replace(two_words=bound > 1 << 63)
    divisor = 1 if isinstance(statistic.divisor, str) else statistic.divisor
    is_whole = divisor % 1 == 0 and abs(divisor) < EXACT_DIVISOR_LIMIT
    fits_float32 = bound <= _EXACT_IN_FLOAT32 and is_whole and abs(divisor) <= _EXACT_IN_FLOAT32
    if result.is_float:
        return total._replace(quotient=F32 if fits_float32 and result != F64 else F64)
    total = total._replace(rounding=statistic.rounding)
    constant = _divisor(statistic, load)
    # Dividing by a constant is a multiplication, which vectors have up to 32 bits.
    if isinstance(constant, int) and (bits < 64 or constant.bit_count() == 1):
        return total
    if fits_float32:
        return total._replace(quotient=F32)
    return total._replace(quotient=F64) if bound <= _EXACT_IN_FLOAT64 or not is_whole else total


def _norm(statistic: Statistic, load: Workload) -> Reduction:
    source, result, p = statistic.source, statistic.result, statistic.p
    if p == math.inf:
        return Reduction("lp", source, result, F64 if result == F64 else F32, power=p)
    if p == 1:
        total = _float_sum(statistic._replace(source=result), load)
        return total._replace(kind="lp", source=source, quotient=None, power=1)
    if p % 1 == 0 and p <= _MOST_PLAIN_POWER and source != F64:
        small = source == F16 and p == 2 and load.depth <= 4096
        return Reduction("lp", source, result, F32 if small else F64, power=int(p))
    return Reduction("lp", source, result, F64, two_words=True, power=2 if p == 2 else 0)
