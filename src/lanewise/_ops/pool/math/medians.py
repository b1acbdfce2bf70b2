"""The medians of small windows, for any lane count."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._core.dtypes import F32, I16, DType
from lanewise._ir import Value, convert, select
from lanewise._ops.pool.math.networks import select_ranks
from lanewise._ops.pool.math.reducers.extremes import flip_negatives


def midpoint(low: Value, high: Value) -> Value:
    """The mean, rounded once, half to even. It never overflows, and its zero is positive."""
    dtype = low.dtype
    if not dtype.is_float:
        differing = low ^ high
        rounded_up = (low | high) - (differing >> 1)
        return rounded_up - (differing & rounded_up & 1)
    if dtype.bits == 16:
        return convert(midpoint(convert(low, F32), convert(high, F32)), dtype)
    total = low + high
    return select(abs(total) < dtype.highest, total * 0.5, low * 0.5 + high * 0.5) + 0.0


def whole_medians(slabs: Sequence[Sequence[Value]], windows: Sequence[range]) -> list[Value]:
    """For windows with no NaN, from which no cell is missing."""
    dtype, cells = slabs[0][0].dtype, len(windows[0]) * len(slabs[0])
    keys = [list(map(_sortable, slab)) for slab in slabs]
    found = select_ranks(keys, windows, range((cells - 1) // 2, cells // 2 + 1))
    middles = ([_restored(key, dtype) for key in middle] for middle in found)
    return [_with_positive_zero(*each) if cells % 2 else midpoint(*each) for each in middles]


def partial_medians(
    slabs: Sequence[Sequence[Value]], missing: Sequence[Sequence[Value]], windows: Sequence[range]
) -> list[Value]:
    """For windows that lack the cells where `missing` is all ones.

    Those become the lowest and the highest key in turn. Any run of slabs then has at most one more
    of either, so its median is within a place of the middle, and windows still share their sorting.
    """
    dtype, cells = slabs[0][0].dtype, len(windows[0]) * len(slabs[0])
    model, flags = _sortable(slabs[0][0]), missing[0][0].dtype
    lowest = model.constant(model.dtype.lowest).view(flags)
    flip = lowest ^ model.constant(model.dtype.highest).view(flags)
    filler, keys, fillers = lowest, list[list[Value]](), [lowest]
    for slab, masks in zip(slabs, missing, strict=True):
        keys.append([])
        for cell, mask in zip(slab, masks, strict=True):
            keys[-1].append(select(mask < 0, filler.view(model.dtype), _sortable(cell)))
            filler ^= mask & flip
        fillers.append(filler)
    ranks = range(max(cells // 2 - 1, 0), min((cells + 3) // 2, cells))
    medians = []
    for window, found in zip(windows, select_ranks(keys, windows, ranks), strict=True):
        is_balanced = fillers[window.start].equals(fillers[window.stop])
        shifted = select(fillers[window.start].equals(lowest), found[-1], found[0])
        if cells % 2:
            middle = found[len(found) // 2]
            pair = middle, select(is_balanced, middle, shifted)
        else:
            pair = select(is_balanced, found[0], shifted), select(is_balanced, found[1], shifted)
        medians.append(midpoint(*(_restored(key, dtype) for key in pair)))
    return medians


def _sortable(cells: Value) -> Value:
    """The cells in a type that has a minimum and a maximum."""
    is_half = cells.dtype.is_float and cells.dtype.bits == 16
    return flip_negatives(cells.view(I16)) if is_half else cells


def _restored(key: Value, dtype: DType) -> Value:
    return key if key.dtype == dtype else flip_negatives(key).view(dtype)


def _with_positive_zero(value: Value) -> Value:
    """A network may yield either zero, and every kernel must give the same bits."""
    if not value.dtype.is_float:
        return value
    if value.dtype.bits > 16:
        return value + 0.0
    bits = value.view(I16)
    return select(bits.equals(I16.lowest), 0, bits).view(value.dtype)
