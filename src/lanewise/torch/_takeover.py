"""Puts our kernels in place of PyTorch's CPU kernels, below autograd, and counts their calls."""

from __future__ import annotations

import functools
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from lanewise.torch import _dispatcher, _policy
from lanewise.torch._dispatcher import has_tangent, is_plain
from lanewise.torch._routes import Route
from lanewise.torch._translations import ATEN

# Takes an operator's arguments. Returns its result, or the reason to leave the call to PyTorch.
Attempt: TypeAlias = Callable[[tuple[Any, ...]], Any]

TAKEN = ""
# For each operator, its calls by the reason that they were left, or TAKEN.
outcomes: dict[str, Counter[str]] = {}
_thread = threading.local()


def install(min_work: int | None) -> Any:
    """Returns the library of registrations, whose end restores PyTorch's kernels."""
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in ATEN:
            if rows := _policy.rows_for(name, _policy.TABLE, min_work):
                is_composite = not _dispatcher.has_kernel(name, "CPU")
                replace = _replace_composite if is_composite else _replace_kernel
                replace(library, name, attempter(name, rows))
    return library


@functools.cache  # So that its plans outlive a `with` block.
def attempter(name: str, rows: tuple[_policy.Row, ...]) -> Attempt:
    """It counts the calls that it takes."""
    route = Route(lambda *given: _policy.check(rows, name, given), _dispatcher.parameters(name))
    find, counts = route.find, outcomes.setdefault(name, Counter())
    subject, too_small = _policy.subject_of(name), _policy.TOO_SMALL
    size_of = _total_size if name == "cat" else torch.Tensor.numel
    least = _policy.least_elements(name, rows)  # They are quicker to count than a plan is to find.

    def attempt(arguments: tuple[Any, ...]) -> Any:
        if least and size_of(arguments[subject]) < least:
            return too_small
        plan, tensors = find(arguments)
        if isinstance(plan, str):
            return plan
        if (result := plan.run(tensors)) is None:
            return "an index out of range"
        counts[TAKEN] += 1
        return result

    return attempt


def _total_size(tensors: Sequence[Any]) -> int:
    return sum(map(torch.Tensor.numel, tensors))


def _replace_kernel(library: Any, name: str, attempt: Attempt) -> None:
    stock, counts = torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed, outcomes[name]

    def on_cpu(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        _thread.is_counted = True
        result = attempt((*arguments, *keywords.values()) if keywords else arguments)
        if type(result) is not str:
            return result
        counts[result] += 1
        return stock(keys, *arguments, **keywords)

    _dispatcher.register(library, name, "CPU", on_cpu)


def _replace_composite(library: Any, name: str, attempt: Attempt) -> None:
    """For an operator that PyTorch composes of others, and differentiates through them."""
    stock = torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed

    def above_autograd(keys: Any, *arguments: Any) -> Any:
        """With no derivative to come, max pooling needs no indices."""
        if not is_plain(keys):
            return stock(keys, *arguments)
        x = arguments[0]
        is_recorded = (x.requires_grad and torch.is_grad_enabled()) or has_tangent((x,))
        result = "a derivative is needed" if is_recorded else attempt(arguments)
        if type(result) is not str:
            return result
        _thread.is_counted = False
        reason, result = result, stock(keys, *arguments)
        if (
            not _thread.is_counted
        ):  # Else PyTorch's code called an operator that reports for itself.
            outcomes[name][reason] += 1
            _thread.is_counted = True
        return result

    def in_inference_mode(keys: Any, *arguments: Any) -> Any:
        if is_plain(keys):
            return above_autograd(keys, *arguments)
        return _dispatcher.to_backend(name, keys, arguments)

    _dispatcher.register(library, name, "AutogradCPU", above_autograd)
    # Not "CPU": tracers stop decomposing an operator with such a kernel, and exporters refuse it.
    _dispatcher.register(library, name, "BackendSelect", in_inference_mode)
