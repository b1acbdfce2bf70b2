"""Lanewise for PyTorch: its own functions on our kernels, and `accelerate` for whole models."""

# ruff: noqa: E402
import builtins as _builtins
import typing as _typing

from lanewise._core.extras import require as _require

_require("torch", "torch", "lanewise.torch")

from lanewise.torch._accelerate import accelerate as accelerate
from lanewise.torch._activations import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atanh as atanh,
    ceil as ceil,
    celu as celu,
    clamp as clamp,
    clip as clip,
    cos as cos,
    cosh as cosh,
    elu as elu,
    erf as erf,
    erfc as erfc,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    gelu as gelu,
    hardshrink as hardshrink,
    hardsigmoid as hardsigmoid,
    hardswish as hardswish,
    hardtanh as hardtanh,
    leaky_relu as leaky_relu,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logit as logit,
    logsigmoid as logsigmoid,
    mish as mish,
    pow as pow,
    reciprocal as reciprocal,
    relu as relu,
    relu6 as relu6,
    round as round,
    rsqrt as rsqrt,
    selu as selu,
    sigmoid as sigmoid,
    sign as sign,
    silu as silu,
    sin as sin,
    sinh as sinh,
    softplus as softplus,
    softshrink as softshrink,
    softsign as softsign,
    sqrt as sqrt,
    square as square,
    tan as tan,
    tanh as tanh,
    tanhshrink as tanhshrink,
    threshold as threshold,
)
from lanewise.torch._handover import with_handover as _with_handover
from lanewise.torch._pieces import cat as cat, split as split
from lanewise.torch._pooling import (
    adaptive_avg_pool1d as adaptive_avg_pool1d,
    adaptive_avg_pool2d as adaptive_avg_pool2d,
    adaptive_avg_pool3d as adaptive_avg_pool3d,
    adaptive_max_pool1d as adaptive_max_pool1d,
    adaptive_max_pool2d as adaptive_max_pool2d,
    adaptive_max_pool3d as adaptive_max_pool3d,
    avg_pool1d as avg_pool1d,
    avg_pool2d as avg_pool2d,
    avg_pool3d as avg_pool3d,
    max_pool1d as max_pool1d,
    max_pool2d as max_pool2d,
    max_pool3d as max_pool3d,
    max_unpool1d as max_unpool1d,
    max_unpool2d as max_unpool2d,
    max_unpool3d as max_unpool3d,
)
from lanewise.torch._prelu import prelu as prelu
from lanewise.torch._softmax import log_softmax as log_softmax, softmax as softmax

if not _typing.TYPE_CHECKING:  # A checker reads the imports.
    _NAMES = {name for name in globals() if name[0] != "_"}
    globals().update({n: _with_handover(n, globals()[n]) for n in _NAMES - {"accelerate"}})
    __all__ = sorted(_NAMES - vars(_builtins).keys())  # `import *` must hide no built-in.
