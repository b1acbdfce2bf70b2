"""Poolings with gaps and padding modes, from `numpy.pad` and NumPy's window views."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def _each(value, count):
    return list(value) if isinstance(value, list | tuple) else [value] * count


def windows(x, size, stride=None, axes=None, padding=0, padding_mode=None, dilation=1, **_):
    """Each window's cells along a last axis, and their indices in the plane: -1 for padding."""
    axes = list(range(x.ndim)) if axes is None else _each(axes, 1)
    sizes, count = _each(size, len(axes)), len(axes)
    arguments = (stride or size, padding, padding_mode, dilation)
    lengths = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    numbers = np.broadcast_to(np.arange(math.prod(lengths)).reshape(lengths), x.shape)
    for axis, k, step, pads, mode, gap in zip(
        axes, sizes, *(_each(each, count) for each in arguments), strict=True
    ):
        span, widths = gap * (k - 1) + 1, [(0, 0)] * x.ndim
        needed = max((-(-x.shape[axis] // step) - 1) * step + span - x.shape[axis], 0)
        named = {"same": (needed // 2, needed - needed // 2), "causal": (span - 1, 0)}
        widths[axis] = named[pads] if isinstance(pads, str) else tuple(_each(pads, 2))
        x = np.pad(x, widths, mode or "constant")
        numbers = np.pad(numbers, widths, **{"mode": mode} if mode else {"constant_values": -1})
        steps = (*[slice(None)] * axis, slice(None, None, step), ..., slice(None, None, gap))
        x, numbers = (sliding_window_view(a, span, axis)[steps] for a in (x, numbers))
    return (a.reshape(*a.shape[:-count], -1) for a in (x, numbers))


def listed(x, by_axis):
    """As `windows`, from the lists of `reference.windows_of`, which take any geometry."""
    lengths = [n if axis in by_axis else 1 for axis, n in enumerate(x.shape)]
    numbers = np.broadcast_to(np.arange(math.prod(lengths)).reshape(lengths), x.shape)
    for axis, along in sorted(by_axis.items()):
        most = max(1, *(len(window.cells) for window in along))
        taps = np.array([[*w.cells, *[-1] * (most - len(w.cells))] for w in along])
        x, numbers = (np.moveaxis(a.take(taps, axis), axis + 1, -1) for a in (x, numbers))
        shape = [len(taps) if a == axis else 1 for a in range(x.ndim - 1)]
        numbers = np.where(taps.reshape(*shape, most) < 0, -1, numbers)
    rank = len(lengths)
    return (a.reshape(*a.shape[:rank], math.prod(a.shape[rank:])) for a in (x, numbers))


@np.errstate(all="ignore")
def pool(
    op, x, by_axis=None, nan_policy="propagate", nodata=None, min_count=None, ddof=0, **keywords
):
    """The results, their indices, and each window's scale for an error. All are unrounded."""
    kind, is_float = op.split("_")[-2], x.dtype.kind not in "iub"
    cells, numbers = listed(x, by_axis) if by_axis else windows(x, **keywords)
    is_wide = not is_float and x.itemsize == 8
    cells = cells.astype(object if is_wide else np.float64).astype(object if is_wide else "g")
    present = numbers >= 0
    if nodata is not None:
        present = present & (
            cells != (np.array(nodata).astype(x.dtype).item() if is_float else nodata)
        )
    if nan_policy == "omit":
        present = present & (cells == cells)
    count, indices = present.sum(-1), None
    terms = np.where(present, cells, 0)
    scale = abs(terms).sum(-1)
    divisor = np.maximum(count, 1)
    if is_wide:
        divisor = np.frompyfunc(Fraction, 1, 1)(divisor.astype(object))
    with np.errstate(all="ignore"):
        if kind in ("max", "min"):
            keys = np.where(present, cells if kind == "max" else -cells, -np.inf)
            is_nan = keys != keys
            best = present & (keys == keys.max(-1, keepdims=True))
            last_nan = keys.shape[-1] - 1 - is_nan[..., ::-1].argmax(-1)
            chosen = np.where(is_nan.any(-1), last_nan, best.argmax(-1))[..., None]
            y, indices = (np.take_along_axis(a, chosen, -1)[..., 0] for a in (cells, numbers))
        elif kind == "sum":
            y = terms.sum(-1)
        elif kind == "avg":
            y, scale = terms.sum(-1) / divisor, scale / divisor
        elif kind == "lp":
            y = scale = np.sqrt((terms.astype("g") ** 2).sum(-1))
        else:
            first = np.take_along_axis(terms, present.argmax(-1)[..., None], -1)
            shifted = np.where(present, terms - first, 0).astype("g")
            mean = shifted.sum(-1, keepdims=True) / np.maximum(count, 1)[..., None]
            squares = (np.where(present, shifted - mean, 0) ** 2).sum(-1)
            y = np.where(count > ddof, squares / (count - ddof), np.nan)
            y = scale = np.sqrt(y) if kind == "std" else y
    return y, indices, scale, count < (min_count or 1)


def assert_matches(result, op, x, only_gaps=False, **keywords):
    y, indices, scale, is_gap = pool(op, x, **keywords)
    if keywords.get("return_indices"):
        result, found = result
        np.testing.assert_array_equal(found, np.where(is_gap, -1, indices))
    assert result.shape == y.shape
    nodata = keywords.get("nodata")
    gap = np.array(np.nan if nodata is None else nodata)
    if result.dtype.kind in "iub":
        assert (result[is_gap] == gap).all()
        if only_gaps:
            return
        exact = [round(value) for value in y[~is_gap].tolist()]
        wrapped = [value % (1 << 8 * result.itemsize) for value in exact]
        assert result[~is_gap].view(f"u{result.itemsize}").tolist() == wrapped
        return
    held = gap if nodata is None or x.dtype.kind in "iub" else gap.astype(x.dtype)
    np.testing.assert_array_equal(result[is_gap].astype(float), held.astype(result.dtype).item())
    if only_gaps:
        return
    with np.errstate(all="ignore"):
        y, scale, ours = (a[~is_gap].astype(float) for a in (y, scale, result))
        rounded = y.astype(result.dtype).astype(float)
        limits = ml_dtypes.finfo(result.dtype)
        is_spread = op in ("var_pool", "std_pool")
        relative = {4: 1e-5, 8: 1e-9}.get(result.itemsize) if is_spread else None
        bound = (relative or 16 * float(limits.eps)) * scale + float(limits.smallest_subnormal)
        is_right = (abs(ours - y) <= bound) | (ours == rounded) | (np.isnan(ours) & np.isnan(y))
    assert is_right.all(), f"{ours[~is_right][:4]} should be {y[~is_right][:4]}"
    assert not is_spread or (ours[y == 0] == 0).all()
