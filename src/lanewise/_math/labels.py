"""The commonest of some labels, for any lane count. The smallest wins a tie."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from lanewise._core.dtypes import DType, integer
from lanewise._ir import Value, maximum, minimum, select
from lanewise._math.reducers import pairwise
from lanewise._math.reducers.extremes import flip_negatives


def key_of(cells: Value) -> Value:
    """Integers with the cells' order. Floats' zeros are one key, and all NaNs the highest."""
    dtype = cells.dtype
    if not dtype.is_float:
        return cells
    bits = cells.view(integer(dtype.bits, signed=True))
    magnitude = bits & bits.dtype.highest
    infinity = int(bits.dtype.highest) >> dtype.mantissa_bits << dtype.mantissa_bits
    key = select(magnitude.equals(0), 0, flip_negatives(bits))
    return select(magnitude > infinity, bits.dtype.highest, key)


def label_of(key: Value, largest_key: Value, dtype: DType) -> Value:
    """Undoes `key_of`. A NaN anywhere among the cells is the result."""
    if not dtype.is_float:
        return key
    has_nan = largest_key.equals(key.dtype.highest)
    return flip_negatives(select(has_nan, largest_key, key)).view(dtype)


def commonest(cells: Sequence[Value]) -> Value:
    """Each cell counts its equals that come later, so a label's first cell counts them all."""
    keys = [key_of(vector) for vector in cells]
    flags = integer(keys[0].dtype.bits, signed=True)
    none = keys[0].builder.constant(0, flags, keys[0].lanes)
    # A comparison gives -1, so the counts are negative. Being small, 64-bit ones can be ordered
    # by halves, for which every target has an instruction.
    halves = integer(min(flags.bits, 32), signed=True)
    counts = [
        functools.reduce(
            operator.add, (select(key.equals(k), -1, none).view(halves) for k in keys[i + 1 :])
        )
        for i, key in enumerate(keys[:-1])
    ] + [none.view(halves)]
    most = pairwise(counts, minimum)
    candidates = [
        select(count.view(flags).equals(most.view(flags)), key, key.dtype.highest)
        for key, count in zip(keys, counts, strict=True)
    ]
    return label_of(pairwise(candidates, minimum), pairwise(keys, maximum), cells[0].dtype)
