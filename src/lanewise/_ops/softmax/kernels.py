"""The softmaxes' kernels, in the order in which they are tried."""

from __future__ import annotations

from lanewise._core.dtypes import NUMBERS
from lanewise._dispatch.registry import built_in, sized_by
from lanewise._ops.softmax.cpu import sizing

_OPS = ("softmax", "log_softmax", "softmax_grad", "log_softmax_grad")

KERNELS = [
    *built_in("softmax_rows", _OPS, NUMBERS, sizing.by_rows),
    *built_in("softmax_columns", _OPS, NUMBERS, sizing.by_columns),
    *built_in("cuda_softmax", _OPS, NUMBERS, sized_by(f"{__package__}.cuda.sizing")),
]
