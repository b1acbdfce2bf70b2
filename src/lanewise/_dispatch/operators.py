"""The table of public functions, and the one way in which a call of any of them is checked."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from lanewise._core import checks
from lanewise._core.layout import Layout
from lanewise._core.lazy import cached
from lanewise._core.operation import Operation
from lanewise._dispatch.glossary import with_arguments
from lanewise._dispatch.specs import shapes_of

Function = TypeVar("Function", bound=Callable[..., Any])


class Call(NamedTuple):
    """What an operator's `describe` is told, besides the function's own keywords."""

    name: str
    inputs: tuple[Layout, ...]
    has_64_bits: bool = True  # False for JAX without x64.


class Operator:
    """A public function, whose parameters are arrays, then other arguments, then `out`."""

    def __init__(
        self, function: Callable[..., Any], describe: Callable[..., Operation], arrays: int
    ) -> None:
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self.function, self.describe = function, describe
        self.array_names = names[:arrays]
        self.argument_names = tuple(name for name in names[arrays:] if name != "out")
        self.takes_list = self.array_names == ("arrays",)

    @cached
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached
    def defaults(self) -> dict[str, Any]:
        parameters = map(self.signature.parameters.__getitem__, self.argument_names)
        return {each.name: each.default for each in parameters if each.default is not each.empty}

    def array_name(self, number: int) -> str:
        return f"arrays[{number}]" if self.takes_list else self.array_names[number]

    def keywords(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """Names the arguments that the function passes on in a tuple."""
        return dict(zip(self.argument_names, arguments, strict=True))

    def separate(
        self, positional: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """Parses a call as the function would: its arrays, and the other arguments given."""
        try:
            given = self.signature.bind(*positional, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{self.function.__name__}: {error}") from None
        arrays = [given.pop(name) for name in self.array_names]
        if given.get("like") is not None:
            given["like"] = shapes_of(given["like"])
        return checks.pieces(arrays[0]) if self.takes_list else arrays, dict(given)


class Composite(ABC):
    """A function of the user's that is made of operators, and can be planned as one."""

    @abstractmethod
    def record(self, arguments: Any, keywords: Any) -> tuple[str, list[Any], dict[str, Any]]:
        """The operator that runs it, that call's arrays, and its other arguments."""


class _Table(dict[str, Operator]):
    """Operators that are `internal` can be looked up, but are not listed."""

    def __init__(self) -> None:
        self.internal: dict[str, Operator] = {}

    def __missing__(self, name: str) -> Operator:
        return self.internal[name]


OPERATORS = _Table()


def operator(describe: Callable[..., Operation], arrays: int = 1) -> Callable[[Function], Function]:
    """Enters a public function, with what checks its calls and infers their results.

    The function must pass its arguments to `calls.call` in the order of its signature.
    """

    def enter(function: Function) -> Function:
        entry = OPERATORS[function.__name__] = Operator(function, describe, arrays)
        names = (*entry.array_names, *entry.argument_names, "out")
        function.__doc__ = function.__doc__ and with_arguments(function.__doc__, names)
        return function

    return enter


def prepare(
    op: str, inputs: Iterable[Layout], arguments: Mapping[str, Any], has_64_bits: bool = True
) -> Operation:
    """Checks a call from its arrays' layouts. Arguments that are left out have their defaults."""
    entry = OPERATORS[op]
    keywords = arguments
    if len(arguments) < len(entry.argument_names):
        keywords = {**entry.defaults, **arguments}
    return entry.describe(Call(op, tuple(inputs), has_64_bits), **keywords)
