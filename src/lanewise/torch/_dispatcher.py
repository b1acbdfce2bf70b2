"""What the adapter asks of PyTorch's dispatcher. All uses of its private names are here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

below_autograd = torch._C._AutoDispatchBelowAutograd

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


def parameters(name: str) -> str:
    """The schema of an ATen operator, after its name."""
    return str(getattr(torch.ops.aten, name).default._schema).removeprefix(f"aten::{name}")


def has_kernel(name: str, key: str) -> bool:
    return hasattr(torch.ops.aten, name) and torch._C._dispatch_has_kernel_for_dispatch_key(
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


def records_gradient(tensors: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def has_tangent(tensors: Sequence[Any]) -> bool:
    return torch.autograd.forward_ad._current_level >= 0 and any(
        unpack_dual(tensor).tangent is not None for tensor in tensors
    )
