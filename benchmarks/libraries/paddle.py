"""Paddle in dynamic mode: its operators, their gradients, and reductions."""

from collections.abc import Callable
from functools import partial

import numpy as np
import paddle
from paddle.nn import functional

from ..cases import (
    ActivationCase,
    ArgmaxCase,
    Arrays,
    AverageGradientCase,
    CopyCase,
    PoolCase,
    RoutingCase,
)
from ..cases.activations import (
    ALPHA,
    EXPONENT,
    HIGH,
    LOW,
    SCALE,
    SHIFT,
    T_MAX,
    THRESHOLD,
)
from ..cases.indices import distinct_values
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()

Function = Callable[[paddle.Tensor], paddle.Tensor]


def setup(threads: int) -> str:
    paddle.set_device("cpu")
    paddle.base.core.set_num_threads(threads)
    paddle.set_grad_enabled(False)
    return paddle.__version__


def _build(case: PoolCase, x: np.ndarray, function: Function) -> Call:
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


def _pooling(case: PoolCase) -> Function:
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


@candidates.register
def pooling(case: PoolCase, x: np.ndarray) -> Candidates:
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


def _channels_first(pool: PoolCase, x: paddle.Tensor) -> paddle.Tensor:
    return x.transpose(pool.to_first) if pool.channels_last else x


def _in_memory_order(pool: PoolCase, y: paddle.Tensor) -> paddle.Tensor:
    return y.transpose(pool.from_first).contiguous() if pool.channels_last else y


def _mask(pool: PoolCase, indices: np.ndarray) -> paddle.Tensor:
    """As Paddle's own pooling returns it: int32, and always channels-first."""
    return paddle.to_tensor(np.ascontiguousarray(indices.transpose(pool.to_first), np.int32))


def _pool_with_mask(pool: PoolCase, x: paddle.Tensor) -> tuple[paddle.Tensor, paddle.Tensor]:
    geometry = (pool.size, pool.stride, pool.padding)
    y, mask = functional.max_pool2d(_channels_first(pool, x), *geometry, return_mask=True)
    return _in_memory_order(pool, y), mask


def _unpool(pool: PoolCase, mask: paddle.Tensor, y: paddle.Tensor) -> paddle.Tensor:
    geometry = (pool.size, pool.stride, pool.padding)
    x = functional.max_unpool2d(_channels_first(pool, y), mask, *geometry, output_size=pool.spatial)
    return _in_memory_order(pool, x)


def _backward(forward: Function, x: np.ndarray, dy: np.ndarray) -> Call:
    """Paddle's gradient kernels are reached through a recorded graph, which is not timed."""
    source = paddle.to_tensor(x, stop_gradient=False)
    with paddle.enable_grad():
        result = forward(source)
    run = partial(paddle.grad, result, source, paddle.from_dlpack(dy), retain_graph=True)
    return Call(run, lambda gradients: gradients[0].numpy())


@candidates.register
def argmax(case: ArgmaxCase, x: np.ndarray) -> Candidates:
    def read(pair: tuple[paddle.Tensor, paddle.Tensor]) -> Arrays:
        return [pair[0].numpy(), pair[1].numpy().transpose(case.pool.from_first)]

    yield "pool", lambda: Call(partial(_pool_with_mask, case.pool, paddle.from_dlpack(x)), read)


@candidates.register
def routing(case: RoutingCase, values: np.ndarray, indices: np.ndarray) -> Candidates:
    pool = case.pool
    unpool = partial(_unpool, pool, _mask(pool, indices))
    if case.op == "max_unpool":
        yield (
            "unpool",
            lambda: Call(partial(unpool, paddle.from_dlpack(values)), paddle.Tensor.numpy),
        )
    elif case.gathers:
        yield "backward", partial(_backward, unpool, np.zeros(pool.out_shape, pool.dtype), values)
    else:
        x = distinct_values(pool)
        yield "backward", partial(_backward, _pooling(pool), x, values)
        yield (
            "backward with mask",
            partial(_backward, lambda x: _pool_with_mask(pool, x)[0], x, values),
        )


@candidates.register
def average_gradient(case: AverageGradientCase, dy: np.ndarray) -> Candidates:
    x = np.zeros(case.pool.shape, case.pool.dtype)
    yield "backward", partial(_backward, _pooling(case.pool), x, dy)
    if case.pool.kind != "window" and (window := case.pool.as_window()):
        yield "backward as a window", partial(_backward, _pooling(window), x, dy)


@candidates.register
def copy(case: CopyCase, *arrays: np.ndarray) -> Candidates:
    tensors = [paddle.from_dlpack(array) for array in arrays]
    if case.op == "concat":
        yield (
            "concat",
            partial(Call, partial(paddle.concat, tensors, case.axis), paddle.Tensor.numpy),
        )
        return

    def split(sections: int | list[int]) -> list[paddle.Tensor]:
        # It returns views under some settings, and `contiguous` is free where it does not.
        return [piece.contiguous() for piece in paddle.split(tensors[0], sections, case.axis)]

    call = partial(Call, read=lambda pieces: [piece.numpy() for piece in pieces])
    yield "split by count", partial(call, partial(split, case.count))
    yield (
        "split by sections",
        partial(call, partial(split, [case.piece_shape[case.axis]] * case.count)),
    )


ACTIVATIONS: dict[str, Function] = {
    "brelu": partial(functional.hardtanh, min=0.0, max=T_MAX),
    "leaky_relu": partial(functional.leaky_relu, negative_slope=ALPHA),
    "thresholded_relu": partial(functional.thresholded_relu, threshold=THRESHOLD),
    "gelu_tanh": partial(functional.gelu, approximate=True),
    "clip": partial(paddle.clip, min=LOW, max=HIGH),
    "affine": partial(paddle.scale, scale=SCALE, bias=SHIFT),
    "pow": partial(paddle.pow, y=EXPONENT),
}


@candidates.register
def activation(case: ActivationCase, x: np.ndarray) -> Candidates:
    name = case.function
    spellings = (
        getattr(m, n, None) for m in (functional, paddle) for n in (name, name.replace("_", ""))
    )
    if function := ACTIVATIONS.get(name) or next(filter(None, spellings), None):
        yield name, lambda: Call(partial(function, paddle.from_dlpack(x)), paddle.Tensor.numpy)
