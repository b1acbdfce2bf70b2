"""Checks the arguments of the softmaxes and their gradients, and infers their results."""

from __future__ import annotations

from typing import Any

from lanewise._core import checks
from lanewise._dispatch.operators import Call
from lanewise._ops.softmax.operation import Softmax


def normalisation(call: Call, axis: Any) -> Softmax:
    names = ("dy", "y") if len(call.inputs) == 2 else ("x",)
    result = checks.float_result(call.name, names, call.inputs, call.has_64_bits)
    if not (ndim := len(call.inputs[0].shape)):
        raise ValueError(f"{names[-1]} has no axes; pass an array with at least one")
    operation = Softmax(
        call.name, call.inputs, result, checks.axis_number(axis, ndim, "axis", axis)
    )
    checks.allocatable(operation.outputs[0])
    return operation
