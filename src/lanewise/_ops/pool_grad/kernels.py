"""The kernels for the gradients of averages, in the order in which they are tried."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise._core.dtypes import FLOATS
from lanewise._core.lazy import imported
from lanewise._dispatch.registry import Request, built_in, sized_by
from lanewise._ops.pool_grad.cpu import sizing, sums_sizing
from lanewise._runtime.program import Program
from lanewise._runtime.recipe import Launch

_OPS = ("avg_pool_grad", "adaptive_avg_pool_grad")


def _bind(configure: Callable[..., Launch | None], request: Request) -> Program | None:
    problem = sizing.pooling_of(request.operation, request.result, request.target)
    return problem and request.program(configure(request.operation, problem))


def _bind_extended(request: Request) -> Program | None:
    return (
        imported(f"{__package__}.borders").bind(request) if request.operation.extensions else None
    )


KERNELS = [
    *built_in("spread_extended", ["avg_pool_grad"], FLOATS, _bind_extended, takes_regions=True),
    *built_in("cuda_spread_extended", ["avg_pool_grad"], FLOATS, _bind_extended),
    *built_in("spread_whole", _OPS, FLOATS, partial(_bind, sizing.whole_planes)),
    *built_in("spread_windows", _OPS, FLOATS, partial(_bind, sizing.small_windows)),
    *built_in("spread_planes", _OPS, FLOATS, partial(_bind, sizing.small_planes)),
    *built_in("spread_sums", _OPS, FLOATS, sums_sizing.bind, takes_regions=True),
    *built_in("spread_lines", _OPS, FLOATS, partial(_bind, sizing.lines)),
    *built_in("cuda_spread", _OPS, FLOATS, sized_by(f"{__package__}.cuda.sizing")),
]
