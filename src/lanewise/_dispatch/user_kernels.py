"""The public view of the kernel registry, and the caller's own kernels in it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise._core import checks
from lanewise._core.dtypes import BY_NAME
from lanewise._dispatch import calls, registry
from lanewise._dispatch.operators import OPERATORS
from lanewise._dispatch.registry import Kernel, Registered, Request
from lanewise._dispatch.specs import spec_of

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
    """Lists the kernels, of the operator `op` or of all, in the order in which they are tried.

    >>> [kernel.name for kernel in lw.kernels("concat")]
    ['copy_shuffled', 'copy_rows', 'copy_strided', 'cuda_pieces']
    """
    ops = OPERATORS if op is None else [checks.one_of(op, "op", list(OPERATORS))]
    return [KernelInfo(*kernel[:5]) for each in ops for kernel in registry.rows(each)]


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
    it gets the caller's own GPU arrays, and results that their library allocated. `name` is what
    `kernels` and a plan call it. `padding_mode`, `nodata` and `min_count`, and the `nan_policy` of
    `lp_pool` and `mode_pool`, are passed only where they differ from their defaults.

    >>> def negate(inputs, outputs, region, **arguments):
    ...     outputs[0][region] = -inputs[0][region]
    >>> registration = lw.register_kernel("relu", negate, name="negate")
    >>> lw.relu([1, 2])
    array([-1, -2])
    >>> registration.remove()
    """
    checks.one_of(op, "op", list(OPERATORS))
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
    dtypes = list(BY_NAME) if dtypes is None else dtypes
    listed = dtypes if isinstance(dtypes, tuple | list | set) else [dtypes]
    names = tuple(checks.dtype_named(dtype, "dtypes").name for dtype in listed)
    kernel = Kernel(op, device, names, layout, name, functools.partial(_bind, run, when))
    registry.put_first(kernel)
    calls.clear()
    return Registration(kernel)


def _bind(
    run: Callable[..., object], when: Callable[..., object] | None, request: Request
) -> Registered | None:
    operation, arguments = request.operation, request.arguments
    if arguments is None:  # Part of a call, which the caller's arguments do not describe.
        return None
    # Kernels were registered before these arguments existed, so they come only if they are used.
    unused = [k for k in ("padding_mode", "nodata", "min_count") if arguments.get(k) is None]
    if operation.name in ("lp_pool", "mode_pool") and arguments["nan_policy"] == "propagate":
        unused.append("nan_policy")
    arguments = {name: value for name, value in arguments.items() if name not in unused}
    if when is not None:
        device = request.target.device
        inputs = tuple(spec_of(x, device) for x in operation.inputs)
        specs = inputs, tuple(y and spec_of(y, device) for y in request.outputs)
        if not when(*specs[: _positional_count(when, arguments)], **arguments):
            return None
    return Registered(run, arguments)


def _positional_count(when: Callable[..., object], arguments: Any) -> int:
    """A `when` that has no use for the outputs may leave them out."""
    try:
        inspect.signature(when).bind((), (), **arguments)
    except TypeError:
        return 1
    return 2
