"""Pools a masked array: a value that no other cell has stands for its masked cells, as `nodata`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise._arrays.host import Array, layout_of
from lanewise._core.dtypes import BOOL, F32, I64, DType, integer
from lanewise._dispatch.executable import Executable
from lanewise._dispatch.operators import OPERATORS, prepare
from lanewise._ops.pool.checks import least_count
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.pool.options import PoolOptions
from lanewise._runtime import warming


def call(name: str, inputs: Sequence[Any], out: Any, arguments: tuple[Any, ...]) -> Any:
    (x,), keywords = inputs, OPERATORS[name].keywords(arguments)
    data, mask = np.asarray(x), np.ma.getmaskarray(x)
    pooling = prepare(name, [layout_of(data, "x")], keywords | {"min_count": None})
    assert isinstance(pooling, Pooling)
    least = least_count(keywords["min_count"])
    options = pooling.options._replace(min_count=least)
    if options.nodata is None and not (options.omit_nan and options.source.is_float):
        if warming.targets() and options.source.bits <= 16:  # Other data may need either type.
            for each in (_with_nodata(options, 1), _with_nodata(options, None)):
                _run(replace(pooling, options=each), data.astype(each.source.to_numpy()))
        options = _with_nodata(options, _unused(data, mask, options.source))
    cells = data.astype(options.source.to_numpy())
    filler = np.array(math.nan if options.nodata is None else options.nodata, cells.dtype)
    np.copyto(cells, filler, where=mask)
    values, *indices = _run(replace(pooling, options=options), cells)
    if options.result != (result := pooling.options.result):
        values = values.clip(result.lowest, result.highest).astype(result.to_numpy())
    # The result's mask comes from a count, since a mean or a sum may equal any value.
    present = (cells != filler) & (cells == cells) if options.omit_nan else cells != filler
    counting = replace(pooling, name="sum_pool", options=PoolOptions("sum", BOOL, I64), planes=None)
    is_gap = _run(counting, present)[0] < least
    results = [np.ma.MaskedArray(y, is_gap.copy(order="K")) for y in (values, *indices)]
    # NumPy's default fill value does not fit a 16-bit float, so only a chosen one is passed on.
    if values.dtype == x.dtype and isinstance(x.fill_value, x.dtype.type):
        results[0].fill_value = x.fill_value
    if out is None:
        return tuple(results) if indices else results[0]
    _store(results, out)
    return out


def _with_nodata(options: PoolOptions, unused: float | None) -> PoolOptions:
    """Options with a value for masked cells. The type is widened if every value is taken."""
    source = options.source
    gap = None if options.result.is_float else 0
    if unused is not None:
        return options._replace(nodata=unused, gap=gap)
    wider = F32 if source.is_float else integer(2 * source.bits, signed=source.is_signed)
    keeps_type = options.kind in ("max", "min", "mode", "median")
    nodata = 1e30 if source.is_float else source.highest + 1
    result = wider if keeps_type else options.result
    return options._replace(source=wider, result=result, nodata=nodata, gap=gap)


def _unused(data: Array, mask: Array, dtype: DType) -> float | None:
    """Always a finite value, since an infinite `nodata` takes other, slower kernels."""
    ends = np.array([dtype.highest, dtype.lowest], dtype.to_numpy())
    for value in (np.nextafter(ends, np.zeros_like(ends)) if dtype.is_float else ends).tolist():
        if not ((data == value) & ~mask).any():
            return float(value) if dtype.is_float else int(value)
    if dtype.bits == 8:
        return None
    words = np.arange(1, min(data.size + 2, 1 << dtype.bits - 2), dtype=f"u{dtype.itemsize}")
    free = np.setdiff1d(words, data[~mask].astype(dtype.to_numpy()).view(words.dtype))
    return free[:1].view(dtype.to_numpy()).item() if free.size else None


def _run(pooling: Pooling, cells: Array) -> list[Array]:
    return _executable(replace(pooling, inputs=(layout_of(cells, "x"),))).run([cells])


@functools.lru_cache(maxsize=64)
def _executable(pooling: Pooling) -> Executable:
    return Executable(pooling, None)


def _store(results: Sequence[Any], out: Any) -> None:
    targets = out if isinstance(out, tuple | list) and len(results) > 1 else [out]
    fits = len(targets) == len(results) and all(
        np.ma.isMaskedArray(target) and (target.shape, target.dtype) == (y.shape, y.dtype)
        for target, y in zip(targets, results, strict=True)
    )
    if not fits:
        wanted = " and ".join(f"{y.dtype} of shape {y.shape}" for y in results)
        raise TypeError(f"x is masked, so out must be masked too: {wanted}")
    if not all(target.flags.writeable for target in targets):
        raise ValueError("out is read-only; pass a writable array")
    for target, y in zip(targets, results, strict=True):
        target.data[...] = y.data
        target.mask = y.mask
