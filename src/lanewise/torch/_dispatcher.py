"""What the adapter asks of PyTorch's dispatcher and tracers. Their private names are all here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

below_autograd = torch._C._AutoDispatchBelowAutograd
outside_transforms = torch._C._DisableFuncTorch

_KEYS = torch._C.DispatchKey
_FRAMES = torch._C._dynamo.eval_frame
_SKIP_ALL = _FRAMES._FrameExecStrategy(_FRAMES._FrameAction.SKIP, _FRAMES._FrameAction.SKIP)


def register(library: Any, name: str, key: str, kernel: Callable[..., Any]) -> None:
    """Enters a kernel whose first argument is the call's set of dispatch keys."""
    # Between graphs, Dynamo would try to compile it. `torch.compiler.disable` costs microseconds.
    _FRAMES.set_code_exec_strategy(kernel.__code__, _SKIP_ALL)
    library.impl(name, kernel, key, with_keyset=True)


def unregister(library: Any) -> None:
    library._destroy()


def is_captured() -> bool:
    """Whether `torch.jit.trace` or `torch.export` is recording. ONNX export uses one of them."""
    # Not `is_exporting()`, which in PyTorch 2.9 is also true under `torch.compile`.
    return bool(torch.compiler._is_exporting_flag or torch.jit.is_tracing())


def script_as(ours: Any, theirs: Any) -> None:
    """Has TorchScript compile a call of `ours` as one of `theirs`."""
    builtins, by_flag = torch.jit._builtins, torch._jit_internal.boolean_dispatched
    if operator := builtins._find_builtin(theirs):
        builtins._register_builtin(ours, operator)
    elif theirs in by_flag:  # Two functions, with and without indices.
        by_flag[ours] = by_flag[theirs]
    else:
        ours.__prepare_scriptable__ = lambda: theirs


def overload(name: str) -> Any:
    """An ATen operator, by a name such as "gelu" or "pow.Tensor_Scalar". None if there is none."""
    family, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, family, None), variant or "default", None)


def parameters(name: str) -> str:
    """The schema of an ATen operator, after its name."""
    return str(overload(name)._schema).removeprefix(f"aten::{name}")


def keyword_only(operator: Any) -> tuple[int, list[str]]:
    """Where an operator's keyword-only parameters start, and their names."""
    names = [each.name for each in operator._schema.arguments if each.kwarg_only]
    return len(operator._schema.arguments) - len(names), names


def has_kernel(name: str, key: str) -> bool:
    return overload(name) is not None and torch._C._dispatch_has_kernel_for_dispatch_key(
        f"aten::{name}", key
    )


def is_plain(keys: Any) -> bool:
    """Whether only the dense CPU kernel lies below autograd: no tracer, mode or transform."""
    return _is_plain(keys.raw_repr())


@functools.cache
def _is_plain(bits: int) -> bool:
    keys = torch._C.DispatchKeySet.from_raw_repr(bits) & torch._C._after_autograd_keyset
    below = keys.remove(_KEYS.ADInplaceOrView).remove(_KEYS.BackendSelect)
    return bool(below.highestPriorityTypeId() == _KEYS.CPU)


def to_backend(name: str, keys: Any, arguments: Sequence[Any]) -> Any:
    """Passes on a call that reached the last key before its device's."""
    operator = getattr(torch.ops.aten, name).default
    return operator.redispatch(keys.remove(_KEYS.BackendSelect), *arguments)


def records_gradient(tensors: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def has_tangent(tensors: Sequence[Any]) -> bool:
    return torch.autograd.forward_ad._current_level >= 0 and any(
        unpack_dual(tensor).tangent is not None for tensor in tensors
    )
