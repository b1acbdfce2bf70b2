"""Quantized pooling by its formula, in float64. It shares no code with the package."""

from fractions import Fraction

import numpy as np

from tests.helpers import reference
from tests.helpers.reference_indices import (
    count_of,
    each_window,
    from_planes,
    pooled_shape,
    to_planes,
)


def requantize(code, quant, out_quant, rounding, dtype):
    (scale, zero), (out_scale, out_zero) = quant, out_quant
    steps = reference.round_fraction(Fraction((code - zero) * scale / out_scale), rounding)
    return min(max(steps + out_zero, np.iinfo(dtype).min), np.iinfo(dtype).max)


def pool(name, x, *, quant, out_quant=None, divisor="valid", rounding="half_even", **geometry):
    op, axes, zero = name.split("_")[-2], geometry["axes"], quant[1]
    windows = reference.windows_of(name, x.shape, **geometry)
    planes, columns = to_planes(x, axes).astype(np.int64), []
    for sides, offsets in each_window(x.shape, windows):
        cells = planes[:, offsets]
        if op != "avg":
            codes = getattr(cells, op)(axis=1)
        elif offsets:
            count = count_of(divisor, sides)
            codes = (cells.sum(axis=1) + (count - len(offsets)) * zero) / count
        else:
            codes = np.full(len(planes), zero)
        distinct, places = np.unique(codes, return_inverse=True)
        results = [
            requantize(code, quant, out_quant or quant, rounding, x.dtype)
            for code in distinct.tolist()
        ]
        columns.append(np.array(results, x.dtype)[places])
    return from_planes(np.stack(columns, axis=1), pooled_shape(x.shape, windows), axes)
