"""Sizes `pool_powers`: a norm as a `sum_pool`, so that each cell's real power is taken once."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from lanewise._codegen.cpu.sizing import cpu_launch, lanes_within
from lanewise._codegen.cpu.tiling import ScratchPlan
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import F64, DType
from lanewise._core.layout import Layout, dense
from lanewise._core.target import Target
from lanewise._dispatch import staging
from lanewise._dispatch.binding import program_for
from lanewise._dispatch.registry import Request
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.pool.options import PoolOptions
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Program, Slot, Step, sequence

POWERS_IN_A_TASK = 4096
# Within these, no power of a float32 leaves float64's range, and no root magnifies its error much.
_LEAST_P, _MOST_P = 1 / 16, 6
_MOST_CELLS = 1 << 16  # A tile holds a few windows.


class PowerSpec(NamedTuple):
    source: DType
    result: DType
    lanes: int


class PowerParameters(NamedTuple):
    count: Parameter
    exponent: Parameter


def bind(request: Request) -> Program | None:
    pooling: Pooling = request.operation
    options, p = pooling.options, pooling.options.p
    is_plain = options == PoolOptions("lp", options.source, options.result, p=p)
    is_narrow = max(options.source.bits, options.result.bits) <= 32
    is_small = math.prod(min(w.extent, w.length) for w in pooling.windows) <= _MOST_CELLS
    if is_plain and is_narrow and is_small and p % 1 and _LEAST_P <= p <= _MOST_P:
        return staging.program(request, _by_powers)
    return None


def _by_powers(request: Request) -> Program | None:
    pooling: Pooling = request.operation
    (x,), y, scratch, target = pooling.inputs, request.result, ScratchPlan(), request.target
    if not (x.is_like(dense(x.shape, x.dtype, x.order)) and y.is_like(pooling.outputs[0])):
        return None
    powers = dense(x.shape, F64, x.order)
    adding = replace(
        pooling, name="sum_pool", inputs=(powers,), options=PoolOptions("sum", F64, F64)
    )
    (sums,), p = adding.outputs, pooling.options.p
    places = scratch.reserve(powers), scratch.reserve(sums)
    return sequence(
        [
            _raising(x, p, F64, target).placed([Slot(0), places[0]]),
            program_for(adding, None, target).placed(places, scratch.size),
            _raising(sums, 1 / p, y.dtype, target).placed([places[1], Slot(1)]),
        ]
    )


def _raising(x: Layout, exponent: float, result: DType, target: Target) -> Program:
    if not x.size:
        return Program()
    # Four vectors at once hide the latency of the series.
    spec = PowerSpec(x.dtype, result, lanes_within(4 * target.lanes(64), x.size))
    parameters, tasks = PowerParameters(x.size, exponent), ceil_div(x.size, POWERS_IN_A_TASK)
    launch = cpu_launch(f"{__package__}.raise_cells", spec, parameters, target, tasks, 64 * x.size)
    return Program((Step(launch, (Slot(0), Slot(1))),))
