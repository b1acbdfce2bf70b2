"""Checks the arguments of the activations and their gradients, and infers their results."""

from __future__ import annotations

import math
import numbers
from typing import Any

from lanewise._core.activation import Activation, traits_of
from lanewise._core.dtypes import BF16, F16, F32, F64, NUMBERS, DType
from lanewise._ops import checks
from lanewise._plan.calls import Call

_LARGEST_EXPONENT = {F16: 15, BF16: 127, F32: 127}


def activation(call: Call, quant: Any, out_quant: Any, **parameters: Any) -> Activation:
    (x,) = call.inputs
    checks.takes("x", x, NUMBERS, call.name)
    if quantization := checks.quantization(x.dtype, quant, out_quant):
        # Parameters are real numbers here, as the values that x stands for are.
        checked = _parameters(parameters, F64, F64)
        return _allocatable(Activation(call.name, (x,), x.dtype, checked, quantization))
    result = x.dtype if traits_of(call.name).keeps_integers else _as_float(x.dtype, call)
    checked = _parameters(parameters, x.dtype, result)
    return _allocatable(Activation(call.name, (x,), result, checked))


def gradient(call: Call, **parameters: Any) -> Activation:
    dy, x = call.inputs
    checks.takes("dy", dy, NUMBERS, call.name)
    checks.takes("x", x, NUMBERS, call.name)
    if dy.shape != x.shape:
        raise ValueError(f"dy has shape {dy.shape}; it must have the shape of x, {x.shape}")
    result = _as_float(x.dtype, call)
    if _as_float(dy.dtype, call) != result:
        raise TypeError(f"dy has dtype {dy.dtype} and x has {x.dtype}; convert both to one dtype")
    if dy.dtype == x.dtype and traits_of(call.name).keeps_integers:
        result = x.dtype
    checked = _parameters(parameters, x.dtype, result)
    return _allocatable(Activation(call.name, (dy, x), result, checked))


def _as_float(dtype: DType, call: Call) -> DType:
    return dtype if dtype.is_float else F64 if call.has_64_bits else F32


def _allocatable(operation: Activation) -> Activation:
    checks.allocatable(operation.outputs[0])
    return operation


def _parameters(given: dict[str, Any], source: DType, result: DType) -> tuple[float, ...]:
    working = F64 if result == F64 else F32

    def checked(name: str, value: Any) -> float:
        if name == "eps":
            return -math.inf if value is None else _rounded(_eps(value), working)
        if name == "alpha":
            return _alpha(value, working)
        return _bound(value, name, source, result)

    return tuple(checked(name, value) for name, value in given.items())


def _eps(value: Any) -> float:
    eps = checks.real_number(value, "eps")
    if not 0 <= eps <= 0.5:
        raise ValueError(f"eps={value!r} must be from 0 to 0.5, or None")
    return eps


def _alpha(value: Any, working: DType) -> float:
    alpha = _rounded(checks.real_number(value, "alpha"), working)
    if not math.isfinite(alpha):
        raise ValueError(f"alpha={value!r} must be finite in {working}")
    return alpha


def _bound(value: Any, name: str, source: DType, result: DType) -> float:
    bound = checks.real_number(value, name)
    if math.isnan(bound):
        raise ValueError(f"{name}={value!r} must not be NaN; an infinity sets no bound")
    if not (source.is_float or math.isinf(bound) or bound.is_integer()):
        raise ValueError(
            f"{name}={value!r} must be whole or infinite, since x has dtype {source}; "
            "or convert x to a float"
        )
    if result.is_float:
        return _rounded(bound, result)
    # A float cannot hold every 64-bit integer.
    exact = int(value) if isinstance(value, numbers.Integral) else bound
    return int(min(max(exact, result.lowest), result.highest))


def _rounded(number: float, dtype: DType) -> float:
    """The nearest value of a float type, in one rounding."""
    if dtype == F64 or not math.isfinite(number):
        return number
    largest = _LARGEST_EXPONENT[dtype]
    exponent = min(max(math.frexp(number)[1] - 1, 1 - largest), largest)
    spacing, overflow = 2.0 ** (exponent - dtype.mantissa_bits), 2.0 ** (largest + 1)
    size = round(min(abs(number), overflow) / spacing) * spacing
    return math.copysign(math.inf if size == overflow else size, number)
