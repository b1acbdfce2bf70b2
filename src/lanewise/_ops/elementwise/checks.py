"""Checks the arguments of the activations and their gradients, and infers their results."""

from __future__ import annotations

from typing import Any

from lanewise._core import checks
from lanewise._core.dtypes import F32, F64, NUMBERS, DType
from lanewise._dispatch.operators import Call
from lanewise._ops.elementwise.definition import definition_of
from lanewise._ops.elementwise.operation import Activation


def activation(call: Call, quant: Any, out_quant: Any, **parameters: Any) -> Activation:
    (x,) = call.inputs
    checks.takes("x", x, NUMBERS, call.name)
    if quantization := checks.quantization(x.dtype, quant, out_quant):
        # Parameters are real numbers here, as the values that x stands for are.
        checked = _parameters(call.name, parameters, F64, F64)
        return _allocatable(Activation(call.name, (x,), x.dtype, checked, quantization))
    result = x.dtype if definition_of(call.name).keeps_integers else _as_float(x.dtype, call)
    checked = _parameters(call.name, parameters, x.dtype, result)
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
    if dy.dtype == x.dtype and definition_of(call.name).keeps_integers:
        result = x.dtype
    checked = _parameters(call.name, parameters, x.dtype, result)
    return _allocatable(Activation(call.name, (dy, x), result, checked))


def _as_float(dtype: DType, call: Call) -> DType:
    return dtype if dtype.is_float else F64 if call.has_64_bits else F32


def _allocatable(operation: Activation) -> Activation:
    checks.allocatable(operation.outputs[0])
    return operation


def _parameters(
    op: str, given: dict[str, Any], source: DType, result: DType
) -> tuple[float | str, ...]:
    parameters = definition_of(op).parameters
    return tuple(check(given[name], name, source, result) for name, check in parameters.items())
