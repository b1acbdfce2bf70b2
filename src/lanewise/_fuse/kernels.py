"""The kernel of fused functions, which is the program that their schedule makes."""

from __future__ import annotations

from lanewise._core.dtypes import BY_NAME
from lanewise._dispatch.registry import Request, built_in
from lanewise._fuse.lowering import Context
from lanewise._fuse.operation import Fused
from lanewise._fuse.schedule import Schedule
from lanewise._runtime.program import Program


def schedule(request: Request) -> Schedule:
    fused: Fused = request.operation
    arrays = [*fused.inputs, *filter(None, request.outputs)]
    region = None if fused.whole_axes else request.region
    return Schedule(fused.graph, arrays, Context(request.target, fused.words), region)


def _bind(request: Request) -> Program:
    return schedule(request).program._replace(constants=request.operation.constants)


KERNELS = [
    *built_in("fused", ["fuse"], BY_NAME.values(), _bind, takes_regions=True),
    *built_in("cuda_fused", ["fuse"], BY_NAME.values(), _bind),
]
