"""Enters the kernels for concat and split in the registry."""

from __future__ import annotations

import functools
from collections.abc import Callable

from lanewise._core.dtypes import BY_NAME
from lanewise._core.pieces import Pieces
from lanewise._cpu.pieces.sizing import STRATEGIES, Problem
from lanewise._plan import registry
from lanewise._plan.registry import Binding, Kernel, Request, Runner
from lanewise._runtime.recipe import Launch


def bind(configure: Callable[[Problem], Launch | None], request: Request) -> Binding | None:
    operation = request.operation
    assert isinstance(operation, Pieces)
    sides = (operation.inputs, request.outputs)
    (whole,), pieces = sides if operation.is_split else sides[::-1]
    assert whole
    problem = Problem(
        operation.is_split, whole, pieces, operation.lengths, operation.axis, request.target
    )
    if not (launch := configure(problem)):
        return None
    binding = registry.single_launch(launch, request)
    if all(pieces):
        return binding

    def load_skipping() -> Runner:
        run = binding.load()
        return lambda *arrays: run(*(array for array in arrays if array is not None))

    return binding._replace(load=load_skipping)


def register() -> None:
    for op in ("concat", "split"):
        for name, configure in STRATEGIES.items():
            registry.add(
                Kernel(
                    op,
                    "cpu",
                    tuple(BY_NAME),
                    None,
                    f"copy_{name}",
                    functools.partial(bind, configure),
                )
            )
