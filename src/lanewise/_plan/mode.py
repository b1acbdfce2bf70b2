"""Enters the kernels for modes in the registry."""

from __future__ import annotations

import functools

from lanewise._core.dtypes import BOOL, NUMBERS
from lanewise._core.pooling import Pooling
from lanewise._cpu.mode.sizing import configure
from lanewise._plan import registry
from lanewise._plan.registry import Binding, Kernel, Request


def bind(compares: bool, request: Request) -> Binding | None:
    operation, (result,) = request.operation, request.outputs
    assert isinstance(operation, Pooling) and result
    launch = configure(operation, result, request.target, compares=compares)
    return launch and registry.single_launch(launch, request)


def register() -> None:
    dtypes = tuple(dtype.name for dtype in (*NUMBERS, BOOL))
    for name, compares in (("mode_pairs", True), ("mode_counts", False)):
        bind_one = functools.partial(bind, compares)
        registry.add(Kernel("mode_pool", "cpu", dtypes, None, name, bind_one))
