"""PyTorch in eager mode: its own pooling, oneDNN's, and reductions."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from ..case import Case
from . import Call, Candidates

Function = Callable[[torch.Tensor], torch.Tensor]


def setup(threads: int) -> str:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    return str(torch.__version__)


def _tensor(x: np.ndarray) -> torch.Tensor:
    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def _array(case: Case, y: torch.Tensor) -> np.ndarray:
    if y.dtype == torch.bfloat16:
        return y.view(torch.int16).numpy().view(case.dtype)
    return y.numpy()


def _in_float(function: Function) -> Function:
    return lambda x: function(x.float()).round_().to(x.dtype)


def _in_onednn(function: Function) -> Function:
    return lambda x: function(x.to_mkldnn()).to_dense()


def _pooling(case: Case) -> Function:
    name = f"{case.reducer}_pool{case.rank}d"
    if case.kind != "window":
        return partial(getattr(functional, f"adaptive_{name}"), output_size=case.out_spatial)
    options = {"count_include_pad": False} if case.reducer == "avg" else {}
    geometry = {"kernel_size": case.size, "stride": case.stride, "padding": case.padding}
    return partial(getattr(functional, name), **geometry, **options)


def _pool(case: Case, form: Case, x: np.ndarray, function: Function) -> Call:
    # PyTorch takes N, C, ... always, and finds the memory order from the strides.
    tensor = _tensor(x).view(form.shape).permute(form.to_first)
    return Call(
        partial(function, tensor),
        lambda y: _array(case, y).transpose(form.from_first).reshape(case.out_shape),
    )


def candidates(case: Case, x: np.ndarray) -> Candidates:
    widen = _in_float if case.is_integer and case.reducer == "avg" else lambda function: function
    forms = {} if case.kind == "window" else {"adaptive": case}
    if window := case.as_window():
        forms["pool"] = window
        if case.rank == 1:
            forms["pool 2-D"] = window.as_2d()
    for name, form in forms.items():
        yield name, partial(_pool, case, form, x, widen(_pooling(form)))
        # to_mkldnn would first copy a channels-last tensor to channels-first.
        suits = form.kind == "window" and form.rank > 1 and not case.channels_last
        if suits and case.dtype_name in ("float32", "bfloat16"):
            yield f"{name} oneDNN", partial(_pool, case, form, x, _in_onednn(_pooling(form)))

    if reduction := case.as_reduction():
        shape, axes = reduction
        reduce = widen(partial(torch.amax if case.reducer == "max" else torch.mean, dim=axes))
        run = partial(reduce, _tensor(x).view(shape))
        yield "reduce", lambda: Call(run, lambda y: _array(case, y).reshape(case.out_shape))
        if case.reducer == "avg" and case.size == (2, 2):
            # Halving bilinearly averages 2x2 blocks, and has a uint8 kernel.
            halve = partial(functional.interpolate, size=case.out_spatial, mode="bilinear")
            yield "interpolate", partial(_pool, case, case, x, halve)
