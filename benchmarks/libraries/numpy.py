"""NumPy: strided slices one axis at a time, reductions, and matrix products."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..case import Case, Ints
from . import Call, Candidates


def setup(threads: int) -> str:
    return np.__version__  # BLAS takes its limit from the environment


def _accumulator(case: Case, cells: int) -> np.dtype:
    if case.reducer == "max":
        return case.dtype
    if case.is_integer:
        return np.min_scalar_type((np.iinfo(case.dtype).max + 1) * cells)
    return np.promote_types(case.dtype, np.float32)


def _finish(case: Case, total: np.ndarray, counts: np.ndarray) -> np.ndarray:
    if case.reducer == "avg" and case.is_integer:
        total //= counts
    elif case.reducer == "avg":
        total /= counts
    return total.astype(case.dtype, copy=False)


def _slices(case: Case, x: np.ndarray) -> Callable[[], np.ndarray]:
    ufunc = np.maximum if case.reducer == "max" else np.add
    wide = _accumulator(case, math.prod(case.size))
    counts = case.counts().astype(wide) if case.reducer == "avg" else np.ones(())
    fill = 0 if case.reducer == "avg" or case.is_integer else -np.inf
    pads = case.arrange((0, 0), (0, 0), tuple((p, p) for p in case.padding))
    geometry = list(zip(case.axes, case.size, case.stride, case.out_spatial, strict=True))

    def run() -> np.ndarray:
        y = np.pad(x, pads, constant_values=fill) if any(case.padding) else x
        for axis, size, stride, length in geometry:
            lead, span = (slice(None),) * axis, (length - 1) * stride + 1
            taps = [y[(*lead, slice(i, i + span, stride))] for i in range(size)]
            y = ufunc(taps[0], taps[1], dtype=wide) if size > 1 else taps[0].astype(wide)
            for tap in taps[2:]:
                ufunc(y, tap, out=y)
        return _finish(case, y, counts)

    return run


def _bins(case: Case, x: np.ndarray) -> np.ndarray:
    reduce = np.max if case.reducer == "max" else np.mean
    for axis, n, m in zip(case.axes, case.spatial, case.out_spatial, strict=True):
        lead = (slice(None),) * axis
        bins = (x[(*lead, slice(i * n // m, -(-(i + 1) * n // m)))] for i in range(m))
        x = np.stack([reduce(cells, axis) for cells in bins], axis)
    return x.astype(case.dtype, copy=False)


def _reduce(case: Case, x: np.ndarray, axes: Ints) -> Callable[[], np.ndarray]:
    if case.reducer == "max":
        return partial(x.max, axes)
    cells = math.prod(x.shape[axis] for axis in axes)
    wide = _accumulator(case, cells)
    count = np.array(cells, wide)
    return lambda: _finish(case, x.sum(axes, wide), count)


def _product(case: Case, x: np.ndarray) -> Callable[[], np.ndarray]:
    cells = math.prod(case.spatial)
    weights = np.full(cells, 1 / cells, case.dtype)
    if case.channels_last:
        return partial(np.matmul, weights, x.reshape(case.dims[0], cells, -1))
    return partial(np.matmul, x.reshape(-1, cells), weights)


def candidates(case: Case, x: np.ndarray) -> Candidates:
    call = partial(Call, read=lambda y: y.reshape(case.out_shape))
    if case.kind == "window":
        yield "slices", lambda: call(_slices(case, x))
    if case.kind == "adaptive":
        yield "bins", lambda: call(partial(_bins, case, x))
    if reduction := case.as_reduction():
        shape, axes = reduction
        yield "reduce", lambda: call(_reduce(case, x.reshape(shape), axes))
    if (case.kind, case.reducer) == ("global", "avg") and case.dtype.char in "fd":
        yield "matmul", lambda: call(_product(case, x))
