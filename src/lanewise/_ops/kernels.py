"""The public view of the kernel registry, and the caller's own kernels in it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise._core.arrays import Array
from lanewise._core.dtypes import BY_NAME
from lanewise._core.layout import Region, whole
from lanewise._ops import checks
from lanewise._ops.specs import spec_of
from lanewise._plan import calls, registry
from lanewise._plan.registry import Binding, Kernel, Request, Runner

_MEMORY_CLASSES = ("channels_first", "channels_last")


class KernelInfo(NamedTuple):
    op: str
    device: str
    dtypes: tuple[str, ...]
    layout: str | None
    name: str


class Registration:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def remove(self) -> None:
        """Later calls and plans no longer use the kernel. Plans that chose it keep it."""
        registry.remove(self._kernel)
        calls.clear()


def kernels(op: str | None = None) -> list[KernelInfo]:
    """Lists the kernels, of one operator or of all, in the order in which they are tried."""
    if op is not None:
        checks.one_of(op, "op", list(calls.OPERATORS))
    return [KernelInfo(*kernel[:5]) for kernel in registry.rows(op)]


def register_kernel(
    op: str,
    run: Callable[..., object],
    *,
    name: str,
    device: str = "cpu",
    dtypes: Sequence[Any] | None = None,
    layout: str | None = None,
    when: Callable[..., object] | None = None,
) -> Registration:
    """Puts a kernel ahead of all the others for `op`.

    `run(inputs, outputs, region, **arguments)` gets tuples of whole NumPy arrays, the region to
    write, and all the function's other arguments. It is chosen if the first input's dtype is in
    `dtypes`; if `layout` is the call's, or its memory order ("channels_first", "channels_last");
    and if `when(inputs, outputs, **arguments)`, which gets specs, is true. With `device="cuda"`,
    it gets the caller's own GPU arrays, and results that their library allocated.
    """
    checks.one_of(op, "op", list(calls.OPERATORS))
    checks.one_of(device, "device", ["cpu", "cuda"])
    if not callable(run) or not (when is None or callable(when)):
        raise TypeError(f"run={run!r} must be callable, and when={when!r} callable or None")
    if not isinstance(name, str) or not name:
        raise TypeError(f"name={name!r} must be a string that is not empty")
    if layout is not None and not (
        isinstance(layout, str) and (layout in _MEMORY_CLASSES or layout.isupper())
    ):
        raise ValueError(
            f'layout={layout!r} must be None, letters such as "NCHW", or one of {_MEMORY_CLASSES}'
        )
    listed = (
        BY_NAME
        if dtypes is None
        else dtypes
        if isinstance(dtypes, tuple | list | set)
        else [dtypes]
    )
    names = tuple(checks.dtype_named(dtype, "dtypes").name for dtype in listed)
    kernel = Kernel(op, device, names, layout, name, functools.partial(_bind, run, when))
    registry.add(kernel, first=True)
    calls.clear()
    return Registration(kernel)


def _bind(
    run: Callable[..., object], when: Callable[..., object] | None, request: Request
) -> Binding | None:
    operation, arguments = request.operation, request.arguments
    if arguments is None:  # Part of a call, which the caller's arguments do not describe.
        return None
    if when is not None:
        device = request.target.device
        specs = (
            tuple(spec_of(x, device) for x in operation.inputs),
            tuple(o and spec_of(o, device) for o in request.outputs),
        )
        if not when(*specs[: _positional_count(when, arguments)], **arguments):
            return None

    def load(region: Region) -> Runner:
        def run_region(*arrays: Array) -> None:
            count = len(operation.inputs)
            run(arrays[:count], arrays[count:], region, **arguments)

        return run_region

    return Binding((), lambda: load(whole(operation.shape)), load, is_registered=True)


def _positional_count(when: Callable[..., object], arguments: Any) -> int:
    """A `when` that has no use for the outputs may leave them out."""
    try:
        inspect.signature(when).bind((), (), **arguments)
    except TypeError:
        return 1
    return 2
