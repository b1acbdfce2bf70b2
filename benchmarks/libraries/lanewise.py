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
from ..cases.activations import our_call
from ..cases.chains import NUMPY, ChainCase, as_list
from ..cases.medians import HalvingCase
from ..cases.softmax import PreluCase, QuantizedConcatCase, SoftmaxCase
from ..cases.statistics import NODATA, OverviewCase, SlidingCase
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
    name, keywords = our_call(case.function)
    return _public(name, x, **keywords)


@candidates.register
def chain(case: ChainCase, *inputs: np.ndarray) -> Candidates:
    yield "fuse", lambda: Call(partial(lw.fuse(partial(case.chain, NUMPY)), *inputs), as_list)


@candidates.register
def softmax(case: SoftmaxCase, *arrays: np.ndarray) -> Candidates:
    return _public(case.function, *arrays, case.axis)


@candidates.register
def prelu(case: PreluCase, *arrays: np.ndarray) -> Candidates:
    return _public(case.function, *arrays)


@candidates.register
def quantized_concat(case: QuantizedConcatCase, *arrays: np.ndarray) -> Candidates:
    return _public("concat", list(arrays), 1, quant=case.quant)


@candidates.register
def sliding(case: SlidingCase, x: np.ndarray) -> Candidates:
    return _public(f"{case.op}_pool", x, case.size, 1, **case.keywords)


@candidates.register
def overview(case: OverviewCase, x: np.ndarray) -> Candidates:
    return _public("avg_pool", x, 2, nodata=NODATA)


@candidates.register
def halving(case: HalvingCase, x: np.ndarray) -> Candidates:
    return _public("median_pool", x, 2, axes=tuple(range(x.ndim)))
