"""The ordered table of kernels. The first row that matches a call runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from lanewise._core.layout import Layout
from lanewise._core.operation import Operation
from lanewise._core.target import Target
from lanewise._runtime.recipe import Recipe

Runner: TypeAlias = Callable[..., object]  # Takes the input arrays, then the output arrays.


class Request(NamedTuple):
    operation: Operation
    outputs: tuple[Layout, ...]  # Where the results go, which need not be dense.
    target: Target
    insists: bool = False  # Whether a kernel must accept even if another would be faster.


class Binding(NamedTuple):
    """A kernel that is sized for a request. Nothing is compiled until `load`."""

    recipes: Sequence[Recipe]
    load: Callable[[], Runner]


class Kernel(NamedTuple):
    op: str
    device: str
    dtypes: tuple[str, ...]
    layout: str | None  # None takes either.
    name: str
    bind: Callable[[Request], Binding | None]  # None declines.


_table: dict[str, list[Kernel]] = {}


def add(kernel: Kernel) -> None:
    _table.setdefault(kernel.op, []).append(kernel)


def rows(op: str | None = None) -> Iterator[Kernel]:
    for name, kernels in _table.items():
        if op in (None, name):
            yield from kernels


def select(request: Request) -> tuple[Kernel, Binding] | None:
    """None if no kernel can reach the arrays where they lie."""
    operation = request.operation
    dtype, layout = operation.inputs[0].dtype.name, operation.memory_class
    for kernel in rows(operation.name):
        matches = dtype in kernel.dtypes and kernel.layout in (None, layout)
        if matches and (binding := kernel.bind(request)):
            return kernel, binding
    return None
