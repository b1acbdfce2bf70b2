"""The gradients that PyTorch has no operator for, written in those that it has.

They stand in for our kernels when a gradient must itself be differentiated.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten


def _mish_grad(dy: Any, x: Any) -> Any:
    tanh = torch.nn.functional.softplus(x).tanh()
    return dy * (tanh + x * x.sigmoid() * (1 - tanh * tanh))


def _logit_grad(dy: Any, x: Any, eps: float | None = None) -> Any:
    """It clamps the cells that the forward's kernel does, so `1 - eps` must not be rounded."""
    edge, outside = (0.0, math.nan) if eps is None or eps < 0 else (eps, 0.0)
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    is_outside = torch.minimum(wide, 1 - wide) < edge
    # Dividing by the 0 of a clamped cell would put NaN in the next derivative. Adding 0 ends -0.
    divisor = torch.where(is_outside, 1.0, wide * (1 - wide) + 0.0)
    return torch.where(is_outside, outside, dy / divisor).to(dy.dtype)


def _max_unpool_grad(dy: Any, indices: Any, rank: int) -> Any:
    # `flatten` would not work on batched gradients.
    cells, places = (x.reshape(*x.shape[:-rank], math.prod(x.shape[-rank:])) for x in (dy, indices))
    return cells.gather(-1, places).reshape(indices.shape)


GRADIENTS: dict[str, Callable[..., Any]] = {
    "cos_grad": lambda dy, x: -dy * x.sin(),
    "tan_grad": lambda dy, x: dy * (1 + x.tan().square()),
    "acos_grad": lambda dy, x: -dy * (1 - x * x).rsqrt(),
    "sin_grad": lambda dy, x: dy * x.cos(),
    "asin_grad": lambda dy, x: dy * (1 - x * x).rsqrt(),
    "atan_grad": lambda dy, x: dy / (1 + x * x),
    "sinh_grad": lambda dy, x: dy * x.cosh(),
    "cosh_grad": lambda dy, x: dy * x.sinh(),
    "asinh_grad": lambda dy, x: dy * (x * x + 1).rsqrt(),
    "acosh_grad": lambda dy, x: dy * (x * x - 1).rsqrt(),
    "atanh_grad": lambda dy, x: dy / (1 - x * x),
    "relu_grad": lambda dy, x: aten.threshold_backward(dy, x, 0),
    "tanh_grad": lambda dy, x: aten.tanh_backward(dy, x.tanh()),
    "exp_grad": lambda dy, x: dy * x.exp(),
    "expm1_grad": lambda dy, x: dy * x.exp(),
    "softsign_grad": lambda dy, x: dy / (1 + x.abs()).square(),
    "hardtanh_grad": lambda dy, x, low=-1, high=1: aten.hardtanh_backward(dy, x, low, high),
    "leaky_relu_grad": lambda dy, x, slope=0.01: aten.leaky_relu_backward(dy, x, slope, False),
    "threshold_grad": lambda dy, x, threshold, value: aten.threshold_backward(dy, x, threshold),
    "logit_grad": _logit_grad,
    "mish_grad": _mish_grad,
    "max_unpool_grad": _max_unpool_grad,
}
