"""Numba's `njit` of the same array code, on the chains that it can compile."""

from functools import partial
from typing import Any

import numba
import numpy as np

from ..cases.chains import ChainCase, as_list
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()
# Its constants are typed, since Numba would otherwise compute in float64.
F32 = np.float32


def swiglu(a: Any, b: Any) -> Any:
    return a / (F32(1) + np.exp(-a)) * b


def haversine(a: Any, b: Any) -> Any:
    return 12742 * np.arcsin(
        np.sqrt(np.sin((a - 0.7) / 2) ** 2 + 0.7648 * np.cos(a) * np.sin((b - 0.1) / 2) ** 2)
    )


def blend(a: Any, b: Any, weight: Any) -> Any:
    return np.where(weight > 0, a * weight + b * (F32(1) - weight), F32(0.5) * a)


def grey(x: Any) -> Any:
    return F32(0.299) * x[:, :, 0] + F32(0.587) * x[:, :, 1] + F32(0.114) * x[:, :, 2]


def gradient_size(x: Any) -> Any:
    return np.sqrt((x[2:, 1:-1] - x[:-2, 1:-1]) ** 2 + (x[1:-1, 2:] - x[1:-1, :-2]) ** 2)


CHAINS = {
    function.__name__: function for function in (swiglu, haversine, blend, grey, gradient_size)
}


def setup(threads: int) -> str:
    numba.set_num_threads(threads)
    return numba.__version__


def _build(function: Any, is_parallel: bool, inputs: Any) -> Call:
    return Call(
        partial(numba.njit(function, parallel=is_parallel, fastmath=True), *inputs), as_list
    )


@candidates.register
def chain(case: ChainCase, *inputs: np.ndarray) -> Candidates:
    if function := CHAINS.get(case.chain.__name__):
        yield "njit", partial(_build, function, False, inputs)
        yield "njit, parallel", partial(_build, function, True, inputs)
