"""Enters the kernel for the gradients of averages in the registry."""

from __future__ import annotations

from lanewise._core.dtypes import FLOATS
from lanewise._core.spreading import Spreading
from lanewise._cpu.spreading.sizing import configure
from lanewise._plan import mode, registry
from lanewise._plan.registry import Binding, Kernel, Request


def bind(request: Request) -> Binding | None:
    operation, (result,) = request.operation, request.outputs
    assert isinstance(operation, Spreading) and result
    launch = configure(operation, result, request.target)
    return launch and registry.single_launch(launch, request)


def register() -> None:
    mode.register()
    for op in ("avg_pool_grad", "adaptive_avg_pool_grad"):
        registry.add(
            Kernel(op, "cpu", tuple(dtype.name for dtype in FLOATS), None, "spread_lines", bind)
        )
