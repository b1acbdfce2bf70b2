"""`softmax` and `log_softmax`, with PyTorch's signatures, and the operators under them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from lanewise.torch import _dispatcher, _policy
from lanewise.torch._operators import call, define, ops
from lanewise.torch._translations import ATEN, FLOATS, Translation, require


def softmax(input: Any, dim: int | None = None, dtype: Any = None, *, out: Any = None) -> Any:
    """As `torch.softmax`; or with no `dim`, as `torch.nn.functional.softmax`."""
    return _call("softmax", input, dim, dtype, out)


def log_softmax(input: Any, dim: int | None = None, dtype: Any = None, *, out: Any = None) -> Any:
    """As `torch.log_softmax`; or with no `dim`, as `torch.nn.functional.log_softmax`."""
    return _call("log_softmax", input, dim, dtype, out)


def _call(name: str, x: Any, dim: int | None, dtype: Any, out: Any) -> Any:
    if out is not None:
        return getattr(torch, name)(x, dim, dtype, out=out)
    if dim is None:
        return getattr(functional, name)(x, dtype=dtype)

    def ours(x: Any, dim: int, dtype: Any) -> Any:
        if dtype is None and x.is_cuda and torch.is_autocast_enabled("cuda"):
            dtype = torch.promote_types(x.dtype, torch.float32)
        return getattr(ops, f"_{name}").default(x if dtype is None else x.type(dtype), dim, False)

    return call(ours, getattr(torch, name), x, dim, dtype)


class _FromOutput(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, name: str, x: Any, dim: int, half_to_float: bool) -> Any:
        with _dispatcher.below_autograd():
            y = getattr(ops, name).default(x, dim, half_to_float)
        ctx.gradient, ctx.arguments = getattr(ops, f"{name}_backward_data").default, (dim, x.dtype)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        return None, ctx.gradient(dy, *ctx.saved_tensors, *ctx.arguments), None, None


def _forward(function: str, x: Any, dim: int, half_to_float: bool) -> Translation:
    require(x.dtype in FLOATS and not half_to_float)
    return Translation(function, {"axis": dim}, tuple(range(x.dim())))


def _backward(function: str, dy: Any, y: Any, dim: int, input_dtype: Any) -> Translation:
    require(dy.dtype == y.dtype == input_dtype)
    return _forward(f"{function}_grad", y, dim, False)._replace(reads=(0, 1))


def _define(name: str, translate: Callable[..., Translation], record: Any = None) -> None:
    ATEN[name], twin = translate, getattr(torch.ops.aten, name).default
    define(name, _dispatcher.parameters(name), translate, twin, record=record)


for _name in ("softmax", "log_softmax"):
    _define(f"_{_name}", partial(_forward, _name), partial(_FromOutput.apply, f"_{_name}"))
    _define(f"_{_name}_backward_data", partial(_backward, _name))
    _row = _policy.Row(f"_{_name}", FLOATS, _policy.DENSE, 1 << 16, is_optional=_name == "softmax")
    _policy.TABLE.append(_row)
