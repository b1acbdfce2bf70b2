"""The activations' kernels, in the order in which they are tried."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise._core.dtypes import I8, NUMBERS, U8
from lanewise._dispatch.operators import OPERATORS
from lanewise._dispatch.registry import Request, built_in, sized_by
from lanewise._ops.elementwise import api
from lanewise._ops.elementwise.cpu.sizing import configure, gains_by_staging
from lanewise._ops.elementwise.quantized import QuantizedTable
from lanewise._runtime.program import Program, in_order

_bind_on_gpu = sized_by(f"{__package__}.cuda.sizing")


def _bind(request: Request) -> Program | None:
    activation = request.operation
    layouts = (*activation.inputs, request.result)
    slots = in_order(len(layouts))
    step = configure(activation.expression, layouts, slots, activation.words, request.target)
    if not request.force and gains_by_staging(step, layouts):
        return None
    return Program((step._replace(table=activation.quantization and QuantizedTable(activation)),))


def _if_quantized(bind: Callable[[Request], Program | None], request: Request) -> Program | None:
    return bind(request) if request.operation.quantization else None


_FORWARD = [op for op, entry in OPERATORS.items() if entry.function.__module__ == api.__name__]
_ALL = [op for name in _FORWARD for op in (name, f"{name}_grad")]
KERNELS = [
    *built_in("activation_table", _FORWARD, (I8, U8), partial(_if_quantized, _bind)),
    *built_in("activation", _ALL, NUMBERS, _bind),
    *built_in("cuda_activation_table", _FORWARD, (I8, U8), partial(_if_quantized, _bind_on_gpu)),
    *built_in("cuda_activation", _ALL, NUMBERS, _bind_on_gpu),
]
