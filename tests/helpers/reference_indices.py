"""Indices, unpooling and gradients by their definitions, one cell at a time.

Like `reference`, this module shares no code with the package. It works on planes: arrays with one
row for each position on the unpooled axes, and the pooled axes flattened along the row.
"""

import itertools
import math

import numpy as np

from tests.helpers import reference


def ascending(axes, ndim):
    return sorted(reference.axis_list(axes, ndim))


def to_planes(x, axes):
    axes = ascending(axes, x.ndim)
    cells = math.prod(x.shape[axis] for axis in axes)
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(x.size // cells, cells)


def from_planes(planes, shape, axes):
    axes = ascending(axes, len(shape))
    batch = [n for axis, n in enumerate(shape) if axis not in axes]
    moved = planes.reshape(*batch, *(shape[axis] for axis in axes))
    return np.moveaxis(moved, range(-len(axes), 0), axes)


def pooled_shape(shape, windows):
    return tuple(len(windows[axis]) if axis in windows else n for axis, n in enumerate(shape))


def each_window(shape, windows):
    """Yields each window's sides, and its cells' offsets in a plane, both in row-major order."""
    axes = sorted(windows)
    for sides in itertools.product(*(windows[axis] for axis in axes)):
        offsets = [0]
        for axis, side in zip(axes, sides, strict=True):
            offsets = [offset * shape[axis] + cell for offset in offsets for cell in side.cells]
        yield sides, offsets


def count_of(divisor, sides):
    counts = {
        "valid": math.prod(len(side.cells) for side in sides),
        "padded": math.prod(side.padded for side in sides),
        "size": math.prod(side.size for side in sides),
    }
    return counts.get(divisor, divisor)


def numbering(shape, axes, space):
    """Every cell's index in `space`, as planes."""
    axes = ascending(axes, len(shape))
    flat = to_planes(np.arange(math.prod(shape)).reshape(shape), axes)
    if space == "tensor":
        return flat
    if space == "sample":
        return flat % math.prod(shape[1:])
    planes, cells = flat.shape
    if space == "plane":
        return np.tile(np.arange(cells), (planes, 1))
    assert space == "tensor_colmajor" and axes[0] == len(shape) - len(axes), "ONNX's layout only"
    by_column = np.arange(cells).reshape(shape[axes[0] :], order="F").ravel()
    return np.arange(planes)[:, None] * cells + by_column


def convert(indices, shape, *, axes, source="plane", target="plane"):
    """An index that names no cell of its own plane becomes -1."""
    sources, targets = (numbering(shape, axes, space).tolist() for space in (source, target))
    rows = []
    for row, old, new in zip(to_planes(indices, axes).tolist(), sources, targets, strict=True):
        renamed = dict(zip(old, new, strict=True))
        rows.append([renamed.get(index, -1) for index in row])
    return from_planes(np.array(rows, np.int64), indices.shape, axes)


def winners(op, cells, nan_policy):
    """The winning column of each row: the first extreme, or the last NaN where NaN wins."""
    if not reference.is_float(cells.dtype):
        return cells.argmax(axis=1) if op == "max" else cells.argmin(axis=1)
    cells = cells.astype(np.float64) * (1 if op == "max" else -1)
    missing = np.isnan(cells)
    extreme = np.where(missing, -np.inf, cells).max(axis=1, keepdims=True)
    last_nan = cells.shape[1] - 1 - missing[:, ::-1].argmax(axis=1)
    nan_wins = missing.all(axis=1) if nan_policy == "omit" else missing.any(axis=1)
    return np.where(nan_wins, last_nan, (cells == extreme).argmax(axis=1))


def pool(name, x, *, nan_policy="propagate", index_dtype="int64", index_space="plane", **geometry):
    """The values and indices of the max or min pooling function called `name`."""
    op, axes = name.split("_")[-2], geometry["axes"]
    windows = reference.windows_of(name, x.shape, **geometry)
    shape, planes = pooled_shape(x.shape, windows), to_planes(x, axes)
    dtype = reference.result_dtype(op, x.dtype)
    values = to_planes(np.full(shape, reference.identity(op, dtype), dtype), axes)
    indices, rows = np.full(values.shape, -1), np.arange(len(planes))
    for position, (_, offsets) in enumerate(each_window(x.shape, windows)):
        if offsets:
            indices[:, position] = np.array(offsets)[winners(op, planes[:, offsets], nan_policy)]
            values[:, position] = planes[rows, indices[:, position]]
    indices = convert(from_planes(indices, shape, axes), x.shape, axes=axes, target=index_space)
    return from_planes(values, shape, axes), indices.astype(index_dtype)


def links(indices, shape, axes, index_space):
    """Yields the plane, the position and the cell of each valid index, in row-major order."""
    cells = to_planes(convert(indices, shape, axes=axes, source=index_space), axes)
    for plane, row in enumerate(cells.tolist()):
        yield from ((plane, position, cell) for position, cell in enumerate(row) if cell >= 0)


def max_unpool(y, indices, shape, *, axes, fill=0, index_space="plane"):
    values, result = to_planes(y, axes), to_planes(np.full(shape, fill, y.dtype), axes)
    for plane, position, cell in links(indices, shape, axes, index_space):
        result[plane, cell] = values[plane, position]
    return from_planes(result, shape, axes)


def max_unpool_grad(dy, indices, *, axes, index_space="plane"):
    values, result = to_planes(dy, axes), to_planes(np.zeros(indices.shape, dy.dtype), axes)
    for plane, position, cell in links(indices, dy.shape, axes, index_space):
        result[plane, position] = values[plane, cell]
    return from_planes(result, indices.shape, axes)


def _with_magnitudes(dy, shape, axes, spread):
    """`spread(planes of dy, planes of dx)` adds to dx. Run on |dy|, it gives the error's scale."""
    wide, results = to_planes(dy, axes).astype(np.float64).astype(np.longdouble), []
    for source in (wide, abs(wide)):
        total = to_planes(np.zeros(shape, np.longdouble), axes)
        with np.errstate(invalid="ignore"):
            spread(source, total)
        results.append(from_planes(total, shape, axes))
    return reference.Exact(results[0], abs(results[1]), dy.dtype)


def max_pool_grad(dy, indices, shape, *, axes, index_space="plane"):
    def spread(source, total):
        for plane, position, cell in links(indices, shape, axes, index_space):
            total[plane, cell] += source[plane, position]

    return _with_magnitudes(dy, shape, axes, spread)


def _average_grad(dy, shape, windows, divisor):
    def spread(source, total):
        for position, (sides, offsets) in enumerate(each_window(shape, windows)):
            if offsets:
                total[:, offsets] += source[:, position, None] / count_of(divisor, sides)

    return _with_magnitudes(dy, shape, list(windows), spread)


def avg_pool_grad(dy, shape, *, divisor="valid", padding_mode=None, **geometry):
    if padding_mode:
        return _padded_grad(dy, shape, padding_mode, divisor=divisor, **geometry)
    return _average_grad(dy, shape, reference.sliding_windows(shape, **geometry), divisor)


def _padded_grad(dy, shape, padding_mode, *, axes, padding=0, **window):
    """The padded array's gradient, times the transpose of each axis's matrix from `numpy.pad`."""
    axes, matrices = reference.axis_list(axes, len(shape)), {}
    modes = [padding_mode] * len(axes) if isinstance(padding_mode, str) else padding_mode
    padding, padded = list(reference.per_axis(padding, len(axes))), list(shape)
    for number, (axis, mode) in enumerate(zip(axes, modes, strict=True)):
        if mode:
            widths, padding[number] = reference.per_axis(padding[number], 2), 0
            matrices[axis] = np.pad(np.eye(shape[axis]), (widths, (0, 0)), mode)
            padded[axis] = len(matrices[axis])
    *sums, dtype = avg_pool_grad(dy, tuple(padded), axes=axes, padding=padding, **window)[:3]
    for axis, matrix in matrices.items():
        sums = [np.moveaxis(np.moveaxis(each, axis, -1) @ matrix, -1, axis) for each in sums]
    return reference.Exact(*sums, dtype)


def adaptive_avg_pool_grad(dy, shape, *, axes):
    bins = [dy.shape[axis] for axis in reference.axis_list(axes, dy.ndim)]
    return _average_grad(dy, shape, reference.adaptive_windows(shape, bins, axes=axes), "valid")
