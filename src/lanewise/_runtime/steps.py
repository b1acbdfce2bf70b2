"""A runner as a list of native jobs, for callers that cannot come back to Python between them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from lanewise._runtime import launcher

Runner = TypeVar("Runner", bound=Callable[..., object])


class Step(NamedTuple):
    job: bytes  # As `launcher.prepare` packs it.
    arrays: tuple[int, ...]  # Which of the call's inputs and outputs the kernel is given.
    is_retry: bool = False  # Whether it runs only if the step before it returned a status.
    fault: str = ""  # The error that a status means, if it means one.


class NeedsPython(Exception):
    """A runner does more than launch kernels, and does not say what."""


def with_steps(run: Runner, steps: Callable[[tuple[int, ...]], Iterable[Step]]) -> Runner:
    """Records what a Python function around some launches does, given its arrays' numbers."""
    run.__dict__["steps"] = steps
    return run


def steps_of(run: Any, arrays: Sequence[int]) -> list[Step]:
    """Takes what `launcher.prepare` or `with_steps` returned. The arrays must be dense."""
    if hasattr(run, "steps"):
        return list(run.steps(tuple(arrays)))
    # A job that can use workers is wrapped in a function that starts them.
    is_wrapped = inspect.isfunction(run) and run.__module__ == launcher.__name__
    for call in inspect.getclosurevars(run).nonlocals.values() if is_wrapped else [run]:
        if isinstance(call, functools.partial) and call.func is launcher.builtin("launch"):
            return [Step(call.args[0], tuple(arrays))]
    raise NeedsPython(run)


def until_one_succeeds(*loaders: Callable[[], Callable[..., object]]) -> Callable[..., object]:
    """Runs single kernels in turn while they return a status. Only the first is loaded now."""
    first, others = loaders[0](), list(map(functools.cache, loaders[1:]))

    def steps(arrays: tuple[int, ...]) -> list[Step]:
        retries = (step for load in others for step in steps_of(load(), arrays))
        return [*steps_of(first, arrays), *(step._replace(is_retry=True) for step in retries)]

    return with_steps(
        lambda *arrays: first(*arrays) and all(load()(*arrays) for load in others), steps
    )
