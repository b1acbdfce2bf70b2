"""The kinds of parameter that an activation may have.

Each checks an argument, given its name and the dtypes of x and of the result, and returns the
number that the formula gets. A string names a variant of the formula, and is baked into its kernel.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

from lanewise._core import checks
from lanewise._core.dtypes import BF16, F16, F32, F64, DType

Check: TypeAlias = Callable[[Any, str, DType, DType], float | str]

_LARGEST_EXPONENT = {F16: 15, BF16: 127, F32: 127}


def baked(check: Check, *common: float) -> Check:
    """Gives each of a few common numbers a variant of its own, named by its `str`."""

    def baking(value: Any, name: str, source: DType, result: DType) -> float | str:
        checked = check(value, name, source, result)
        return next((str(each) for each in common if each == float(value)), checked)

    return baking


def one_of(*variants: str) -> Check:
    return lambda value, name, source, result: checks.one_of(value, name, variants)


def number(value: Any, name: str, source: DType, result: DType) -> float:
    """Any number, in the precision of the arithmetic."""
    return rounded(checks.real_number(value, name), _working(result))


def finite(value: Any, name: str, source: DType, result: DType) -> float:
    """A factor or an offset, in the precision of the arithmetic."""
    if not math.isfinite(factor := number(value, name, source, result)):
        raise ValueError(f"{name}={value!r} must be finite in {_working(result)}")
    return factor


def nonzero(value: Any, name: str, source: DType, result: DType) -> float:
    """A divisor. Its reciprocal must be finite too."""
    divisor = finite(value, name, source, result)
    if not divisor or math.isinf(rounded(2 / divisor, _working(result))):
        raise ValueError(f"{name}={value!r} must not be zero, or nearly zero in {_working(result)}")
    return divisor


def nonnegative(value: Any, name: str, source: DType, result: DType) -> float:
    if (size := finite(value, name, source, result)) < 0:
        raise ValueError(f"{name}={value!r} must not be negative")
    return size


def limit(value: Any, name: str, source: DType, result: DType) -> float:
    """What an intermediate result is compared with."""
    return rounded(_not_nan(value, name), _working(result))


def element(value: Any, name: str, source: DType, result: DType) -> float:
    """Any value of the result's float type."""
    return rounded(checks.real_number(value, name), result)


def element_limit(value: Any, name: str, source: DType, result: DType) -> float:
    """What x is compared with, once it has the result's float type."""
    return rounded(_not_nan(value, name), result)


def margin(value: Any, name: str, source: DType, result: DType) -> float:
    """A distance from 0 and from 1. None becomes -inf."""
    if value is None:
        return -math.inf
    if not 0 <= checks.real_number(value, name) <= 0.5:
        raise ValueError(f"{name}={value!r} must be from 0 to 0.5, or None")
    return number(value, name, source, result)


def bound(value: Any, name: str, source: DType, result: DType) -> float:
    """A limit that x is compared with, in the dtype of the result."""
    limit = _not_nan(value, name)
    if not (source.is_float or math.isinf(limit) or limit.is_integer()):
        raise ValueError(
            f"{name}={value!r} must be whole or infinite, since x has dtype {source}; "
            "or convert x to a float"
        )
    if result.is_float:
        return rounded(limit, result)
    # A float cannot hold every 64-bit integer.
    exact = int(value) if isinstance(value, numbers.Integral) else limit
    return int(min(max(exact, result.lowest), result.highest))


def lower_bound(value: Any, name: str, source: DType, result: DType) -> float:
    return bound(-math.inf if value is None else value, name, source, result)


def upper_bound(value: Any, name: str, source: DType, result: DType) -> float:
    return bound(math.inf if value is None else value, name, source, result)


def _not_nan(value: Any, name: str) -> float:
    if math.isnan(given := checks.real_number(value, name)):
        raise ValueError(f"{name}={value!r} must not be NaN; an infinity sets no bound")
    return given


def _working(result: DType) -> DType:
    return F64 if result == F64 else F32


def rounded(number: float, dtype: DType) -> float:
    """The nearest value of a float type, in one rounding."""
    if dtype == F64 or not math.isfinite(number):
        return number
    largest = _LARGEST_EXPONENT[dtype]
    exponent = min(max(math.frexp(number)[1] - 1, 1 - largest), largest)
    spacing, overflow = 2.0 ** (exponent - dtype.mantissa_bits), 2.0 ** (largest + 1)
    size = round(min(abs(number), overflow) / spacing) * spacing
    return math.copysign(math.inf if size == overflow else size, number)
