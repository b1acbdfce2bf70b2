"""Hands a call of one of our functions to PyTorch's own, where PyTorch must know what it does.

Tracers and exporters record operators for other runtimes, and a tensor subclass has a rule for
each of PyTorch's operators and none for ours.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import torch
from torch.nn import functional

from lanewise.torch import _dispatcher

Function: TypeAlias = Callable[..., Any]


def with_handover(name: str, ours: Function) -> Function:
    """Every public function is wrapped in this."""
    is_layer = hasattr(functional, name) and "out" not in inspect.signature(ours).parameters
    stock = getattr(functional if is_layer else torch, name)
    theirs = _ADAPTED.get(name, stock)

    @functools.wraps(ours)
    def function(*arguments: Any, **keywords: Any) -> Any:
        is_theirs = _dispatcher.is_captured() or _any_foreign((*arguments, *keywords.values()))
        return (theirs if is_theirs else ours)(*arguments, **keywords)

    function.__module__ = "lanewise.torch"  # Where pickle finds it.
    _dispatcher.script_as(function, stock)
    return function


def _any_foreign(values: Iterable[Any]) -> bool:
    """Whether one is a nested tensor, or gives operators its own meaning, as FX's proxies do."""
    for value in values:
        kind = type(value)
        if kind is int or kind is bool or value is None:  # Most are, and this is the quickest test.
            continue
        if kind is torch.Tensor or kind is torch.nn.Parameter:
            is_foreign = value.is_nested
        elif isinstance(value, (tuple, list)):  # PyTorch 2.9 cannot trace `tuple | list`.
            is_foreign = _any_foreign(value)
        elif isinstance(value, torch.Tensor):
            is_foreign = torch.compiler.is_compiling() or _overrides_operators(kind)
        else:
            is_foreign = hasattr(kind, "__torch_function__")
        if is_foreign:
            return True
    return False


def _overrides_operators(subclass: type) -> bool:
    own = [vars(base) for base in subclass.__mro__ if base not in torch.Tensor.__mro__]
    return any("__torch_function__" in names or "__torch_dispatch__" in names for names in own)


def _split_into_copies(*arguments: Any, **keywords: Any) -> Any:
    pieces = torch.split(*arguments, **keywords)
    if isinstance(pieces, torch.fx.Proxy):  # It does not know how many there are.
        return pieces
    return tuple(piece.clone() for piece in pieces)


def _softmax(
    name: str, input: Any, dim: int | None = None, dtype: Any = None, *, out: Any = None
) -> Any:
    """Only one of PyTorch's two functions takes `out`, and only the other does without `dim`."""
    if out is None:
        return getattr(functional, name)(input, dim, dtype=dtype)
    return getattr(torch, name)(input, dim, dtype, out=out)


# Where no one function of PyTorch's does just what ours does.
_ADAPTED: dict[str, Function] = {
    "split": _split_into_copies,
    "softmax": functools.partial(_softmax, "softmax"),
    "log_softmax": functools.partial(_softmax, "log_softmax"),
}
