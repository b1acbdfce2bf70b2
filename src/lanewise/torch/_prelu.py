"""`prelu`, with PyTorch's signature, and the operators under it."""

from __future__ import annotations

from typing import Any

import torch

from lanewise.torch import _dispatcher
from lanewise.torch._operators import call, define, ops
from lanewise.torch._translations import ATEN, FLOATS, Translation, dense_order, require


def prelu(input: Any, weight: Any) -> Any:
    """As `torch.nn.functional.prelu`."""
    return call(_by_channel, torch.prelu, input, weight)


def _by_channel(x: Any, weight: Any) -> Any:
    channels = x.shape[1] if x.dim() > 1 else 1
    is_plain = weight.dtype == x.dtype and weight.dim() <= 1 and weight.numel() in (1, channels)
    if not (is_plain and (x.is_cpu or x.is_cuda)) or torch.is_autocast_enabled(x.device.type):
        return torch.prelu(x, weight)
    shape = [weight.numel() if axis == 1 else 1 for axis in range(x.dim())]
    return ops._prelu_kernel.default(x, weight.reshape(shape))


class _Prelu(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any) -> Any:
        ctx.save_for_backward(x, weight)
        with _dispatcher.below_autograd():
            return ops._prelu_kernel.default(x, weight)

    @staticmethod
    def backward(ctx: Any, dy: Any) -> Any:
        return ops.prelu_grad.default(dy, *ctx.saved_tensors)


def _translate(function: str, *tensors: Any) -> Translation:
    x = tensors[-2]
    require(x.dtype in FLOATS and all(each.dtype == x.dtype for each in tensors))
    return Translation(function, {}, dense_order(x), reads=range(len(tensors)))


def _gradients(dy: Any, x: Any, weight: Any) -> tuple[Any, Any]:
    """ATen's own operator leaves the weight's gradient as large as x."""
    shares = torch.where(x > 0, 0, dy * x)
    return torch.where(x > 0, dy, dy * weight), shares.sum_to_size(weight.shape)


ATEN["_prelu_kernel"] = lambda *tensors: _translate("prelu", *tensors)
define(
    "_prelu_kernel",
    _dispatcher.parameters("_prelu_kernel"),
    ATEN["_prelu_kernel"],
    torch.ops.aten._prelu_kernel.default,
    record=_Prelu.apply,
)
define(
    "prelu_grad",
    "(Tensor dy, Tensor x, Tensor weight) -> (Tensor, Tensor)",
    lambda *tensors: _translate("prelu_grad", *tensors),
    _gradients,
)
