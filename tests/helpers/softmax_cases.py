"""Shapes and logits for the softmaxes, on a CPU and on a GPU."""

import numpy as np

from tests.helpers.reference_softmax import check_softmax


def hard_logits(shape, axis, dtype):
    """Rows of many scales and offsets. A few have infinities, ties or NaN."""
    rng = np.random.default_rng(sum(shape))
    x = np.empty(shape)
    rows = np.moveaxis(x, axis, -1)
    each = (*rows.shape[:-1], 1)
    rows[...] = rng.standard_normal(rows.shape) * rng.choice([1e-40, 1, 5, 30], each)
    rows += rng.choice([0, 0, 30, -250, 260, 5000, -5000, 3e4], each)
    rows[rng.random(rows.shape) < 0.05] = -np.inf
    for special in (np.nan, np.inf, -np.inf) if np.prod(each) > 8 else ():
        row = rows[tuple(rng.integers(each[:-1]))]
        row[rng.integers(row.size) if special != -np.inf else ...] = special
    return x.astype(dtype)


def inputs_for(name, shape, axis, dtype):
    x = hard_logits(shape, axis, "float64" if name.endswith("_grad") else dtype)
    if not name.endswith("_grad"):
        return [x]
    with np.errstate(all="ignore"):
        below = x - x.max(axis, keepdims=True)
        y = below - np.log(np.exp(below).sum(axis, keepdims=True))
        y = (np.exp(y) if name == "softmax_grad" else y).astype(dtype)
    return [np.random.default_rng(0).standard_normal(shape).astype(dtype), y]


def check(name, inputs, axis, result):
    names = ("dy", "y") if name.endswith("_grad") else ("x",)
    check_softmax(name, [result], **dict(zip(names, inputs, strict=True)), axis=axis)
