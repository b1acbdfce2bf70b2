"""Puts our kernels in place of PyTorch's CPU kernels, below autograd, and takes them out again."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import torch

from lanewise.torch import _dispatcher, _policy
from lanewise.torch._dispatcher import has_tangent, is_plain
from lanewise.torch._routes import Plan, Route
from lanewise.torch._translations import ATEN, Translation, require

# Takes an operator's arguments. Returns its result, or None to leave the call to PyTorch.
Attempt: TypeAlias = Callable[[tuple[Any, ...]], Any]

_lock = threading.RLock()
_requests: list[Acceleration] = []  # The newest decides.
_library: Any = None
_taken: Counter[str] = Counter()
_left: Counter[str] = Counter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Calls(NamedTuple):
    taken: int
    left: int


class Acceleration:
    """What `accelerate` returns. Leaving a `with` block undoes it."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._start = _taken.copy(), _left.copy()
        self._end = _taken, _left

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        lines = [f"{name}: {n.taken} taken, {n.left} left" for name, n in self.report().items()]
        state = ("on" if self.enabled else "off") if self in _requests else "undone"
        return "\n  ".join([f"<lanewise acceleration, {state}", *lines]) + ">"

    def undo(self) -> None:
        """Withdraws this request. The newest one that remains, if any, applies again."""
        with _lock:
            if self in _requests:
                _requests.remove(self)
                self._end = _taken.copy(), _left.copy()
                _apply()

    def report(self) -> dict[str, Calls]:
        """For each operator that was called meanwhile, the calls `taken` and `left` to PyTorch."""
        taken, left = (end - start for end, start in zip(self._end, self._start, strict=True))
        return {name: Calls(taken[name], left[name]) for name in sorted(taken | left)}


def accelerate(enabled: bool = True) -> Acceleration:
    """Routes PyTorch's pooling and activations on the CPU to our kernels, where they are faster.

    It applies at once, to every thread, until the result's `undo()` or the end of its `with`
    block. `accelerate(False)` suspends it in the same way. The result's `report()` counts calls.
    """
    if not isinstance(enabled, bool):
        raise TypeError(
            f"enabled must be True or False, not {type(enabled).__name__}; "
            "accelerate() takes no model, since it applies to all of them"
        )
    with _lock:
        _requests.append(request := Acceleration(enabled))
        _apply()
    return request


def _apply() -> None:
    global _library
    is_wanted = bool(_requests) and _requests[-1].enabled
    if is_wanted and _library is None:
        _library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name in ATEN:
                if least_sizes := _policy.least_sizes(name):
                    policy = frozenset(least_sizes.items()), _policy.spares_overlaps(name)
                    _take_over(name, _attempter(name, *policy))
    elif not is_wanted and _library is not None:
        _dispatcher.unregister(_library)
        _library = None


def _format(plan: Plan, subject: int) -> str:
    function, _, order, *_ = plan.translation
    if "pool" not in function and not plan.reads_in_place(subject):
        return _policy.STRIDED  # PyTorch's pooling would make the same copy; the rest would not.
    return _policy.FIRST if not order or order[-1] == len(order) - 1 else _policy.LAST


@functools.cache  # So that its plans outlive a `with` block.
def _attempter(
    name: str, policy: frozenset[tuple[tuple[Any, str], int]], spares_overlaps: bool
) -> Attempt:
    least_sizes = dict(policy)
    least, subject = min(least_sizes.values()), int(name.endswith("_backward"))
    size_of = _total_size if name == "cat" else torch.Tensor.numel

    def is_wanted(plan: Plan, tensors: Sequence[Any]) -> bool:
        needed = least_sizes.get((tensors[subject].dtype, _format(plan, subject)))
        size = size_of(tensors if name == "cat" else tensors[subject])
        return needed is not None and size >= needed

    def translate(*arguments: Any) -> Translation:
        require(not (spares_overlaps and _overlap(*arguments[2:4])))
        return ATEN[name](*arguments)

    find = Route(translate, _dispatcher.parameters(name), is_wanted).find

    def attempt(arguments: tuple[Any, ...]) -> Any:
        if size_of(arguments[subject]) < least:  # Quicker than looking for a plan.
            return None
        plan, tensors = find(arguments)
        if plan is None or (result := plan.run(tensors)) is None:
            return None
        _taken[name] += 1
        return result

    return attempt


def _overlap(size: Sequence[int], stride: Sequence[int]) -> bool:
    return bool(stride) and list(size) != list(stride) and max(size) > min(stride)


def _total_size(tensors: Sequence[Any]) -> int:
    return sum(x.numel() for x in tensors)


def _take_over(name: str, attempt: Attempt) -> None:
    # Such an operator is a formula of others, which count the calls that it hands on.
    is_composite = not _dispatcher.has_kernel(name, "CPU")
    stock = torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed

    def on_cpu(keys: Any, *arguments: Any) -> Any:
        if (result := attempt(arguments)) is not None:
            return result
        if not is_composite:
            _left[name] += 1
        return stock(keys, *arguments)

    if is_composite:
        formula = torch.library.get_kernel(f"aten::{name}", "AutogradCPU").call_boxed

        def above_autograd(keys: Any, *arguments: Any) -> Any:
            """With no derivative to come, max pooling needs no indices."""
            x = arguments[0]
            is_recorded = x.requires_grad and torch.is_grad_enabled()
            is_direct = not is_recorded and is_plain(keys) and not has_tangent((x,))
            result = attempt(arguments) if is_direct else None
            return formula(keys, *arguments) if result is None else result

        _dispatcher.register(_library, name, "AutogradCPU", above_autograd)
    _dispatcher.register(_library, name, "CPU", on_cpu)
