"""Pooling by its definition: list each window's cells, then reduce them.

This module shares no code with the package. Integers are summed as Python ints and divided as
fractions; floats are summed in long double. The unpooled axes ride along as one vector.
"""

import itertools
import math
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

import ml_dtypes
import numpy as np


class Window(NamedTuple):
    """One output position along one axis."""

    cells: list  # the input positions it reads
    padded: int  # its taps inside the input or the padding
    size: int  # all its taps


class Exact(NamedTuple):
    """A result before it is rounded to `dtype`."""

    values: np.ndarray
    magnitudes: np.ndarray  # the same reduction of |x|: the scale of a float sum's error
    dtype: np.dtype


def pool(
    op,
    x,
    size,
    stride=None,
    *,
    axes,
    padding=0,
    dilation=1,
    ceil_mode=False,
    nan_policy="propagate",
    divisor="valid",
    rounding="half_even",
    dtype=None,
    p=2,
):
    """Pool `x` with `op`: "max", "min", "avg", "sum" or "lp"."""
    x = np.asarray(x)
    windows = sliding_windows(
        x.shape, size, stride, axes=axes, padding=padding, dilation=dilation, ceil_mode=ceil_mode
    )
    exact = reduce(op, x, windows, nan_policy=nan_policy, divisor=divisor, dtype=dtype, p=p)
    return finish(op, exact, rounding)


def adaptive(op, x, output_size, *, axes, nan_policy="propagate", rounding="half_even", dtype=None):
    """Pool `x` into `output_size` bins along each of `axes`."""
    x = np.asarray(x)
    windows = adaptive_windows(x.shape, output_size, axes=axes)
    return finish(op, reduce(op, x, windows, nan_policy=nan_policy, dtype=dtype), rounding)


def is_float(dtype):
    dtype = np.dtype(dtype)
    return dtype.kind == "f" or dtype == ml_dtypes.bfloat16


def per_axis(value, count):
    if not isinstance(value, (tuple, list)):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{value} does not have {count} entries")
    return list(value)


def axis_list(axes, ndim):
    return [range(ndim)[axis] for axis in ([axes] if np.ndim(axes) == 0 else axes)]


def sliding_windows(shape, size, stride=None, *, axes, padding=0, dilation=1, ceil_mode=False):
    """Map each pooled axis to its windows; raise ValueError for an impossible geometry."""
    axes = axis_list(axes, len(shape))
    arguments = (size, size if stride is None else stride, dilation, padding)
    columns = [per_axis(argument, len(axes)) for argument in arguments]
    return {
        axis: axis_windows(shape[axis], *row, ceil_mode)
        for axis, *row in zip(axes, *columns, strict=True)
    }


def axis_windows(n, size, stride, dilation, padding, ceil_mode):
    if n == 0:
        raise ValueError("a pooled axis is empty")
    span = dilation * (size - 1) + 1
    if padding in ("same", "same_lower"):
        total = max(0, (math.ceil(Fraction(n, stride)) - 1) * stride + span - n)
        before = total // 2 if padding == "same" else total - total // 2
        after = total - before
        ceil_mode = False
    elif padding == "causal":
        before, after = span - 1, 0
    else:
        before, after = per_axis(0 if padding == "valid" else padding, 2)

    steps = Fraction(n + before + after - span, stride)
    count = (math.ceil(steps) if ceil_mode else math.floor(steps)) + 1
    if ceil_mode and ceil_mode != "keep" and (count - 1) * stride - before >= n:
        count -= 1
    if count < 1:
        raise ValueError("the window does not fit")

    windows = []
    for position in range(count):
        taps = [position * stride - before + tap * dilation for tap in range(size)]
        cells = [tap for tap in taps if 0 <= tap < n]
        if not cells and not (ceil_mode == "keep" and position == count - 1):
            raise ValueError("a window holds only padding")
        windows.append(Window(cells, sum(tap < n + after for tap in taps), size))
    return windows


def adaptive_windows(shape, output_size, *, axes):
    """Map each pooled axis to its bins."""
    axes = axis_list(axes, len(shape))
    windows = {}
    for axis, bins in zip(axes, per_axis(output_size, len(axes)), strict=True):
        n = shape[axis]
        if n == 0:
            raise ValueError("a pooled axis is empty")
        m = n if bins is None else bins
        ranges = [
            range(math.floor(Fraction(i * n, m)), math.ceil(Fraction((i + 1) * n, m)))
            for i in range(m)
        ]
        windows[axis] = [Window(list(cells), len(cells), len(cells)) for cells in ranges]
    return windows


def windows_of(function_name, shape, **geometry):
    """The windows of a call of any pooling function."""
    if function_name.startswith("global"):
        return adaptive_windows(shape, 1, **geometry)
    if function_name.startswith("adaptive"):
        return adaptive_windows(shape, **geometry)
    return sliding_windows(shape, **geometry)


def result_dtype(op, source, requested=None):
    if requested is not None:
        return np.dtype(requested)
    if op == "lp" and not is_float(source):
        return np.dtype("float64")
    if op == "sum" and not is_float(source):
        return np.dtype("int64" if source.kind == "i" else "uint64")
    return source if source.isnative else source.newbyteorder()


@np.errstate(all="ignore")
def reduce(op, x, windows, *, nan_policy="propagate", divisor="valid", dtype=None, p=2):
    """Reduce every window of `x`, without rounding to the result's dtype."""
    dtype = result_dtype(op, x.dtype, dtype)
    if is_float(x.dtype):
        x = x.astype(np.float64).astype(np.longdouble)
    elif op == "lp":
        x = x.astype(np.longdouble)
    elif op in ("avg", "sum"):
        x = x.astype(object)

    axes = sorted(windows)
    last = range(-len(axes), 0)
    x = np.moveaxis(x, axes, last)
    batch = x.shape[: -len(axes)]
    lanes = math.prod(batch)
    x = x.reshape(lanes, *x.shape[len(batch) :])
    counts = [len(windows[axis]) for axis in axes]
    values = np.zeros((lanes, math.prod(counts)), x.dtype)
    magnitudes = np.zeros_like(values)

    for position, window in enumerate(itertools.product(*(windows[axis] for axis in axes))):
        if not all(side.cells for side in window):
            values[:, position] = identity(op, dtype)
            continue
        cells = x[(slice(None), *np.ix_(*(side.cells for side in window)))]
        # NumPy sums a contiguous row pairwise, which keeps long windows accurate.
        cells = np.ascontiguousarray(cells.reshape(lanes, math.prod(cells.shape[1:])))
        values[:, position], magnitudes[:, position] = reduce_window(
            op, cells, window, nan_policy, divisor, p
        )

    def restore(flat):
        return np.moveaxis(flat.reshape(*batch, *counts), last, axes)

    return Exact(restore(values), restore(magnitudes), dtype)


def identity(op, dtype):
    if op not in ("max", "min"):
        return 0
    if is_float(dtype):
        lowest, highest = -math.inf, math.inf
    elif dtype.kind == "b":
        lowest, highest = False, True
    else:
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return lowest if op == "max" else highest


def reduce_window(op, cells, window, nan_policy, divisor, p):
    """Return the value and the magnitude of one window, given as a row of cells per lane."""
    floats = cells.dtype == np.longdouble
    omit = floats and nan_policy == "omit"
    valid = cells.shape[1]
    if omit:
        missing = np.isnan(cells)
        valid = valid - missing.sum(axis=1)
        cells = np.where(missing, identity(op, cells.dtype), cells)

    if op == "max":
        value, magnitude = cells.max(axis=1), 0
    elif op == "min":
        value, magnitude = cells.min(axis=1), 0
    elif op == "lp":
        value = magnitude = norm(abs(cells), p)
    else:
        value, magnitude = cells.sum(axis=1), abs(cells).sum(axis=1)

    if op == "avg":
        named = {
            "valid": valid,
            "padded": math.prod(side.padded for side in window),
            "size": math.prod(side.size for side in window),
        }
        count = named[divisor] if isinstance(divisor, str) else np.asarray(divisor).item()
        count = np.asarray(count, np.longdouble) if floats else Fraction(count)
        value, magnitude = value / count, magnitude / abs(count)

    return (np.where(valid == 0, np.nan, value) if omit else value), magnitude


def norm(cells, p):
    peak = cells.max(axis=1)
    if p == math.inf:
        return peak
    scale = np.where(np.isfinite(peak) & (peak > 0), peak, 1)
    p = np.longdouble(p)
    return scale * ((cells / scale[:, None]) ** p).sum(axis=1) ** (1 / p)


def round_fraction(value, rounding):
    if rounding == "half_even":
        return round(value)
    if rounding == "half_away":
        return math.trunc(value + Fraction(1 if value > 0 else -1, 2))
    if rounding == "trunc":
        return math.trunc(value)
    raise ValueError(f"unknown rounding {rounding!r}")


def as_long_double(values):
    if values.dtype != object:
        return values.astype(np.longdouble)
    flat = [np.longdouble(v.numerator) / np.longdouble(v.denominator) for v in values.flat]
    return np.array(flat, np.longdouble).reshape(values.shape)


@np.errstate(all="ignore")
def finish(op, exact, rounding="half_even"):
    """Round an exact result to its dtype: integer sums wrap and integer averages saturate."""
    values, _, dtype = exact
    if is_float(dtype):
        return as_long_double(values).astype(np.float64).astype(dtype)
    if op in ("max", "min"):
        return values.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if op == "sum":
        flat = [(v - low) % (high - low + 1) + low for v in values.flat]
    else:
        flat = [min(max(round_fraction(v, rounding), low), high) for v in values.flat]
    return np.array(flat, dtype).reshape(values.shape)


def mode_pool(x, **geometry):
    windows = sliding_windows(x.shape, **geometry)
    sides = [
        [w.cells for w in windows[axis]] if axis in windows else [[cell] for cell in range(length)]
        for axis, length in enumerate(x.shape)
    ]
    result = np.zeros([len(side) for side in sides], x.dtype)
    for place in np.ndindex(result.shape):
        cells = itertools.product(*(side[i] for side, i in zip(sides, place, strict=True)))
        counts = Counter(x[cell].item() for cell in cells)
        if any(label != label for label in counts):
            result[place] = np.nan
        elif counts:
            result[place] = min(counts, key=lambda label: (-counts[label], label))
    return result
