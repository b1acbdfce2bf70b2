"""The ordered table of kernels. The first row that accepts a call runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from lanewise._core.dtypes import DType
from lanewise._core.layout import Layout, Region, whole
from lanewise._core.lazy import imported
from lanewise._core.operation import Operation
from lanewise._core.target import Target
from lanewise._dispatch.operators import OPERATORS
from lanewise._runtime.program import Program, Step, in_order
from lanewise._runtime.recipe import Launch


class Request(NamedTuple):
    """What a kernel is asked to compute."""

    operation: Any  # An `Operation`, of the class that its family's kernels take.
    outputs: tuple[Layout | None, ...]  # Where the results go, at any strides. None skips one.
    target: Target
    arguments: Mapping[str, Any] | None = None  # The caller's, unless this is only part of a call.
    candidates: Sequence[Kernel] = ()  # The registry's rows when the call was planned, if not now.
    region: Region | None = None  # The part of the outputs to write, if not all.
    force: bool = False  # Whether a kernel must accept even if another would be faster.

    @property
    def result(self) -> Layout:
        """The only output."""
        (result,) = self.outputs
        assert result
        return result

    def program(self, launch: Launch | None) -> Program | None:
        """One launch, which takes all the call's arrays in order."""
        count = len(self.operation.inputs) + len(self.outputs)
        return launch and Program((Step(launch, in_order(count)),))


class Registered(NamedTuple):
    """A call of the user's own kernel, which is Python and so no `Program`."""

    run: Callable[..., object]
    arguments: Mapping[str, Any]


Bind: TypeAlias = Callable[[Request], Program | Registered | None]  # None declines.


class Kernel(NamedTuple):
    op: str
    device: str
    dtypes: tuple[str, ...]
    layout: str | None  # "channels_first" or "channels_last" in memory, or a `layout=` argument.
    name: str
    bind: Bind
    # Whether it reads `Request.region`. Otherwise a region is run as a smaller operation.
    takes_regions: bool = False


class _Table(dict[str, tuple[Kernel, ...]]):
    """Imports a family's `KERNELS` when one of its operators is first looked up."""

    def __missing__(self, op: str) -> tuple[Kernel, ...]:
        family = OPERATORS[op].function.__module__.rpartition(".")[0]
        kernels = imported(f"{family}.kernels").KERNELS
        return self.setdefault(op, tuple(kernel for kernel in kernels if kernel.op == op))


_table = _Table()


def built_in(
    name: str,
    ops: Iterable[str],
    dtypes: Iterable[DType],
    bind: Bind,
    layout: str | None = None,
    takes_regions: bool = False,
) -> list[Kernel]:
    """A row for each operator. A name that starts with "cuda_" is a GPU kernel's."""
    device, names = "cuda" if name.startswith("cuda_") else "cpu", tuple(d.name for d in dtypes)
    takes_regions |= device == "cuda"
    return [Kernel(op, device, names, layout, name, bind, takes_regions) for op in ops]


def sized_by(module: str) -> Callable[[Request], Program]:
    """Binds a GPU kernel by `configure(operation, outputs, region)`, imported at first use."""

    def bind(request: Request) -> Program:
        configure: Callable[..., Program] = imported(module).configure
        operation: Operation = request.operation
        return configure(operation, request.outputs, request.region or whole(operation.shape))

    return bind


def put_first(kernel: Kernel) -> None:
    _table[kernel.op] = (kernel, *_table[kernel.op])


def remove(kernel: Kernel) -> None:
    _table[kernel.op] = tuple(other for other in _table[kernel.op] if other is not kernel)


def rows(op: str) -> tuple[Kernel, ...]:
    """It is the same object until a kernel is added or removed."""
    return _table[op]


def select(request: Request) -> tuple[Kernel, Program | Registered] | None:
    """The first kernel that accepts. None if none can reach the arrays where they lie."""
    operation = request.operation
    dtype, device = operation.inputs[0].dtype.name, request.target.device
    layouts = (None, operation.memory_class, (request.arguments or {}).get("layout"))
    for kernel in request.candidates or rows(operation.name):
        matches = kernel.device == device and dtype in kernel.dtypes and kernel.layout in layouts
        if matches and (bound := kernel.bind(request)):
            return kernel, bound
    return None
