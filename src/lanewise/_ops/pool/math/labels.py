"""The commonest of some labels, for any lane count. The smallest wins a tie."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise._codegen.trees import pairwise, sum_in_order
from lanewise._core.dtypes import DType, integer
from lanewise._ir import Value, minimum, select
from lanewise._ops.pool.math.reducers.extremes import flip_negatives, normalize_bool


def key_of(cells: Value) -> Value:
    """Map cells to integers in the same order. Both zeros share a key; all NaNs get the highest."""
    dtype = cells.dtype
    if not dtype.is_float:
        return normalize_bool(cells)
    bits = cells.view(integer(dtype.bits, signed=True))
    magnitude = bits & bits.dtype.highest
    infinity = int(bits.dtype.highest) >> dtype.mantissa_bits << dtype.mantissa_bits
    key = select(magnitude.equals(0), 0, flip_negatives(bits))
    return select(magnitude > infinity, bits.dtype.highest, key)


def label_of(key: Value, dtype: DType) -> Value:
    """Undoes `key_of`."""
    return flip_negatives(key).view(dtype) if dtype.is_float else key


def commonest(cells: Sequence[Value], missing: Sequence[Value] = ()) -> Value:
    """The mode, lane by lane, of the cells for which `missing` is not all ones.

    Each counts the later cells that equal it.
    """
    keys = [key_of(vector) for vector in cells]
    flags = integer(keys[0].dtype.bits, signed=True)
    none = keys[0].builder.constant(0, flags, keys[0].lanes)
    # A comparison gives -1, so the counts are negative. 64-bit counts are small enough to compare
    # as 32-bit halves, for which every target has a minimum.
    halves = integer(min(flags.bits, 32), signed=True)

    def votes(masks: Iterable[Value]) -> Value:
        return sum_in_order(select(mask, -1, none).view(halves) for mask in masks)

    top, rivals = keys[0].dtype.highest, []
    if missing:
        # Missing cells take the highest key, whose true count is kept apart. It loses every tie.
        pairs = list(zip(keys, missing, strict=True))
        rivals = [votes(key.equals(top) & (mask >= 0) for key, mask in pairs) + 1]
        keys = [select(mask < 0, top, key) for key, mask in pairs]
    counts = [votes(key.equals(k) for k in keys[i + 1 :]) for i, key in enumerate(keys[:-1])]
    counts.append(none.view(halves))
    if missing:
        pairs = list(zip(keys, counts, strict=True))
        counts = [select(k.equals(top), 0, count.view(flags)).view(halves) for k, count in pairs]
    most = pairwise([*counts, *rivals], minimum)
    candidates = [
        select(count.view(flags).equals(most.view(flags)), key, top)
        for key, count in zip(keys, counts, strict=True)
    ]
    return label_of(pairwise(candidates, minimum), cells[0].dtype)
