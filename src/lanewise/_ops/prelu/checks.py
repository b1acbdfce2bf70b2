"""Checks the arguments of `prelu` and of its gradient, and infers their results."""

from __future__ import annotations

from lanewise._core import checks
from lanewise._dispatch.operators import Call
from lanewise._ops.prelu.operation import Prelu


def rectification(call: Call) -> Prelu:
    *arrays, slope = call.inputs
    names, shape = ("dy", "x")[-len(arrays) :], arrays[-1].shape
    results = [
        checks.float_result(call.name, labels, layouts, call.has_64_bits)
        for labels, layouts in ((names, arrays), (["slope"], [slope]))
    ]
    pairs = zip(slope.shape[::-1], shape[::-1], strict=False)
    if len(slope.shape) > len(shape) or any(length not in (1, wanted) for length, wanted in pairs):
        raise ValueError(
            f"slope has shape {slope.shape}, which does not broadcast to the shape of x, {shape}; "
            "axes are matched from the last, so give it length 1 on those that share a slope"
        )
    operation = Prelu(call.name, call.inputs, tuple(results[: len(arrays)]))
    for output in operation.outputs:
        checks.allocatable(output)
    return operation
