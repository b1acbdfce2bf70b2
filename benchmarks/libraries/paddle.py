"""Paddle in dynamic mode: its pooling and reductions."""

from collections.abc import Callable
from functools import partial

import numpy as np
import paddle
from paddle.nn import functional

from ..case import Case
from . import Call, Candidates

Function = Callable[[paddle.Tensor], paddle.Tensor]


def setup(threads: int) -> str:
    paddle.set_device("cpu")
    paddle.base.core.set_num_threads(threads)
    paddle.set_grad_enabled(False)
    return paddle.__version__


def _build(case: Case, x: np.ndarray, function: Function) -> Call:
    if case.is_integer:  # Paddle pools only floats
        tensor = paddle.to_tensor(x)
        return Call(
            lambda: function(tensor.astype("float32")).round_().astype(tensor.dtype),
            lambda y: y.numpy().reshape(case.out_shape),
        )
    is_bfloat16 = case.dtype_name == "bfloat16"
    tensor = paddle.to_tensor(x.view(np.uint16)) if is_bfloat16 else paddle.from_dlpack(x)
    return Call(
        partial(function, tensor), lambda y: y.numpy().view(case.dtype).reshape(case.out_shape)
    )


def _pooling(case: Case) -> Function:
    name = f"{case.reducer}_pool{case.rank}d"
    if case.kind == "window":
        geometry = {"kernel_size": case.size, "stride": case.stride, "padding": case.padding}
        return partial(getattr(functional, name), **geometry, data_format=case.layout)
    pool = partial(getattr(functional, f"adaptive_{name}"), output_size=list(case.out_spatial))
    if not case.channels_last:
        return pool
    if case.reducer == "avg" and case.rank > 1:
        return partial(pool, data_format=case.layout)
    return lambda x: pool(x.transpose(case.to_first)).transpose(case.from_first).contiguous()


def candidates(case: Case, x: np.ndarray) -> Candidates:
    if case.dtype_name == "uint16":  # Paddle would take it for bfloat16
        return
    if case.kind != "window":
        yield "adaptive", partial(_build, case, x, _pooling(case))
    if window := case.as_window():
        form = window.as_2d() if case.rank == 1 else window
        yield "pool", partial(_build, case, x.reshape(form.shape), _pooling(form))
    if reduction := case.as_reduction():
        shape, axes = reduction
        reduce = partial(paddle.max if case.reducer == "max" else paddle.mean, axis=list(axes))
        yield "reduce", partial(_build, case, x.reshape(shape), reduce)
