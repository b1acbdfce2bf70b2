"""Puts our kernels in place of PyTorch's CPU kernels, below autograd, and takes them out again."""

from __future__ import annotations

import os
import threading
import warnings
from collections import Counter
from typing import Any, NamedTuple, Self

import torch

from lanewise.torch import _dispatcher, _policy
from lanewise.torch._routes import Plan, Route
from lanewise.torch._translations import ATEN

ROUTES = {name: Route(translate, _dispatcher.parameters(name)) for name, translate in ATEN.items()}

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
            for name in ROUTES:
                if least_sizes := _policy.least_sizes(name):
                    _take_over(name, least_sizes)
    elif not is_wanted and _library is not None:
        _dispatcher.unregister(_library)
        _library = None


def _format(plan: Plan, subject: int) -> str:
    function, _, order, *_ = plan.translation
    if "pool" not in function and not plan.reads_in_place(subject):
        return _policy.STRIDED  # PyTorch's pooling would make the same copy; the rest would not.
    return _policy.FIRST if not order or order[-1] == len(order) - 1 else _policy.LAST


def _take_over(name: str, least_sizes: dict[tuple[Any, str], int]) -> None:
    route, least = ROUTES[name], min(least_sizes.values())
    subject, is_list = int(name.endswith("_backward")), name == "cat"
    # Such an operator is a formula of others, which count the calls that it hands on.
    is_composite = not _dispatcher.has_kernel(name, "CPU")
    stock = torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed

    def attempt(arguments: tuple[Any, ...]) -> Any:
        x = arguments[subject]
        size = sum(piece.numel() for piece in x) if is_list else x.numel()
        if size < least:
            return None
        plan, tensors = route.find(arguments)
        if plan is None:
            return None
        needed = least_sizes.get((tensors[subject].dtype, _format(plan, subject)))
        if needed is None or size < needed or (result := plan.run(tensors)) is None:
            return None
        _taken[name] += 1
        return result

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
            x = arguments[:1]
            is_inference = not (_dispatcher.records_gradient(x) or _dispatcher.has_tangent(x))
            result = attempt(arguments) if is_inference and _dispatcher.is_plain(keys) else None
            return formula(keys, *arguments) if result is None else result

        _dispatcher.register(_library, name, "AutogradCPU", above_autograd)
    _dispatcher.register(_library, name, "CPU", on_cpu)
