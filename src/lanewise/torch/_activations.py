"""PyTorch's activations, with the signatures of `torch` and `torch.nn.functional`.

Each has one `Activation`, which says how its parameters map to ours and when `accelerate` takes it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from lanewise._ops.elementwise.parameters import rounded
from lanewise.torch._activation_operators import Activation
from lanewise.torch._operators import call, ops
from lanewise.torch._policy import FULL
from lanewise.torch._translations import OUR_DTYPES, require


def _function(name: str, **policy: Any) -> Callable[..., Any]:
    """Defines an activation of `torch` that has no parameters."""
    Activation(name, **policy)

    def function(input: Any, *, out: Any = None) -> Any:
        return _call(name, out, input)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `torch.{name}`."
    return function


def _call(name: str, out: Any, *arguments: Any) -> Any:
    if out is not None:
        return getattr(torch, name)(*arguments, out=out)
    return call(getattr(ops, name).default, getattr(torch, name), *arguments)


def _layer(name: str, inplace: bool, x: Any, *parameters: Any) -> Any:
    theirs = getattr(functional, name)
    if not inplace:
        return call(getattr(ops, name).default, theirs, x, *parameters)
    if torch.compiler.is_compiling():  # Graphs cannot hold an operator that returns its input.
        return x.copy_(getattr(ops, name).default(x.clone(), *parameters))
    return call(getattr(ops, f"{name}_").default, theirs, x, *parameters)


def _bound(dtype: Any, number: float) -> float:
    """PyTorch compares 16-bit floats with a bound in float32; we would round it to 16 bits."""
    require(math.isinf(number) or math.fabs(number) <= torch.finfo(dtype).max)
    ours = OUR_DTYPES[dtype]
    require(ours.bits > 16 or rounded(number, ours) == number)
    return number


def _hardtanh(dtype: Any, low: float = -1, high: float = 1) -> dict[str, Any]:
    return {"t_min": _bound(dtype, low), "t_max": _bound(dtype, high)}


def _threshold(dtype: Any, threshold: float, value: float) -> dict[str, Any]:
    return {"threshold": _bound(dtype, threshold), "value": _bound(dtype, value)}


def _clamp(dtype: Any, low: float | None = None, high: float | None = None) -> dict[str, Any]:
    require(low is not None or high is not None)
    return {key: _bound(dtype, n) for key, n in (("min", low), ("max", high)) if n is not None}


def _shrink(dtype: Any, lambd: float = 0.5) -> dict[str, Any]:
    return {"threshold": _bound(dtype, lambd)}


def _elu(_: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> dict[str, Any]:
    require(scale == input_scale == 1)
    return {"alpha": alpha}


def _softplus(_: Any, beta: float = 1, threshold: float = 20) -> dict[str, Any]:
    return {"beta": beta, "threshold": threshold}


def _gelu(_: Any, approximate: str = "none") -> dict[str, Any]:
    return {"approximate": approximate}


def _is_quick_gelu(approximate: str = "none") -> bool:
    return approximate == "none"  # PyTorch gives that one to oneDNN.


def _is_quick_power(exponent: Any) -> bool:
    return exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2)


sin = _function("sin", least=1 << 17, dtypes=FULL)
cos = _function("cos", least=1 << 17, dtypes=FULL)
asin = _function("asin", least=1 << 17, dtypes=FULL)
acos = _function("acos", least=1 << 17, dtypes=FULL)
atan = _function("atan", least=1 << 18, dtypes=FULL)
exp = _function("exp", least=1 << 18, dtypes=FULL)
expm1 = _function("expm1", least=1 << 16, dtypes=FULL)
tan = _function("tan", least=1 << 18)
tanh = _function("tanh", least=1 << 18)
sigmoid = _function("sigmoid")
sinh = _function("sinh", least=1 << 14)
cosh = _function("cosh", least=1 << 14)
asinh = _function("asinh", least=1 << 14)
acosh = _function("acosh", least=1 << 14)
atanh = _function("atanh", least=1 << 14)
log = _function("log", least=1 << 19, dtypes=FULL)
log2 = _function("log2", least=1 << 19, dtypes=FULL)
log10 = _function("log10", least=1 << 19, dtypes=FULL)
log1p = _function("log1p", least=1 << 16)
erf = _function("erf", least=1 << 16, dtypes=(torch.float32,))
erfc = _function("erfc", least=1 << 19, dtypes=(torch.float32,))
sqrt = _function("sqrt")
rsqrt = _function("rsqrt")
reciprocal = _function("reciprocal")
square = _function("square")
abs = _function("abs")
sign = _function("sign")
floor = _function("floor")
ceil = _function("ceil")
Activation("round")
Activation("clamp", "clip", _clamp)
Activation(
    "pow.Tensor_Scalar", None, lambda _, y: {"exponent": y}, least=1 << 14, is_quick=_is_quick_power
)
Activation(
    "gelu", None, _gelu, backward=True, least=1 << 14, is_optional=True, is_quick=_is_quick_gelu
)
Activation("silu", in_place=True, backward=True, least=1 << 17)
Activation("softplus", None, _softplus, backward=True, least=1 << 14)
Activation("log_sigmoid", keeps_order=False, least=1 << 14)
Activation("elu", None, _elu, in_place=True, least=1 << 19)
Activation("celu", None, lambda _, alpha=1: {"alpha": alpha}, in_place=True)
Activation("selu", in_place=True, least=1 << 19)
Activation("hardsigmoid", "hard_sigmoid", in_place=True)
Activation("hardswish", "hard_swish", in_place=True)
Activation("hardshrink", "hard_shrink", _shrink)
Activation("softshrink", "soft_shrink", _shrink)
Activation("tanhshrink", "tanh_shrink")
Activation("logit", None, lambda _, eps=None: {"eps": eps}, least=1 << 18, dtypes=FULL)
Activation("softsign")
Activation("mish", in_place=True, backward=True, least=1 << 13)
Activation("relu", in_place=True)
Activation("hardtanh", "brelu", _hardtanh, in_place=True)
Activation("leaky_relu", None, lambda _, slope=0.01: {"alpha": slope}, in_place=True)
Activation("threshold", "thresholded_relu", _threshold, in_place=True)


def logit(input: Any, eps: float | None = None, *, out: Any = None) -> Any:
    """As `torch.logit`."""
    return _call("logit", out, input, eps)


def pow(input: Any, exponent: Any, *, out: Any = None) -> Any:
    """As `torch.pow`. Our kernels take a tensor to the power of a number."""
    if isinstance(exponent, torch.Tensor) or not isinstance(input, torch.Tensor):
        return torch.pow(input, exponent, out=out)
    return _call("pow", out, input, exponent)


def clamp(input: Any, min: Any = None, max: Any = None, *, out: Any = None) -> Any:
    """As `torch.clamp`. Our kernels take bounds that are numbers."""
    if isinstance(min, torch.Tensor) or isinstance(max, torch.Tensor):
        return torch.clamp(input, min, max, out=out)
    return _call("clamp", out, input, min, max)


def clip(input: Any, min: Any = None, max: Any = None, *, out: Any = None) -> Any:
    """As `torch.clip`, which is `clamp`."""
    return clamp(input, min, max, out=out)


def round(input: Any, *, decimals: int = 0, out: Any = None) -> Any:
    """As `torch.round`. Our kernels round to whole numbers."""
    return (
        torch.round(input, decimals=decimals, out=out) if decimals else _call("round", out, input)
    )


def gelu(input: Any, approximate: str = "none") -> Any:
    """As `torch.nn.functional.gelu`."""
    return call(
        ops.gelu.default, lambda x, a: functional.gelu(x, approximate=a), input, approximate
    )


def logsigmoid(input: Any) -> Any:
    """As `torch.nn.functional.logsigmoid`."""
    return call(ops.log_sigmoid.default, functional.logsigmoid, input)


def silu(input: Any, inplace: bool = False) -> Any:
    """As `torch.nn.functional.silu`."""
    return _layer("silu", inplace, input)


def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """As `torch.nn.functional.softplus`."""
    return _layer("softplus", False, input, beta, threshold)


def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Any:
    """As `torch.nn.functional.elu`."""
    return _layer("elu", inplace, input, alpha)


def celu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Any:
    """As `torch.nn.functional.celu`."""
    return _layer("celu", inplace, input, alpha)


def selu(input: Any, inplace: bool = False) -> Any:
    """As `torch.nn.functional.selu`."""
    return _layer("selu", inplace, input)


def hardsigmoid(input: Any, inplace: bool = False) -> Any:
    """As `torch.nn.functional.hardsigmoid`."""
    return _layer("hardsigmoid", inplace, input)


def hardswish(input: Any, inplace: bool = False) -> Any:
    """As `torch.nn.functional.hardswish`."""
    return _layer("hardswish", inplace, input)


def hardshrink(input: Any, lambd: float = 0.5) -> Any:
    """As `torch.nn.functional.hardshrink`."""
    return _layer("hardshrink", False, input, lambd)


def softshrink(input: Any, lambd: float = 0.5) -> Any:
    """As `torch.nn.functional.softshrink`."""
    return _layer("softshrink", False, input, lambd)


def tanhshrink(input: Any) -> Any:
    """As `torch.nn.functional.tanhshrink`."""
    return _layer("tanhshrink", False, input)


def softsign(input: Any) -> Any:
    """As `torch.nn.functional.softsign`."""
    return _layer("softsign", False, input)


def mish(input: Any, inplace: bool = False) -> Any:
    """As `torch.nn.functional.mish`."""
    return _layer("mish", inplace, input)


def relu(input: Any, inplace: bool = False) -> Any:
    """As `torch.nn.functional.relu`."""
    return _layer("relu", inplace, input)


def relu6(input: Any, inplace: bool = False) -> Any:
    """As `torch.nn.functional.relu6`."""
    return _layer("hardtanh", inplace, input, 0, 6)


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Any:
    """As `torch.nn.functional.hardtanh`. It is lanewise's `brelu`."""
    if min_val > max_val:
        raise ValueError(f"min_val cannot be greater than max_val, but {min_val} > {max_val}")
    return _layer("hardtanh", inplace, input, min_val, max_val)


def leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    """As `torch.nn.functional.leaky_relu`."""
    return _layer("leaky_relu", inplace, input, negative_slope)


def threshold(input: Any, threshold: float, value: float, inplace: bool = False) -> Any:
    """As `torch.nn.functional.threshold`. It is lanewise's `thresholded_relu`."""
    return _layer("threshold", inplace, input, threshold, value)
