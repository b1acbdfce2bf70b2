"""The ordered table of kernels. The first row that matches a call runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from lanewise._core.layout import Layout, Region
from lanewise._core.operation import Operation
from lanewise._core.target import Target
from lanewise._runtime import launcher
from lanewise._runtime.recipe import Launch, Recipe

# Takes the input arrays, then the output arrays. A built-in GPU one takes a queue and addresses.
Runner: TypeAlias = Callable[..., object]


class Request(NamedTuple):
    operation: Operation
    outputs: tuple[Layout | None, ...]  # Where the results go, at any strides. None skips one.
    target: Target
    arguments: Mapping[str, Any] | None = None  # The caller's, unless this is only part of a call.
    candidates: Sequence[Kernel] = ()  # The registry's rows when the call was planned, if not now.
    alone: bool = False  # Whether to stay on the calling thread.
    insists: bool = False  # Whether a kernel must accept even if another would be faster.


class Binding(NamedTuple):
    """A kernel that is sized for a request. Nothing is compiled until it is loaded."""

    recipes: Sequence[Recipe]
    load: Callable[[], Runner]
    # Only for a kernel whose bits could change if its operation were restricted to the region.
    load_region: Callable[[Region], Runner] | None = None
    # Raises what the kernel would, from the inputs alone, so that `out` can be left untouched.
    load_check: Callable[[], Runner] | None = None
    is_registered: bool = False  # Whether it is the caller's own.


class Kernel(NamedTuple):
    op: str
    device: str
    dtypes: tuple[str, ...]
    layout: str | None  # "channels_first" or "channels_last" in memory, or a `layout=` argument.
    name: str
    bind: Callable[[Request], Binding | None]  # None declines.


_table: dict[str, tuple[Kernel, ...]] = {}


def add(kernel: Kernel, *, first: bool = False) -> None:
    others = _table.get(kernel.op, ())
    _table[kernel.op] = (kernel, *others) if first else (*others, kernel)


def remove(kernel: Kernel) -> None:
    _table[kernel.op] = tuple(other for other in _table[kernel.op] if other is not kernel)


def rows(op: str | None = None) -> Iterator[Kernel]:
    for name in list(_table) if op is None else [op]:
        yield from _table.get(name, ())


def select(request: Request) -> tuple[Kernel, Binding] | None:
    """None if no kernel can reach the arrays where they lie."""
    operation = request.operation
    layouts = (None, operation.memory_class, (request.arguments or {}).get("layout"))
    for kernel in request.candidates or rows(operation.name):
        matches = operation.inputs[0].dtype.name in kernel.dtypes and kernel.layout in layouts
        if kernel.device == request.target.device and matches and (binding := kernel.bind(request)):
            return kernel, binding
    return None


def single_launch(launch: Launch, request: Request) -> Binding:
    return Binding((launch.recipe,), lambda: launcher.prepare(launch, request.alone))


def do_nothing(*arrays: object) -> None:
    """The runner for an empty result."""
