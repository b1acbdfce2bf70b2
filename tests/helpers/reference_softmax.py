"""The softmaxes and prelu by their formulas, in a wider type. They use nothing of the package."""

import ml_dtypes
import numpy as np

SOFTMAXES = ("softmax", "log_softmax", "softmax_grad", "log_softmax_grad")


def _wide(x):
    return x.astype(np.float64).astype(np.longdouble)


def _result_type(x):
    return np.dtype("float64") if x.dtype.kind in "iu" else x.dtype


@np.errstate(all="ignore")
def assert_near(result, exact, size, dtype):
    """Within 2e-6 of `size` in float32, as many ULP in float64, and one rounding in 16 bits."""
    assert (result.dtype, result.shape) == (dtype, exact.shape)
    info, working = ml_dtypes.finfo(dtype), np.finfo(np.promote_types(dtype, np.float32))
    bound = 2e-6 * 2**23 * float(working.eps) * size + float(info.smallest_subnormal)
    if dtype.itemsize == 2:
        bound = bound + float(info.eps) / 2 * abs(exact)
    ours, rounded = _wide(result), _wide(exact.astype(np.float64).astype(dtype))
    is_same = (ours == rounded) | (np.isnan(ours) & np.isnan(exact))
    is_right = is_same | (np.isfinite(exact) & (abs(ours - exact) <= bound))
    assert is_right.all(), (ours[~is_right][:3], exact[~is_right][:3], (~is_right).sum())


@np.errstate(all="ignore")
def check_softmax(name, results, x=None, dy=None, y=None, axis=-1):
    def total(terms):
        rows = np.ascontiguousarray(np.moveaxis(terms, axis, -1))  # NumPy then adds pairwise.
        return np.expand_dims(rows.sum(-1), axis)

    dtype = _result_type(y if x is None else x)
    if x is None:
        dy, y = _wide(dy), _wide(y)
        if name == "softmax_grad":
            exact, size = y * (dy - total(dy * y)), abs(y) * (abs(dy) + total(abs(dy * y)))
        else:
            exact, size = dy - np.exp(y) * total(dy), abs(dy) + np.exp(y) * total(abs(dy))
    else:
        below = _wide(x) - _wide(x).max(axis, keepdims=True, initial=-np.inf)
        excess = total(np.where(below == 0, 0, np.exp(below))) + (total(below == 0) - 1)
        exact = np.exp(below) / (1 + excess) if name == "softmax" else below - np.log1p(excess)
        size = abs(exact)
    assert_near(results[0], exact, size, dtype)


@np.errstate(all="ignore")
def check_prelu(name, results, x, slope, dy=None):
    dtype = _result_type(x)
    working = np.promote_types(dtype, np.float32)
    x, factor = x.astype(working), slope.astype(working)
    if dy is None:
        expected = np.where(x < 0, np.where(factor == 0, -0.0, x * factor), x)
    else:
        dy = dy.astype(working)
        expected = np.where(x != x, x, np.where(x > 0, dy, dy * factor))
        lengths = (1,) * (x.ndim - slope.ndim) + slope.shape
        axes = tuple(axis for axis, length in enumerate(lengths) if length == 1)
        shares = _wide(np.where(x > 0, 0, dy * x))
        exact, size = (np.reshape(a.sum(axes), slope.shape) for a in (shares, abs(shares)))
        if _result_type(slope) != np.float64:  # The sum has only its last rounding.
            size = abs(exact) / 32 + size * 1e-8
        assert_near(results[1], exact, size, _result_type(slope))
    assert (results[0].dtype, results[0].shape) == (dtype, x.shape)
    np.testing.assert_array_equal(_wide(results[0]), _wide(expected.astype(dtype)))
