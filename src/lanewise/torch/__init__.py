"""Lanewise for PyTorch: its own functions on our kernels, and `accelerate` for whole models."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        'lanewise.torch needs PyTorch; in the lanewise checkout, run: pip install ".[torch]"',
        name="torch",
    ) from None

from lanewise.torch._accelerate import accelerate
from lanewise.torch._activations import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    cos,
    cosh,
    exp,
    expm1,
    hardtanh,
    leaky_relu,
    logit,
    mish,
    relu,
    relu6,
    sin,
    sinh,
    softsign,
    tan,
    tanh,
    threshold,
)
from lanewise.torch._pieces import cat, split
from lanewise.torch._pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
)

__all__ = [
    "accelerate",
    "acos",
    "acosh",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "cat",
    "cos",
    "cosh",
    "exp",
    "expm1",
    "hardtanh",
    "leaky_relu",
    "logit",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "mish",
    "relu",
    "relu6",
    "sin",
    "sinh",
    "softsign",
    "split",
    "tan",
    "tanh",
    "threshold",
]
