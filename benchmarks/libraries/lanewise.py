"""lanewise, through its public functions, allocating each result."""

from functools import partial

import numpy as np

import lanewise as lw

from ..cases import (
    ActivationCase,
    ArgmaxCase,
    AverageGradientCase,
    CopyCase,
    PoolCase,
    RoutingCase,
)
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()


def setup(threads: int) -> str:
    lw.set_num_threads(threads)
    return getattr(lw, "__version__", "unknown")


@candidates.register
def pooling(case: PoolCase, x: np.ndarray) -> Candidates:
    prefix = "" if case.kind == "window" else f"{case.kind}_"
    name = f"{prefix}{case.reducer}_pool"
    run = partial(getattr(lw, name), case.user_view(x), layout=case.user_layout)
    step = -1 if case.fortran else 1
    if case.kind == "window":
        run = partial(run, case.size[::step], case.stride[::step], padding=case.padding[::step])
    elif case.kind == "adaptive":
        run = partial(run, case.bins[::step])
    yield name, lambda: Call(run, case.from_user)


def _public(name: str, *arguments: object, **keywords: object) -> Candidates:
    yield name, lambda: Call(partial(getattr(lw, name), *arguments, **keywords), lambda y: y)


@candidates.register
def argmax(case: ArgmaxCase, x: np.ndarray) -> Candidates:
    pool = case.pool
    return _public(
        "max_pool",
        x,
        pool.size,
        pool.stride,
        padding=pool.padding,
        layout=pool.layout,
        return_indices=True,
    )


@candidates.register
def routing(case: RoutingCase, values: np.ndarray, indices: np.ndarray) -> Candidates:
    shape = () if case.gathers else (case.out_shape,)
    return _public(case.op, values, indices, *shape, layout=case.pool.layout)


@candidates.register
def average_gradient(case: AverageGradientCase, dy: np.ndarray) -> Candidates:
    pool = case.pool
    if pool.kind != "window":
        return _public("adaptive_avg_pool_grad", dy, pool.shape, layout=pool.layout)
    return _public(
        "avg_pool_grad",
        dy,
        pool.shape,
        pool.size,
        pool.stride,
        padding=pool.padding,
        layout=pool.layout,
    )


@candidates.register
def copy(case: CopyCase, *arrays: np.ndarray) -> Candidates:
    if case.op == "concat":
        return _public("concat", list(arrays), case.axis)
    return _public("split", *arrays, parts=case.count, axis=case.axis)


@candidates.register
def activation(case: ActivationCase, x: np.ndarray) -> Candidates:
    return _public(case.function, x)
