"""Defines `torch.ops.lanewise`, which the public functions call and `torch.compile` traces.

Each operator has a twin in PyTorch, with the same schema. The twin gives its shapes and strides
under tracing, raises its errors, and runs whatever we have no kernel or derivative for.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import torch

from lanewise.torch import _dispatcher
from lanewise.torch._derivatives import RECORDERS
from lanewise.torch._routes import DeviceIndexError, Route
from lanewise.torch._translations import (
    ATEN,
    FLOATS,
    Translation,
    max_unpool_backward,
    memory_order,
)

ops = torch.ops.lanewise
_library = torch.library.Library("lanewise", "DEF")
_OLDEST_GPU = (8, 0)  # Its compute capability.
# A CUDA graph cannot capture these: they wait for a check of indices, or upload a table of pieces.
_NEED_THE_HOST = ("max_unpool2d", "max_unpool3d", "cat", "split_with_sizes_copy")


def call(ours: Callable[..., Any], theirs: Callable[..., Any], x: Any, *others: Any) -> Any:
    """If `ours` refuses the arguments, the error is that of PyTorch's function `theirs`."""
    try:
        return ours(x, *others)
    except DeviceIndexError:
        raise
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        refusal = error
    if any(map(_is_boxed, others)):  # PyTorch's functions take these, though its schemas do not.
        return call(ours, theirs, x, *(each.item() if _is_boxed(each) else each for each in others))
    theirs(x, *others)
    raise refusal


def _is_boxed(value: Any) -> bool:
    """Whether it is a number in a NumPy scalar or a constant tensor."""
    if isinstance(value, torch.Tensor):
        return value.dim() == 0 and not (value.requires_grad or _dispatcher.has_tangent([value]))
    return isinstance(value, np.integer | np.float16 | np.float32 | np.bool_)


@functools.cache
def has_kernels(gpu: Any) -> bool:
    """PyTorch calls AMD's GPUs "cuda" too."""
    return not torch.version.hip and torch.cuda.get_device_capability(gpu) >= _OLDEST_GPU


def define(
    name: str,
    parameters: str,
    translate: Callable[..., Translation],
    twin: Callable[..., Any],
    allocate: Callable[..., Any] | None = None,
    record: Callable[..., Any] | None = None,
) -> None:
    """Defines one operator.

    `allocate` gives the result's strides, where the twin's cannot be relied on. `record` runs a
    call that autograd is recording, which is otherwise the twin's.
    """
    is_in_place = name.endswith("_")
    tags = [] if is_in_place else [torch.Tag.pt2_compliant_tag]
    tags += [torch.Tag.cudagraph_unsafe] * (name in _NEED_THE_HOST)
    _library.define(name + parameters, tags=tags)
    operator, route = getattr(ops, name).default, Route(translate, parameters)

    def by_twin(keys: Any, *arguments: Any) -> Any:
        result = twin(*arguments)
        return result if allocate is None else allocate(*arguments).copy_(result)

    def by_kernel(keys: Any, *arguments: Any) -> Any:
        plan, tensors = route.find(arguments)
        if is_in_place and tensors[0].is_inference() and not torch.is_inference_mode_enabled():
            plan = "PyTorch refuses it"
        if isinstance(plan, str) or (result := plan.run(tensors)) is None:
            result = by_twin(keys, *arguments)
        if is_in_place:
            torch.autograd.graph.increment_version(result)
        return result

    def by_gpu_kernel(keys: Any, *arguments: Any) -> Any:
        device, *others = {tensor.device for tensor in route.separate(arguments)[0]}
        return (by_kernel if not others and has_kernels(device) else by_twin)(keys, *arguments)

    def by_autograd(keys: Any, *arguments: Any) -> Any:
        tensors, _ = route.separate(arguments)
        if _dispatcher.has_tangent(tensors):
            return twin(*arguments)
        if _dispatcher.records_gradient(tensors):
            is_ours = tensors[0].dtype in FLOATS and tensors[0].layout == torch.strided
            return record(*arguments) if record and is_ours else twin(*arguments)
        with _dispatcher.below_autograd():
            is_plain = _dispatcher.is_plain(keys)
            return by_kernel(keys, *arguments) if is_plain else operator(*arguments)

    def by_transform(keys: Any, *arguments: Any) -> Any:
        return twin(*arguments)

    kernels = {
        "CPU": by_kernel,
        "CUDA": by_gpu_kernel,
        "CompositeExplicitAutograd": by_twin,  # Other devices, and sparse and quantized tensors.
        "Autograd": by_autograd,
        "FuncTorchDynamicLayerFrontMode": by_transform,  # All of `torch.func`.
        "Batched": by_transform,  # `is_grads_batched=True`.
    }
    for key, kernel in kernels.items():
        _dispatcher.register(_library, name, key, kernel)
    torch.library.register_fake(operator, allocate or twin, lib=_library)
    for device in ("cpu", "cuda"):
        # Of these operators, autocast promotes the pieces of `cat` and widens the others.
        if name != "cat" and _dispatcher.has_kernel(name, f"Autocast{device.upper()}"):
            torch.library.register_autocast(operator, device, torch.float32, lib=_library)


def like_second(dy: Any, second: Any, *_: Any) -> Any:
    return torch.empty_like(second, dtype=dy.dtype)


def _gather_planes(dy: Any, indices: Any, rank: int) -> Any:
    # `flatten` would not work on batched gradients.
    cells, places = (x.reshape(*x.shape[:-rank], math.prod(x.shape[-rank:])) for x in (dy, indices))
    return cells.gather(-1, places).reshape(indices.shape)


def _unpooled(y: Any, indices: Any, size: Sequence[int]) -> Any:
    """PyTorch's CPU kernel keeps channels last, though its account of it for tracing does not."""
    shape, order = (*y.shape[:-2], *size), memory_order(y) if y.is_cpu else range(y.dim())
    return torch.empty_permuted(shape, tuple(order), dtype=y.dtype, device=y.device)


def _define_all() -> None:
    for name, translate in ATEN.items():
        if name not in RECORDERS and not fnmatchcase(name, "*pool*_backward"):
            continue  # Only `accelerate` meets it.
        twin = getattr(torch.ops.aten, name).default
        allocate = _unpooled if name == "max_unpool2d" else None
        define(name, _dispatcher.parameters(name), translate, twin, allocate, RECORDERS.get(name))
    schema = "(Tensor dy, Tensor indices, int rank) -> Tensor"
    define("max_unpool_grad", schema, max_unpool_backward, _gather_planes, like_second)


_define_all()
