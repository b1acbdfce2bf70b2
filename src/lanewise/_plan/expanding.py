"""Enters the kernel that expands small windows in the registry, for the functions with indices."""

from __future__ import annotations

import functools

from lanewise._core.dtypes import BOOL, FLOATS, NUMBERS
from lanewise._core.indexed import Indexed
from lanewise._cpu.expanding.guesses import launches
from lanewise._plan import indexed, registry, sweeping
from lanewise._plan.registry import Binding, Kernel, Request, Runner
from lanewise._runtime import launcher
from lanewise._runtime.steps import until_one_succeeds

_FEWEST_CELLS = 1 << 14  # Below this, a wrong guess costs as much as a right one saves.


def bind(request: Request) -> Binding | None:
    operation, (result,) = request.operation, request.outputs
    assert isinstance(operation, Indexed) and result
    if result.size < _FEWEST_CELLS and not request.insists:
        return None
    guesses = list(launches(operation, result, request.target))
    if not guesses or not (general := sweeping.bind(request) or indexed.bind(request)):
        return None

    def load() -> Runner:
        loaders = [functools.partial(launcher.prepare, guess, request.alone) for guess in guesses]
        return until_one_succeeds(*loaders, general.load)

    return general._replace(recipes=[guess.recipe for guess in guesses[:1]], load=load)


def register() -> None:
    for op, dtypes in (("max_unpool", (*NUMBERS, BOOL)), ("max_pool_grad", FLOATS)):
        names = tuple(dtype.name for dtype in dtypes)
        registry.add(Kernel(op, "cpu", names, None, "index_windows", bind), first=True)
