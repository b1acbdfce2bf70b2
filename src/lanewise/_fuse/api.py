"""The `fuse` decorator. All that it needs is imported by the first call of a fused function."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from lanewise._core.lazy import cached, imported
from lanewise._dispatch.operators import OPERATORS, Composite, Operator

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class FusedFunction(Composite, Generic[Parameters, Result]):
    """What `fuse` returns."""

    __wrapped__: Callable[Parameters, Result]

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        result: Result = self._calls.call(self.__wrapped__, arguments, keywords)
        return result

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        """Describes how a call would run: its passes over memory, kernels, tiles and scratch.

        It takes the call's arguments, or specs in place of its arrays, and compiles nothing.
        """
        text: str = self._calls.explain(self.__wrapped__, arguments, keywords)
        return text

    def record(self, arguments: Any, keywords: Any) -> tuple[str, list[Any], dict[str, Any]]:
        specs, recorded = self._calls.freeze(self.__wrapped__, arguments, keywords)
        return "fuse", specs, recorded

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return (
            self
            if instance is None
            else FusedFunction(types.MethodType(self.__wrapped__, instance))
        )

    def __reduce__(self) -> Any:
        """By name, as a function is, if that name is not the undecorated function's."""
        name: str = getattr(self.__wrapped__, "__qualname__", "")
        is_named = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_named else (FusedFunction, (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"<fused {self.__wrapped__!r}>"

    @cached
    def _calls(self) -> Any:
        return imported("lanewise._fuse.calls")


def fuse(function: Callable[Parameters, Result]) -> FusedFunction[Parameters, Result]:
    """Makes a NumPy `function` run in few passes over memory, with no large intermediates.

    It may use arithmetic, comparisons, NumPy's common ufuncs, `where`, `clip`, `astype`,
    reductions, slices, `concatenate`, and lanewise's activations, softmax and poolings. Anything
    else is a TypeError. Its Python runs on every call, on stand-ins for the arrays; a new number or
    shape compiles nothing. The fused function also takes `out=`, has `explain`, and can be planned.

    >>> peaks = lw.fuse(lambda x: (x == lw.max_pool(x, 3, 1, padding=1)) & (x > 2))
    >>> peaks(np.array([1, 3, 2, 0, 1, 0]))
    array([False,  True, False, False, False, False])
    """
    if not callable(function):
        raise TypeError(f"function={function!r} must be callable; write @lw.fuse above a def")
    return FusedFunction(function)


def _recorded(arrays: Any, steps: Any, outputs: Any, constants: bytes) -> None:
    """The signature of the operator that runs a trace. Programs never call it."""


def _describe(*call: Any, **arguments: Any) -> Any:
    return imported("lanewise._fuse.trace").describe(*call, **arguments)


OPERATORS.internal["fuse"] = Operator(_recorded, _describe, arrays=1)
