"""PyTorch in eager mode: its own operators, oneDNN's, and reductions."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from ..cases import (
    ActivationCase,
    ArgmaxCase,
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
    SCALE_A,
    SCALE_B,
    SHIFT,
    T_MAX,
    THRESHOLD,
)
from ..cases.chains import ChainCase, as_list
from ..cases.indices import flat_offsets
from ..cases.softmax import PreluCase, SoftmaxCase
from . import Call, Candidates, by_kind_of_case
from .compilers import torch_functions

candidates = by_kind_of_case()

Function = Callable[[torch.Tensor], torch.Tensor]


def setup(threads: int) -> str:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    return str(torch.__version__)


def _tensor(x: np.ndarray) -> torch.Tensor:
    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def _array(case: PoolCase, y: torch.Tensor) -> np.ndarray:
    if y.dtype == torch.bfloat16:
        return y.view(torch.int16).numpy().view(case.dtype)
    return y.numpy()


def _in_float(function: Function) -> Function:
    return lambda x: function(x.float()).round_().to(x.dtype)


def _in_onednn(function: Function) -> Function:
    return lambda x: function(x.to_mkldnn()).to_dense()


def _pooling(case: PoolCase) -> Function:
    name = f"{case.reducer}_pool{case.rank}d"
    if case.kind != "window":
        return partial(getattr(functional, f"adaptive_{name}"), output_size=case.out_spatial)
    options = {"count_include_pad": False} if case.reducer == "avg" else {}
    geometry = {"kernel_size": case.size, "stride": case.stride, "padding": case.padding}
    return partial(getattr(functional, name), **geometry, **options)


def _pool(case: PoolCase, form: PoolCase, x: np.ndarray, function: Function) -> Call:
    # PyTorch takes N, C, ... always, and finds the memory order from the strides.
    tensor = _tensor(x).view(form.shape).permute(form.to_first)
    return Call(
        partial(function, tensor),
        lambda y: _array(case, y).transpose(form.from_first).reshape(case.out_shape),
    )


@candidates.register
def pooling(case: PoolCase, x: np.ndarray) -> Candidates:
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


def _channels_first(pool: PoolCase, x: np.ndarray) -> torch.Tensor:
    return _tensor(x).permute(pool.to_first)


def _in_memory_order(pool: PoolCase, y: torch.Tensor) -> np.ndarray:
    return y.numpy().transpose(pool.from_first)


def _spatial_call(
    pool: PoolCase, function: Callable[..., torch.Tensor], *arguments: object
) -> Call:
    return Call(partial(function, *arguments), partial(_in_memory_order, pool))


@candidates.register
def argmax(case: ArgmaxCase, x: np.ndarray) -> Candidates:
    run = partial(_pooling(case.pool), _channels_first(case.pool, x), return_indices=True)
    yield "pool", partial(Call, run, lambda pair: [_in_memory_order(case.pool, y) for y in pair])


@candidates.register
def routing(case: RoutingCase, values: np.ndarray, indices: np.ndarray) -> Candidates:
    pool, aten = case.pool, torch.ops.aten
    source, places = _channels_first(pool, values), _channels_first(pool, indices)
    call = partial(_spatial_call, pool)
    if case.op == "max_unpool":
        yield "max_unpool2d", partial(call, aten.max_unpool2d.default, source, places, pool.spatial)
    elif case.op == "max_pool_grad":
        x = _channels_first(pool, np.zeros(pool.shape, pool.dtype))  # for its shape and strides
        geometry = (pool.size, pool.stride, pool.padding, (1, 1), False)
        backward = aten.max_pool2d_with_indices_backward.default
        yield "backward", partial(call, backward, source, x, *geometry, places)

    # Autograd's own gradient of unpooling is this gather along the planes.
    axis, flat = pool.axes[0], _tensor(flat_offsets(pool, indices).ravel())
    rows, row_indices = (_tensor(a).flatten(axis, axis + 1) for a in (values, indices))
    unpooled = pool.arrange(*pool.dims[:2], (math.prod(pool.spatial),))
    scatter = torch.Tensor.scatter_ if case.op == "max_unpool" else torch.Tensor.scatter_add_
    runs: dict[str, Callable[[], torch.Tensor]] = (
        {
            "gather": partial(torch.gather, rows, axis, row_indices),
            "index_select": partial(torch.index_select, rows.view(-1), 0, flat),
        }
        if case.gathers
        else {
            "scatter": lambda: scatter(torch.zeros(unpooled), axis, row_indices, rows),
            "flat scatter": lambda: scatter(torch.zeros(unpooled).view(-1), 0, flat, rows.view(-1)),
        }
    )
    for name, run in runs.items():
        yield name, partial(Call, run, lambda y: y.numpy().reshape(case.out_shape))


@candidates.register
def average_gradient(case: AverageGradientCase, dy: np.ndarray) -> Candidates:
    pool, aten = case.pool, torch.ops.aten
    source, x = _channels_first(pool, dy), _channels_first(pool, np.zeros(pool.shape, pool.dtype))
    call = partial(_spatial_call, pool)
    if pool.kind != "window":
        yield (
            "adaptive backward",
            partial(call, aten._adaptive_avg_pool2d_backward.default, source, x),
        )
    if window := pool.as_window():
        geometry = (window.size, window.stride, window.padding, False, False, None)
        yield "backward", partial(call, aten.avg_pool2d_backward.default, source, x, *geometry)
    if math.prod(pool.out_spatial) == 1:
        cells = math.prod(pool.spatial)
        yield "expand", partial(call, lambda: torch.empty_like(x).copy_(source / cells))


@candidates.register
def copy(case: CopyCase, *arrays: np.ndarray) -> Candidates:
    tensors = [_tensor(array) for array in arrays]
    if case.op == "concat":
        yield "cat", partial(Call, partial(torch.cat, tensors, case.axis), torch.Tensor.numpy)
        return
    x, sizes = tensors[0], [case.piece_shape[case.axis]] * case.count
    call = partial(Call, read=lambda pieces: [piece.numpy() for piece in pieces])
    yield (
        "split_with_sizes_copy",
        partial(call, partial(torch.split_with_sizes_copy, x, sizes, case.axis)),
    )
    yield (
        "split, contiguous",
        partial(call, lambda: [y.contiguous() for y in x.split(sizes, case.axis)]),
    )


ACTIVATIONS: dict[str, Function] = {
    "softsign": functional.softsign,
    "brelu": partial(torch.clamp, min=0.0, max=T_MAX),
    "leaky_relu": partial(functional.leaky_relu, negative_slope=ALPHA),
    "thresholded_relu": partial(torch.threshold, threshold=THRESHOLD, value=0.0),
    **{name: getattr(functional, name) for name in ("mish", "silu", "gelu", "softplus", "elu")},
    **{
        name: getattr(functional, name.replace("_", ""))
        for name in ("log_sigmoid", "hard_sigmoid", "hard_swish", "hard_shrink", "soft_shrink")
    },
    "relu6": functional.relu6,
    "swish": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "tanh_shrink": functional.tanhshrink,
    "stanh": lambda x: (x * SCALE_A).tanh_().mul_(SCALE_B),
    "clip": partial(torch.clamp, min=LOW, max=HIGH),
    "affine": partial(torch.add, torch.tensor(SHIFT), alpha=SCALE),
    "pow": partial(torch.pow, exponent=EXPONENT),
}


@candidates.register
def activation(case: ActivationCase, x: np.ndarray) -> Candidates:
    function = ACTIVATIONS.get(case.function) or getattr(torch, case.function)
    yield case.function, partial(Call, partial(function, _tensor(x)), torch.Tensor.numpy)


@candidates.register
def chain(case: ChainCase, *inputs: np.ndarray) -> Candidates:
    function, tensors = partial(case.chain, torch_functions()), list(map(_tensor, inputs))
    torch.compiler.reset()
    yield "eager", lambda: Call(partial(function, *tensors), as_list)
    yield (
        "compile",
        lambda: Call(partial(torch.compile(function, dynamic=False), *tensors), as_list),
    )


@candidates.register
def softmax(case: SoftmaxCase, *arrays: np.ndarray) -> Candidates:
    tensors = list(map(_tensor, arrays))
    if case.function == "softmax_grad":
        run = partial(torch._softmax_backward_data, *tensors, case.axis, torch.float32)
    else:
        run = partial(getattr(torch, case.function), *tensors, case.axis)
    yield case.function, partial(Call, run, torch.Tensor.numpy)


@candidates.register
def prelu(case: PreluCase, *arrays: np.ndarray) -> Candidates:
    *tensors, slope = map(_tensor, arrays)

    def backward() -> tuple[torch.Tensor, torch.Tensor]:
        """What autograd runs."""
        dx, shares = torch.ops.aten._prelu_kernel_backward.default(*tensors, slope)
        return dx, shares.sum_to_size(slope.shape)

    if case.function == "prelu":
        run = partial(torch.prelu, *tensors, slope.ravel())
        yield "prelu", partial(Call, run, torch.Tensor.numpy)
    else:
        yield "backward", partial(Call, backward, lambda pair: [y.numpy() for y in pair])
