"""JAX, compiled in advance, with the input already on the device."""

import itertools
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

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
    SHRINK,
    T_MAX,
    THRESHOLD,
)
from ..cases.chains import ChainCase, as_list
from ..cases.indices import corners, distinct_values, flat_offsets, taps
from ..cases.softmax import PreluCase, SoftmaxCase
from . import Call, Candidates, by_kind_of_case
from .compilers import jax_functions

candidates = by_kind_of_case()

Function = Callable[[jax.Array], jax.Array]

MOST_SLICES = 32  # beyond this, compiling takes seconds and gains nothing


def setup(threads: int) -> str:
    # XLA sizes its pool from the CPU affinity, which is already set.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax.__version__


def _identity(case: PoolCase, dtype: np.dtype) -> np.ndarray:
    if case.reducer == "avg":
        return np.zeros((), dtype)
    return np.array(np.iinfo(dtype).min if case.is_integer else -np.inf, dtype)


def _reduce_window(case: PoolCase, x: jax.Array) -> jax.Array:
    op = lax.max if case.reducer == "max" else lax.add
    size, stride = case.arrange(1, 1, case.size), case.arrange(1, 1, case.stride)
    return lax.reduce_window(x, _identity(case, x.dtype), op, size, stride, case.pads)


def _slices(case: PoolCase, x: jax.Array) -> jax.Array:
    """One strided slice per cell of the window, which XLA fuses into one loop."""
    x = jnp.pad(x, case.pads, constant_values=_identity(case, x.dtype))
    slices = []
    for start in itertools.product(*map(range, case.size)):
        along = zip(start, case.out_spatial, case.stride, strict=True)
        stop = case.arrange(*case.dims[:2], tuple(a + (m - 1) * s + 1 for a, m, s in along))
        slices.append(
            lax.slice(x, case.arrange(0, 0, start), stop, case.arrange(1, 1, case.stride))
        )
    return reduce(lax.max if case.reducer == "max" else lax.add, slices)


def _reduce(
    case: PoolCase, shape: tuple[int, ...], axes: tuple[int, ...], x: jax.Array
) -> jax.Array:
    x = x.reshape(shape)
    y = x.max(axes) if case.reducer == "max" else x.sum(axes, x.dtype)
    return y.reshape(case.out_shape)


def _average(case: PoolCase, total: Function, x: jax.Array) -> jax.Array:
    wide = np.promote_types(x.dtype, np.float32)
    y = total(x.astype(wide)) * (1 / case.counts()).astype(wide)
    return (jnp.rint(y) if case.is_integer else y).astype(x.dtype)


def _compile(function: Callable[..., Any], *inputs: np.ndarray) -> Call:
    arrays = [jax.device_put(x) for x in inputs]
    compiled = jax.jit(function).lower(*arrays).compile()
    if isinstance(compiled.out_info, list | tuple):
        # One computation makes them all, so they are ready together.
        def run() -> Any:
            results = compiled(*arrays)
            results[-1].block_until_ready()
            return results

        return Call(run, lambda results: [np.asarray(y) for y in results])
    return Call(lambda: compiled(*arrays).block_until_ready(), np.asarray)


def _build(case: PoolCase, x: np.ndarray, function: Function) -> Call:
    return _compile(partial(_average, case, function) if case.reducer == "avg" else function, x)


@candidates.register
def pooling(case: PoolCase, x: np.ndarray) -> Candidates:
    if not (window := case.as_window()):
        return
    yield "reduce_window", partial(_build, window, x, partial(_reduce_window, window))
    if math.prod(window.size) <= MOST_SLICES:
        yield "slices", partial(_build, window, x, partial(_slices, window))
    if reduction := case.as_reduction():
        yield "reduce", partial(_build, window, x, partial(_reduce, case, *reduction))


def _argmax_by_slices(pool: PoolCase, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    x = jnp.pad(x, pool.pads, constant_values=-np.inf)
    (first, _), *others = taps(pool)
    best, place = x[first], jnp.zeros(pool.out_shape, np.int32)
    for cells, offset in others:
        best, place = lax.max(best, x[cells]), jnp.where(x[cells] > best, offset, place)
    return best, place + corners(pool)


def _argmax_by_reduce_window(pool: PoolCase, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    def better(a: Any, b: Any) -> tuple[jax.Array, jax.Array]:
        return lax.max(a[0], b[0]), lax.select(b[0] > a[0], b[1], a[1])

    offsets = jnp.arange(math.prod(pool.spatial), dtype=np.int32)
    offsets = jnp.broadcast_to(offsets.reshape(pool.arrange(1, 1, pool.spatial)), x.shape)
    size, stride = pool.arrange(1, 1, pool.size), pool.arrange(1, 1, pool.stride)
    start = (_identity(pool, x.dtype), np.int32(-1))
    return lax.reduce_window((x, offsets), start, better, size, stride, pool.pads)


@candidates.register
def argmax(case: ArgmaxCase, x: np.ndarray) -> Candidates:
    yield "slices", partial(_compile, partial(_argmax_by_slices, case.pool), x)
    yield "reduce_window", partial(_compile, partial(_argmax_by_reduce_window, case.pool), x)


@candidates.register
def routing(case: RoutingCase, values: np.ndarray, indices: np.ndarray) -> Candidates:
    pool, mode = case.pool, "promise_in_bounds"

    def by_offsets(values: jax.Array, flat: jax.Array) -> jax.Array:
        if case.gathers:
            return values.ravel().at[flat].get(mode=mode, wrap_negative_indices=False)
        cells = jnp.zeros(math.prod(pool.shape), values.dtype).at[flat]
        scatter = cells.set if case.op == "max_unpool" else cells.add
        return scatter(values, mode=mode, wrap_negative_indices=False).reshape(pool.shape)

    def by_autodiff(dy: jax.Array, x: jax.Array) -> jax.Array:
        return jax.vjp(partial(_reduce_window, pool), x)[1](dy)[0]

    yield (
        "indexing",
        partial(_compile, by_offsets, values, flat_offsets(pool, indices).astype(np.int32)),
    )
    if case.op == "max_pool_grad":
        yield "vjp", partial(_compile, by_autodiff, values, distinct_values(pool))


@candidates.register
def average_gradient(case: AverageGradientCase, dy: np.ndarray) -> Candidates:
    pool = case.pool

    def by_autodiff(forward: Function, dy: jax.Array) -> jax.Array:
        return jax.vjp(forward, jnp.zeros(pool.shape, dy.dtype))[1](dy)[0]

    def by_matrices(dy: jax.Array) -> jax.Array:
        formula = "nijc,ih,jw->nhwc" if pool.channels_last else "ncij,ih,jw->nchw"
        return jnp.einsum(formula, dy, *(w.astype(dy.dtype) for w in case.weights()))

    yield "einsum", partial(_compile, by_matrices, dy)
    if window := pool.as_window():
        totals = {"reduce_window": partial(_reduce_window, window)}
        if math.prod(window.size) <= MOST_SLICES:
            totals["slices"] = partial(_slices, window)
        if reduction := pool.as_reduction():
            totals["reduce"] = partial(_reduce, pool, *reduction)
        for name, total in totals.items():
            yield (
                f"vjp of {name}",
                partial(_compile, partial(by_autodiff, partial(_average, window, total)), dy),
            )


@candidates.register
def copy(case: CopyCase, *arrays: np.ndarray) -> Candidates:
    if case.op == "concat":
        yield "concatenate", partial(_compile, lambda *xs: lax.concatenate(xs, case.axis), *arrays)
    else:
        yield "split", partial(_compile, lambda x: jnp.split(x, case.count, case.axis), *arrays)


ACTIVATIONS: dict[str, Function] = {
    "softsign": jax.nn.soft_sign,
    "brelu": lambda x: jnp.clip(x, 0.0, T_MAX),
    "leaky_relu": lambda x: jax.nn.leaky_relu(x, ALPHA),
    "thresholded_relu": lambda x: jnp.where(x > THRESHOLD, x, 0.0),
    "logit": lambda x: jnp.log(x / (1 - x)),
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "stanh": lambda x: SCALE_B * jnp.tanh(SCALE_A * x),
    "tanh_shrink": lambda x: x - jnp.tanh(x),
    "hard_shrink": lambda x: jnp.where(abs(x) > SHRINK, x, 0.0),
    "soft_shrink": lambda x: x - jnp.clip(x, -SHRINK, SHRINK),
    "clip": partial(jnp.clip, min=LOW, max=HIGH),
    "affine": lambda x: SCALE * x + SHIFT,
    "pow": lambda x: x**EXPONENT,
    **{name: getattr(jax.lax, name) for name in ("erf", "erfc", "rsqrt")},
}


@candidates.register
def activation(case: ActivationCase, x: np.ndarray) -> Candidates:
    name = case.function
    function = ACTIVATIONS.get(name) or getattr(jnp, name, None) or getattr(jax.nn, name)
    yield case.function, partial(_compile, function, x)


@candidates.register
def chain(case: ChainCase, *inputs: np.ndarray) -> Candidates:
    function, arrays = jax.jit(partial(case.chain, jax_functions())), list(map(jnp.asarray, inputs))
    yield "jit", lambda: Call(lambda: jax.block_until_ready(function(*arrays)), as_list)


@candidates.register
def softmax(case: SoftmaxCase, *arrays: np.ndarray) -> Candidates:
    def gradient(dy: jax.Array, y: jax.Array, axis: int) -> jax.Array:
        return y * (dy - (dy * y).sum(axis, keepdims=True))

    function = getattr(jax.nn, case.function, gradient)
    yield case.function, partial(_compile, partial(function, axis=case.axis), *arrays)


@candidates.register
def prelu(case: PreluCase, *arrays: np.ndarray) -> Candidates:
    def gradients(dy: jax.Array, x: jax.Array, slope: jax.Array) -> Any:
        return jax.vjp(jax.nn.leaky_relu, x, slope)[1](dy)

    function = jax.nn.leaky_relu if case.function == "prelu" else gradients
    yield case.function, partial(_compile, function, *arrays)
