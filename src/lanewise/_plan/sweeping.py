"""Enters the kernel that adds in a ring of sums in the registry."""

from __future__ import annotations

import functools

from lanewise._core.dtypes import BF16, F16, F32
from lanewise._core.indexed import Indexed
from lanewise._cpu.indexed import sizing as general_sizing
from lanewise._cpu.sweeping.sizing import configure
from lanewise._plan import indexed, registry
from lanewise._plan.registry import Binding, Kernel, Request, Runner
from lanewise._runtime import launcher
from lanewise._runtime.steps import until_one_succeeds

_FEWEST_CELLS = 1 << 12  # Below this, the general kernel's sums are in cache too.


def bind(request: Request) -> Binding | None:
    operation, (result,) = request.operation, request.outputs
    assert isinstance(operation, Indexed) and result
    if operation.name != "max_pool_grad" or (result.size < _FEWEST_CELLS and not request.insists):
        return None
    launch = configure(operation, result, request.target)
    if not launch or not (general := indexed.bind(request)):
        return None
    bets = [launch]
    if general_sizing.is_sparse_sum(operation, result):  # Perhaps no two values meet at all.
        placing = general_sizing.configure(operation, result, request.target, "place")
        bets[:0] = filter(None, [placing])

    def load() -> Runner:
        loaders = [functools.partial(launcher.prepare, bet, request.alone) for bet in bets]
        return until_one_succeeds(*loaders, general.load)

    return general._replace(recipes=[bets[0].recipe], load=load)


def register() -> None:
    names = tuple(dtype.name for dtype in (F16, BF16, F32))
    registry.add(Kernel("max_pool_grad", "cpu", names, None, "index_sweep", bind), first=True)
