"""Enters the kernels for the gradients of averages in the registry."""

from __future__ import annotations

import functools
from collections.abc import Callable

from lanewise._core.dtypes import FLOATS
from lanewise._core.spreading import Spreading
from lanewise._cpu.pooling.problem import Problem
from lanewise._cpu.spreading.sizing import STRATEGIES, pooling_of
from lanewise._plan import registry
from lanewise._plan.registry import Binding, Kernel, Request
from lanewise._runtime.recipe import Launch


def bind(
    configure: Callable[[Spreading, Problem], Launch | None], request: Request
) -> Binding | None:
    operation, (result,) = request.operation, request.outputs
    assert isinstance(operation, Spreading) and result
    problem = pooling_of(operation, result, request.target)
    launch = problem and configure(operation, problem)
    return launch and registry.single_launch(launch, request)


def register() -> None:
    dtypes = tuple(dtype.name for dtype in FLOATS)
    for op in ("avg_pool_grad", "adaptive_avg_pool_grad"):
        for name, configure in STRATEGIES.items():
            bind_one = functools.partial(bind, configure)
            registry.add(Kernel(op, "cpu", dtypes, None, f"spread_{name}", bind_one))
