"""Medians and modes by gathering and sorting each window, and random input for them."""

import numpy as np

from tests.helpers import reference
from tests.helpers.checks import random_array, tied_array


def _gathered(x, pooled):
    """A row of cells for each window, and which of them are not padding."""
    numbers, inside = np.zeros((1, 1), int), np.ones((1, 1), bool)
    for axis, length in enumerate(x.shape):
        lists = [w.cells for w in pooled[axis]] if axis in pooled else [[n] for n in range(length)]
        taps = max(1, *map(len, lists))
        cells = np.array([[*each, *[-1] * (taps - len(each))] for each in lists])
        numbers = np.kron(numbers, np.full_like(cells, length))
        numbers += np.tile(cells.clip(0), inside.shape)
        inside = np.kron(inside, cells >= 0)
    return x.ravel()[numbers], inside


def _midpoints(low, high, dtype):
    if dtype.kind in "iu":
        halves, odd = (low + high) // 2, (low + high) % 2
        return halves + odd * (halves % 2)
    low, high = low.astype(np.float64), high.astype(np.float64)
    return np.where(np.isinf(low + high), low / 2 + high / 2, (low + high) / 2)


@np.errstate(all="ignore")
def pool(name, x, nan_policy="propagate", nodata=None, min_count=None, **geometry):
    """What "median_pool" or "mode_pool" must return."""
    dtype = x.dtype.newbyteorder("=") if x.dtype.byteorder == ">" else x.dtype
    is_float = dtype.kind not in "iub"
    pooled = reference.sliding_windows(x.shape, **geometry)
    shape = [len(pooled[axis]) if axis in pooled else n for axis, n in enumerate(x.shape)]
    if not x.size:
        return np.empty(shape, dtype)
    cells, present = _gathered(x.astype(np.float64) if is_float else x, pooled)
    present = present & (cells != nodata) if nodata is not None else present
    if nan_policy == "omit":
        present = present & (cells == cells)
    count, has_nan = present.sum(-1, keepdims=True), (present & (cells != cells)).any(-1)
    top = np.inf if is_float else cells.max()
    ordered = np.sort(np.where(present, cells, top), -1)
    if name == "median_pool":
        middles = (np.take_along_axis(ordered, n // 2, -1) for n in (count - 1, count))
        result = _midpoints(*(middle[..., 0].astype(object) for middle in middles), dtype)
    else:
        place = np.arange(ordered.shape[-1])
        starts = np.where(ordered != np.roll(ordered, 1, -1), place, 0)
        run = np.where(place < count, place - np.maximum.accumulate(starts, -1), -1)
        result = np.take_along_axis(ordered, run.argmax(-1)[..., None], -1)[..., 0]
    if is_float:
        result[has_nan] = np.nan
    gives_nan = is_float and (name == "median_pool" or min_count or nan_policy == "omit")
    gap = nodata if nodata is not None else np.nan if gives_nan else 0
    result[count[..., 0] < (min_count or 1)] = gap
    return result.astype(dtype).reshape(shape)


def random_cells(rng, shape, dtype):
    """An array, and keywords that leave some of its cells out."""
    make = tied_array if rng.random() < 0.5 else random_array
    x, keywords = make(rng, shape, dtype, rng.random() < 0.3), {}
    is_float = x.dtype.kind not in "iub"
    if is_float and rng.random() < 0.5:
        x[rng.random(shape) < rng.choice([0.01, 0.4])] = np.nan
        keywords["nan_policy"] = "omit" if rng.random() < 0.7 else "propagate"
    if rng.random() < 0.5 and (nodata := x.flat[0]) == nodata:
        x[rng.random(shape) < rng.choice([0.002, 0.3, 0.9])] = nodata
        keywords["nodata"] = float(nodata) if is_float else int(nodata)
    if (is_float or "nodata" in keywords) and rng.random() < 0.5:
        keywords["min_count"] = int(rng.choice([1, 2, 4, 9, 300]))
    return x, keywords
