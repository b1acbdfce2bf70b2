"""NumPy: strided slices one axis at a time, reductions, matrix products, indexing and ufuncs."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..cases import (
    ActivationCase,
    ArgmaxCase,
    Arrays,
    AverageGradientCase,
    CopyCase,
    Ints,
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
from ..cases.indices import corners, flat_offsets, taps
from ..cases.medians import HalvingCase
from . import Call, Candidates, by_kind_of_case

candidates = by_kind_of_case()


def setup(threads: int) -> str:
    return np.__version__  # BLAS takes its limit from the environment


def _accumulator(case: PoolCase, cells: int) -> np.dtype:
    if case.reducer == "max":
        return case.dtype
    if case.is_integer:
        return np.min_scalar_type((np.iinfo(case.dtype).max + 1) * cells)
    return np.promote_types(case.dtype, np.float32)


def _finish(case: PoolCase, total: np.ndarray, counts: np.ndarray) -> np.ndarray:
    if case.reducer == "avg" and case.is_integer:
        total //= counts
    elif case.reducer == "avg":
        total /= counts
    return total.astype(case.dtype, copy=False)


def _slices(case: PoolCase, x: np.ndarray) -> Callable[[], np.ndarray]:
    ufunc = np.maximum if case.reducer == "max" else np.add
    wide = _accumulator(case, math.prod(case.size))
    counts = case.counts().astype(wide) if case.reducer == "avg" else np.ones(())
    fill = 0 if case.reducer == "avg" or case.is_integer else -np.inf
    pads = case.pads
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


def _bins(case: PoolCase, x: np.ndarray) -> np.ndarray:
    reduce = np.max if case.reducer == "max" else np.mean
    for axis, n, m in zip(case.axes, case.spatial, case.out_spatial, strict=True):
        lead = (slice(None),) * axis
        bins = (x[(*lead, slice(i * n // m, -(-(i + 1) * n // m)))] for i in range(m))
        x = np.stack([reduce(cells, axis) for cells in bins], axis)
    return x.astype(case.dtype, copy=False)


def _reduce(case: PoolCase, x: np.ndarray, axes: Ints) -> Callable[[], np.ndarray]:
    if case.reducer == "max":
        return partial(x.max, axes)
    cells = math.prod(x.shape[axis] for axis in axes)
    wide = _accumulator(case, cells)
    count = np.array(cells, wide)
    return lambda: _finish(case, x.sum(axes, wide), count)


def _product(case: PoolCase, x: np.ndarray) -> Callable[[], np.ndarray]:
    cells = math.prod(case.spatial)
    weights = np.full(cells, 1 / cells, case.dtype)
    if case.channels_last:
        return partial(np.matmul, weights, x.reshape(case.dims[0], cells, -1))
    return partial(np.matmul, x.reshape(-1, cells), weights)


@candidates.register
def pooling(case: PoolCase, x: np.ndarray) -> Candidates:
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


def _plain(name: str, run: Callable[[], np.ndarray | Arrays]) -> tuple[str, Callable[[], Call]]:
    return name, partial(Call, run, lambda result: result)


@candidates.register
def argmax(case: ArgmaxCase, x: np.ndarray) -> Candidates:
    pool, origins = case.pool, corners(case.pool)
    (first, _), *others = taps(pool)

    def run() -> Arrays:
        padded = np.pad(x, pool.pads, constant_values=-np.inf) if any(pool.padding) else x
        best, place = padded[first].copy(), np.zeros(pool.out_shape, np.int32)
        for cells, offset in others:
            # Offsets rise, so a maximum can stand in for a masked store, which mispredicts.
            np.maximum(place, (padded[cells] > best) * np.int32(offset), out=place)
            np.maximum(best, padded[cells], out=best)
        return best, np.add(place, origins, out=place)

    yield _plain("slices", run)


@candidates.register
def routing(case: RoutingCase, values: np.ndarray, indices: np.ndarray) -> Candidates:
    flat, source = flat_offsets(case.pool, indices).ravel(), values.ravel()

    def scatter(write: Callable[..., None]) -> np.ndarray:
        result = np.zeros(case.out_shape, values.dtype)
        write(result.ravel(), flat, source)
        return result

    if case.gathers:
        yield _plain("take", partial(source.take, flat.reshape(case.out_shape)))
    elif case.op == "max_unpool":
        yield _plain("assignment", partial(scatter, np.ndarray.__setitem__))
    else:
        yield _plain("add.at", partial(scatter, np.add.at))


@candidates.register
def average_gradient(case: AverageGradientCase, dy: np.ndarray) -> Candidates:
    pool, (rows, columns) = case.pool, (w.astype(dy.dtype) for w in case.weights())

    def by_matrices() -> np.ndarray:
        if not pool.channels_last:
            return rows.T @ (dy.reshape(-1, len(columns)) @ columns).reshape(*dy.shape[:3], -1)
        return (rows.T @ (columns.T @ dy).reshape(*dy.shape[:2], -1)).reshape(pool.shape)

    def by_broadcasting(shape: Ints, axes: Ints) -> np.ndarray:
        shares = dy.reshape([1 if axis in axes else n for axis, n in enumerate(shape)])
        shares = shares / math.prod(shape[axis] for axis in axes)
        return np.broadcast_to(shares, shape).copy().reshape(pool.shape)

    yield _plain("matmul", by_matrices)
    if reduction := pool.as_reduction():
        yield _plain("broadcast", partial(by_broadcasting, *reduction))


def _copy_candidates(case: CopyCase, arrays: Arrays, axis: int) -> dict[str, Callable[[], Arrays]]:
    if case.op == "concat":
        return {"concatenate": lambda: [np.concatenate(arrays, axis)]}
    length = arrays[0].shape[axis] // case.count
    cuts = [(*[slice(None)] * axis, slice(i * length, (i + 1) * length)) for i in range(case.count)]
    return {"slices": lambda: [arrays[0][cut].copy() for cut in cuts]}


@candidates.register
def copy(case: CopyCase, *arrays: np.ndarray) -> Candidates:
    def read(results: Arrays) -> Arrays:
        return [y.view(case.dtype).reshape(case.out_shapes[0]) for y in results]

    yield from (_plain(*pair) for pair in _copy_candidates(case, arrays, case.axis).items())
    if case.dtype.itemsize < case.width <= 16:
        # With a piece's row as one element, the inner loop runs down the rows and not along one.
        rows = math.prod(case.piece_shape[: case.axis])
        records = [array.reshape(rows, -1).view(f"V{case.width}") for array in arrays]
        for name, run in _copy_candidates(case, records, 1).items():
            yield f"{name} of records", partial(Call, run, read)


def _softsign(x: np.ndarray) -> np.ndarray:
    y = np.abs(x)
    y += 1
    return np.divide(x, y, out=y)


def _leaky_relu(x: np.ndarray) -> np.ndarray:
    y = x * ALPHA
    return np.maximum(x, y, out=y)


def _logit(x: np.ndarray) -> np.ndarray:
    y = 1 - x
    return np.log(np.divide(x, y, out=y), out=y)


def _mish(x: np.ndarray) -> np.ndarray:
    y = np.exp(x)
    y += 1  # `log` is vectorised on CPUs where `log1p` is not
    return np.multiply(x, np.tanh(np.log(y, out=y), out=y), out=y)


def _over_one_plus_exp(numerator: np.ndarray | float, x: np.ndarray) -> np.ndarray:
    y = np.negative(x)
    return np.divide(numerator, np.add(np.exp(y, out=y), 1, out=y), out=y)


def _softplus(x: np.ndarray) -> np.ndarray:
    y = np.exp(x)
    return np.log(np.add(y, 1, out=y), out=y)


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "softsign": _softsign,
    "brelu": lambda x: x.clip(0, T_MAX),
    "leaky_relu": _leaky_relu,
    "thresholded_relu": lambda x: x * (x > THRESHOLD),
    "logit": _logit,
    "mish": _mish,
    "sigmoid": lambda x: _over_one_plus_exp(1, x),
    **dict.fromkeys(["silu", "swish"], lambda x: _over_one_plus_exp(x, x)),
    "softplus": _softplus,
    "log_sigmoid": lambda x: -_softplus(-x),
    **dict.fromkeys(["elu", "celu"], lambda x: np.maximum(x, np.expm1(np.minimum(x, 0)))),
    "stanh": lambda x: SCALE_B * np.tanh(SCALE_A * x),
    "tanh_shrink": lambda x: x - np.tanh(x),
    "hard_sigmoid": lambda x: (x * (1 / 6) + 0.5).clip(0, 1),
    "hard_swish": lambda x: (x * (1 / 6) + 0.5).clip(0, 1) * x,
    "hard_shrink": lambda x: x * (abs(x) > SHRINK),
    "soft_shrink": lambda x: x - x.clip(-SHRINK, SHRINK),
    "relu6": lambda x: x.clip(0, 6),
    "clip": lambda x: x.clip(LOW, HIGH),
    "affine": lambda x: x * SCALE + SHIFT,
    "rsqrt": lambda x: np.reciprocal(y := np.sqrt(x), out=y),
    "pow": lambda x: x**EXPONENT,
    "round": np.rint,
}


@candidates.register
def activation(case: ActivationCase, x: np.ndarray) -> Candidates:
    if function := ACTIVATIONS.get(case.function) or getattr(np, case.function, None):
        yield _plain(case.function, partial(function, x))


@candidates.register
def halving(case: HalvingCase, x: np.ndarray) -> Candidates:
    yield "median", partial(Call, partial(case.by_numpy, x), np.asarray)
