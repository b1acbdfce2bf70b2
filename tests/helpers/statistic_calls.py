"""Random calls with variances, gaps and padding modes."""

import numpy as np

from tests.helpers.checks import FLOATS, INTEGERS, random_array
from tests.helpers.geometries import pick

MODES = ["reflect", "symmetric", "edge", "wrap"]
KINDS = ("max", "min", "avg", "avg", "sum", "lp", "var", "var", "std")


def with_gaps(rng, shape, geometry, kinds=KINDS, dtypes=None):
    """A function, an array and keywords. Some of the cells are missing, singly and in runs."""
    kind, keywords = pick(rng, kinds), dict(geometry)
    dtype = np.dtype(
        pick(rng, dtypes or [FLOATS[2], FLOATS[3], pick(rng, FLOATS), pick(rng, INTEGERS)])
    )
    is_float = dtype.kind not in "iu"
    x = random_array(rng, shape, dtype, False)
    if not is_float and dtype.itemsize == 8 and kind in ("var", "std", "lp"):
        x >>= 12  # Beyond 2**53, cells are rounded first.

    def scatter(value):
        x[rng.random(shape) < pick(rng, [0.002, 0.1, 0.7])] = value
        x.reshape(-1)[(start := rng.integers(x.size)) : start + x.size // 5] = value

    is_spread = kind in ("var", "std")
    if rng.random() < (0.3 if is_spread else 0.7) or not (is_float or is_spread):
        keywords["nodata"] = pick(rng, [0, 7, -9999.0 if is_float else np.iinfo(dtype).max])
        scatter(keywords["nodata"])
    if is_float and rng.random() < 0.4:
        scatter(np.nan)
        keywords["nan_policy"] = pick(rng, ["omit", "omit", "propagate"])
    if is_float and rng.random() < 0.2:
        x.reshape(-1)[rng.integers(x.size)] = pick(rng, [np.inf, -np.inf])
    if rng.random() < 0.3 or not (is_spread or "nodata" in keywords):
        cells = int(np.prod(geometry["size"]))
        keywords["min_count"] = pick(rng, [1, 2, cells // 2 + 1, cells])
    if is_spread:
        keywords["ddof"] = pick(rng, [0, 0, 1, 3])
    if kind in ("max", "min") and "padding_mode" not in geometry and rng.random() < 0.4:
        keywords["return_indices"] = True
    return f"{kind}_pool", x, keywords


def random_geometry(rng, ranks, channels, planes, longest, widest, modes=False, strides=None):
    """A shape of planes, pooled axes and channels, and windows that hold a cell each."""
    rank = pick(rng, ranks)
    lengths = [*rng.integers(2, 30 // rank**2 + 6, rank - 1).tolist()]
    lengths.append(int(rng.integers(max(longest // 8, 1), longest + 1)))
    sizes = [*rng.integers(1, 6 if rank < 3 else 3, rank - 1).tolist()]
    sizes.append(int(rng.integers(1, widest + 1)))
    sizes = sizes if modes else list(map(min, sizes, lengths))
    geometry = {
        "axes": list(range(1, rank + 1)),
        "size": sizes,
        "stride": [pick(rng, strides or [1, 1, 2, 3, k]) for k in sizes],
        "padding": pick(
            rng, [0, "same", "causal", [rng.integers(0, k, 2).tolist() for k in sizes]]
        ),
    }
    if modes:
        geometry["dilation"] = gaps = [pick(rng, [1, 1, 1, 2]) for _ in sizes]
        wide = [[k * d, int(rng.integers(3 * k))] for k, d in zip(sizes, gaps, strict=True)]
        geometry["padding"] = pick(rng, ["same", "causal", wide])
        geometry["padding_mode"] = pick(rng, [pick(rng, MODES), [pick(rng, MODES) for _ in sizes]])
    return (pick(rng, planes), *lengths, pick(rng, channels)), geometry
