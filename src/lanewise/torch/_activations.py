"""PyTorch's activations, with the signatures of `torch` and `torch.nn.functional`."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from lanewise.torch._operators import call, ops


def cos(input: Any, *, out: Any = None) -> Any:
    """As `torch.cos`."""
    return _function("cos", out, input)


def tan(input: Any, *, out: Any = None) -> Any:
    """As `torch.tan`."""
    return _function("tan", out, input)


def acos(input: Any, *, out: Any = None) -> Any:
    """As `torch.acos`."""
    return _function("acos", out, input)


def sin(input: Any, *, out: Any = None) -> Any:
    """As `torch.sin`."""
    return _function("sin", out, input)


def asin(input: Any, *, out: Any = None) -> Any:
    """As `torch.asin`."""
    return _function("asin", out, input)


def atan(input: Any, *, out: Any = None) -> Any:
    """As `torch.atan`."""
    return _function("atan", out, input)


def sinh(input: Any, *, out: Any = None) -> Any:
    """As `torch.sinh`."""
    return _function("sinh", out, input)


def cosh(input: Any, *, out: Any = None) -> Any:
    """As `torch.cosh`."""
    return _function("cosh", out, input)


def asinh(input: Any, *, out: Any = None) -> Any:
    """As `torch.asinh`."""
    return _function("asinh", out, input)


def acosh(input: Any, *, out: Any = None) -> Any:
    """As `torch.acosh`."""
    return _function("acosh", out, input)


def atanh(input: Any, *, out: Any = None) -> Any:
    """As `torch.atanh`."""
    return _function("atanh", out, input)


def tanh(input: Any, *, out: Any = None) -> Any:
    """As `torch.tanh`."""
    return _function("tanh", out, input)


def exp(input: Any, *, out: Any = None) -> Any:
    """As `torch.exp`."""
    return _function("exp", out, input)


def expm1(input: Any, *, out: Any = None) -> Any:
    """As `torch.expm1`."""
    return _function("expm1", out, input)


def logit(input: Any, eps: float | None = None, *, out: Any = None) -> Any:
    """As `torch.logit`."""
    return _function("logit", out, input, eps)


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
    """As `torch.nn.functional.threshold`. With `value=0` it is lanewise's `thresholded_relu`."""
    return _layer("threshold", inplace, input, threshold, value)


def _function(name: str, out: Any, *arguments: Any) -> Any:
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
