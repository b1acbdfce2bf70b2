"""`accelerate`: the requests for it, of which the newest decides, and their reports."""

from __future__ import annotations

import functools
import importlib
import numbers
import os
import threading
from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from lanewise._core.import_hook import when_imported
from lanewise.torch import _dispatcher, _takeover

_lock = threading.RLock()
_requests: list[Acceleration] = []
_installed: tuple[int | None, Any] | None = None  # A `min_work`, and the library made for it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class _Pair(NamedTuple):
    taken: int
    left: int


class Calls(_Pair):
    """A pair of counts. `reasons` divides those `left` by why they were."""

    reasons: Mapping[str, int] = MappingProxyType({})


class Acceleration:
    """What `accelerate` returns. Leaving a `with` block undoes it."""

    def __init__(self, enabled: bool, min_work: int | None = None) -> None:
        self.enabled, self.min_work = enabled, min_work
        self._start = _outcomes()
        self._end: dict[str, Counter[str]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        state = ("on" if self.enabled else "off") if self in _requests else "undone"
        lines = [f"<lanewise acceleration, {state}"]
        for name, calls in self.report().items():
            reasons = "; ".join(f"{reason}: {count}" for reason, count in calls.reasons.items())
            why = f" ({reasons})" if reasons else ""
            lines.append(f"{name}: {calls.taken} taken, {calls.left} left{why}")
        return "\n  ".join(lines) + ">"

    def undo(self) -> None:
        """Withdraws this request. The newest one that remains, if any, applies again."""
        with _lock:
            if self in _requests:
                _requests.remove(self)
                self._end = _outcomes()
                _apply()

    def report(self) -> dict[str, Calls]:
        """For each operator called meanwhile: calls `taken`, calls `left`, and their `reasons`."""
        report = {}
        for name, counts in sorted((_outcomes() if self._end is None else self._end).items()):
            if own := counts - self._start.get(name, Counter()):
                calls = report[name] = Calls(own.pop(_takeover.TAKEN, 0), own.total())
                calls.reasons = dict(own.most_common())
        return report


def accelerate(enabled: bool = True, *, min_work: int | None = None) -> Acceleration:
    """Routes PyTorch's pooling and activations on the CPU to our kernels, where they are faster.

    It applies at once, to every thread and to what `torch.compile` compiles meanwhile, until the
    result's `undo()` or the end of its `with` block. `accelerate(False)` suspends it in the same
    way. The result's `report()` counts calls, and says why any were left to PyTorch.

    A call is taken if it has enough work: its input's elements, each counted once for every window
    that holds it. `min_work` replaces the measured threshold of every operator, and brings in
    `softmax` and the tanh form of `gelu`, which gain only on large calls.
    """
    if not isinstance(enabled, bool):
        raise TypeError(
            f"enabled must be True or False, not {type(enabled).__name__}; "
            "accelerate() takes no model, since it applies to all of them"
        )
    if min_work is not None:
        if isinstance(min_work, bool) or not isinstance(min_work, numbers.Integral):
            raise TypeError(f"min_work={min_work!r} must be an int, 0 or more, or None")
        if (min_work := int(min_work)) < 0:
            raise ValueError(f"min_work={min_work} must be 0 or more")
    _extend_inductor()
    with _lock:
        _requests.append(request := Acceleration(enabled, min_work))
        _apply()
    return request


def in_force() -> Acceleration | None:
    return next((request for request in _requests[-1:] if request.enabled), None)


def _apply() -> None:
    global _installed
    request = in_force()
    if _installed and not (request and request.min_work == _installed[0]):
        _dispatcher.unregister(_installed[1])
        _installed = None
    if request and not _installed:
        _installed = request.min_work, _takeover.install(request.min_work)


def _outcomes() -> dict[str, Counter[str]]:
    return {name: counts.copy() for name, counts in _takeover.outcomes.copy().items()}


@functools.cache
def _extend_inductor() -> None:
    """Importing Inductor takes seconds, so it is left to `torch.compile`."""

    def install(config: Any) -> None:
        importlib.import_module("lanewise.torch._inductor").install(config, in_force)

    when_imported("torch._inductor.config", install)
