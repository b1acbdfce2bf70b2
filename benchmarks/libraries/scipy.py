"""SciPy's `ndimage` filters, whose cost does not grow with the window."""

from functools import partial

import numpy as np
import scipy
from scipy import ndimage

from ..cases import (
    PoolCase,
)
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
