"""SciPy's `ndimage` filters, whose cost does not grow with the window."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy
from scipy import ndimage

from ..cases import (
    PoolCase,
)
from ..cases.statistics import SlidingCase
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()


def setup(threads: int) -> str:
    return scipy.__version__


def _block_average(case: PoolCase, x: np.ndarray) -> np.ndarray:
    """Filter and thin out one axis at a time, so that later axes have less to do."""
    for axis, size in zip(case.axes, case.size, strict=True):
        x = ndimage.uniform_filter1d(x, size, axis, output=np.float32)
        x = x[(*(slice(None),) * axis, slice(size // 2, None, size))]
    return x.astype(case.dtype)


@candidates.register
def pooling(case: PoolCase, x: np.ndarray) -> Candidates:
    call = partial(Call, read=np.asarray)
    if case.reducer == "max" and case.out_spatial == case.spatial:
        # Repeating the edge cell changes no maximum.
        run = partial(ndimage.maximum_filter, x, case.size, mode="nearest", axes=case.axes)
        yield "maximum_filter", partial(call, run)
    elif case.reducer == "avg" and case.as_reduction():
        yield "uniform_filter1d", partial(call, partial(_block_average, case, x))


def _deviation(mean: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    return np.sqrt(mean(x * x) - np.square(mean(x)))


@candidates.register
def sliding(case: SlidingCase, x: np.ndarray) -> Candidates:
    if case.has_gaps:
        return
    call = partial(Call, read=np.asarray)
    origin, axes = (case.size - 1) // 2 * case.is_series, range(len(case.shape))
    window = {"size": case.size, "origin": origin, "axes": tuple(axes)}
    mean = partial(ndimage.uniform_filter, **window)
    if case.op == "avg" and x.dtype.kind == "f":
        yield "uniform_filter", partial(call, partial(mean, x))
    elif case.op == "std":
        yield "uniform_filter twice", partial(call, partial(_deviation, mean, x))
    elif case.op == "median" and (case.is_series or case.size < 16):  # Larger ones take minutes.
        yield "median_filter", partial(call, partial(ndimage.median_filter, x, **window))
