"""JAX, compiled in advance, with the input already on the device."""

import itertools
import math
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..case import Case
from . import Call, Candidates

Function = Callable[[jax.Array], jax.Array]

MOST_SLICES = 32  # beyond this, compiling takes seconds and gains nothing


def setup(threads: int) -> str:
    # XLA sizes its pool from the CPU affinity, which is already set.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax.__version__


def _identity(case: Case, dtype: np.dtype) -> np.ndarray:
    if case.reducer == "avg":
        return np.zeros((), dtype)
    return np.array(np.iinfo(dtype).min if case.is_integer else -np.inf, dtype)


def _pads(case: Case) -> tuple[tuple[int, int], ...]:
    return case.arrange((0, 0), (0, 0), tuple((p, p) for p in case.padding))


def _reduce_window(case: Case, x: jax.Array) -> jax.Array:
    op = lax.max if case.reducer == "max" else lax.add
    size, stride = case.arrange(1, 1, case.size), case.arrange(1, 1, case.stride)
    return lax.reduce_window(x, _identity(case, x.dtype), op, size, stride, _pads(case))


def _slices(case: Case, x: jax.Array) -> jax.Array:
    """One strided slice per cell of the window, which XLA fuses into one loop."""
    x = jnp.pad(x, _pads(case), constant_values=_identity(case, x.dtype))
    slices = []
    for start in itertools.product(*map(range, case.size)):
        along = zip(start, case.out_spatial, case.stride, strict=True)
        stop = case.arrange(*case.dims[:2], tuple(a + (m - 1) * s + 1 for a, m, s in along))
        slices.append(
            lax.slice(x, case.arrange(0, 0, start), stop, case.arrange(1, 1, case.stride))
        )
    return reduce(lax.max if case.reducer == "max" else lax.add, slices)


def _reduce(case: Case, shape: tuple[int, ...], axes: tuple[int, ...], x: jax.Array) -> jax.Array:
    x = x.reshape(shape)
    y = x.max(axes) if case.reducer == "max" else x.sum(axes, x.dtype)
    return y.reshape(case.out_shape)


def _average(case: Case, total: Function, x: jax.Array) -> jax.Array:
    wide = np.promote_types(x.dtype, np.float32)
    y = total(x.astype(wide)) * (1 / case.counts()).astype(wide)
    return (jnp.rint(y) if case.is_integer else y).astype(x.dtype)


def _build(case: Case, x: np.ndarray, function: Function) -> Call:
    array = jax.device_put(x)
    function = partial(_average, case, function) if case.reducer == "avg" else function
    compiled = jax.jit(function).lower(array).compile()
    return Call(lambda: compiled(array).block_until_ready(), np.asarray)


def candidates(case: Case, x: np.ndarray) -> Candidates:
    if not (window := case.as_window()):
        return
    yield "reduce_window", partial(_build, window, x, partial(_reduce_window, window))
    if math.prod(window.size) <= MOST_SLICES:
        yield "slices", partial(_build, window, x, partial(_slices, window))
    if reduction := case.as_reduction():
        yield "reduce", partial(_build, window, x, partial(_reduce, case, *reduction))
