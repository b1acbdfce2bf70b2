"""NumPy's reductions, as lanewise's poolings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lanewise._core.dtypes import BOOL, F64, U8, DType
from lanewise._core.layout import Layout, dense
from lanewise._dispatch.operators import Call, prepare
from lanewise._fuse.rules import Rules, element_type, refusal
from lanewise._ops.elementwise.expression import working_type
from lanewise._ops.pool import checks

_MOST_UNROLLED = 4  # A last axis this short is added up from its slices.
# A computed array is reduced in two stages if one result would need more than this of it at once.
_MOST_SPANNED_BYTES = 128 << 10
_LEAST_PARTIAL_CELLS, _PARTIAL_BYTES = 32, 16 << 10
_OPERATORS = {
    "sum": "sum_pool",
    "avg": "adaptive_avg_pool",
    "max": "adaptive_max_pool",
    "min": "adaptive_min_pool",
}
_UFUNCS = {"sum": "add", "avg": "add", "max": "maximum", "min": "minimum"}


def reduce(
    g: Rules, name: str, x: int, axis: Any, dtype: str | None, keepdims: bool, ddof: float
) -> int:
    shape = g.nodes[x].shape
    axes = sorted(normalize_axis_tuple(range(len(shape)) if axis is None else axis, len(shape)))
    count = math.prod(shape[a] for a in axes)
    # NumPy itself says what the dtype is, and which reductions of nothing are errors.
    sample = np.zeros(2 if count or name not in ("max", "min") else 0, g.dtype(x).to_numpy())
    result = element_type(getattr(sample, name)(**{"dtype": dtype} if dtype else {}).dtype, name)
    if dtype or name in ("any", "all"):
        x = g.cast(x, result)
    if name in ("var", "std"):
        if not result.is_float:
            raise refusal(f"{name} with dtype={result.name}", "pass a float dtype")
        wide = working_type(result)
        kept = g.apply(
            "divide",
            wide,
            _squared_deviations(g, x, axes, wide),
            g.constant(max(count - ddof, 0), wide),
        )
        kept = g.cast(g.apply("root", wide, kept) if name == "std" else kept, result)
    else:
        kind = {"mean": "avg", "any": "max", "all": "min"}.get(name, name)
        kept = _reduced(g, kind, x, axes, result)
    return kept if keepdims else g.reshape(kept, [n for a, n in enumerate(shape) if a not in axes])


def _squared_deviations(g: Rules, x: int, axes: Sequence[int], dtype: DType) -> int:
    """Their sum. The deviations' own mean then takes out the rounding of the first mean."""
    layout = g.nodes[x].layout
    lengths = [layout.shape[axis] for axis in axes]
    count = math.prod(lengths)
    if _is_across_lanes(layout, axes) and not _partial_sizes(g, x, axes):
        arguments = {"size": lengths, "axes": axes, "dtype": dtype.name}
        return g.ufunc("multiply", [*g.call("var_pool", [x], arguments), g.constant(count, dtype)])
    deviation = g.apply("subtract", dtype, g.cast(x, dtype), _reduced(g, "avg", x, axes, dtype))
    squares = _reduced(g, "sum", g.ufunc("square", [deviation]), axes, dtype)
    total = _reduced(g, "sum", deviation, axes, dtype)
    excess = g.ufunc("multiply", [total, g.ufunc("divide", [total, g.constant(count, dtype)])])
    return g.ufunc("maximum", [g.ufunc("subtract", [squares, excess]), g.constant(0, dtype)])


def _is_across_lanes(layout: Layout, axes: Sequence[int]) -> bool:
    """Whether it reduces only outer axes, which the elementwise loop cannot do as it goes."""
    is_reduced = [axis in axes for axis in layout.order if layout.shape[axis] > 1]
    return layout.size > 0 and any(is_reduced) and not is_reduced[-1]


def _reduced(g: Rules, kind: str, x: int, axes: Sequence[int], dtype: DType) -> int:
    """Keeps the axes, with length 1."""
    layout = g.nodes[x].layout
    shape, count = layout.shape, math.prod(layout.shape[a] for a in axes)
    if layout.size == 0:
        kept = dense([1 if a in axes else n for a, n in enumerate(shape)], dtype, layout.order)
        return g.full(kept, g.constant({"avg": math.nan, "min": 1}.get(kind, 0), dtype))
    axes, is_sum = [axis for axis in axes if shape[axis] > 1], kind in ("sum", "avg")
    if is_sum and layout.dtype == BOOL:
        x = g.cast(x, U8)
    if is_sum and dtype == BOOL:
        kind, is_sum = "max", False
    wide = working_type(dtype) if is_sum else dtype
    is_last = len(axes) == 1 and layout.strides[axes[0]] == layout.dtype.itemsize
    if not axes or (is_last and count <= _MOST_UNROLLED):
        wide = working_type(dtype)
        slices = (
            [g.index(x, [(None,)] * axes[0] + [(n, n + 1)]) for n in range(count)] if axes else [x]
        )
        # A sum starts from 0, which a -0 does not survive.
        total = g.constant(0, wide) if is_sum else g.cast(slices[0], wide)
        for each in slices if is_sum else slices[1:] or slices:
            total = g.ufunc(_UFUNCS[kind], [total, g.cast(each, wide)])
    elif sizes := _partial_sizes(g, x, axes):
        stage = "sum" if is_sum else kind
        partial = _partial(g, stage, x, sizes, wide)
        wide = F64 if is_sum and dtype.is_float else wide
        total = _global(g, "call", stage, partial, axes, wide)
    elif kind == "avg" and not dtype.is_float:
        total = _global(g, "call", "sum", x, axes, dtype)
    else:
        return _global(g, "call", kind, x, axes, dtype)
    if kind == "avg":
        total = g.ufunc(
            "divide", [total, g.constant(count, g.dtype(total) if dtype.is_float else F64)]
        )
    return g.cast(total, dtype)


def _global(g: Rules, op: str, kind: str, x: int, axes: Sequence[int], dtype: DType) -> int:
    call = Call(_OPERATORS[kind], (g.nodes[x].layout,))
    options = {"dtype": dtype.name} if kind in ("sum", "avg") else {}
    pooling = checks.adaptive(kind, call, 1, tuple(axes), None, **options)
    return g.add(op, pooling.outputs[0], [x], pooling)


def _partial_sizes(g: Rules, x: int, axes: Sequence[int]) -> dict[int, int]:
    """The first stage's window along each axis, or nothing if one stage will do."""
    node = g.nodes[x]
    source, layout = g.nodes[node.operands[0]] if node.op == "view" else node, node.layout
    spanned = max(layout.shape[axis] * layout.strides[axis] for axis in axes)
    if not source.operands or spanned <= _MOST_SPANNED_BYTES:
        return {}
    sizes: dict[int, int] = {}
    for axis in sorted(axes, key=layout.strides.__getitem__):
        length, cells = layout.shape[axis], math.prod(sizes.values())
        if length * layout.strides[axis] <= _MOST_SPANNED_BYTES:
            sizes[axis] = length
        elif cells < 8 * _LEAST_PARTIAL_CELLS:
            fitting = max(_PARTIAL_BYTES // layout.strides[axis], _LEAST_PARTIAL_CELLS // cells, 1)
            sizes[axis] = min(1 << fitting.bit_length() - 1, length)
    return sizes if math.prod(sizes.values()) < math.prod(layout.shape[a] for a in axes) else {}


def _partial(g: Rules, kind: str, x: int, sizes: dict[int, int], dtype: DType) -> int:
    layout: Layout = g.nodes[x].layout
    if all(size == layout.shape[axis] for axis, size in sizes.items()):
        return _global(g, "partial", kind, x, list(sizes), dtype)
    # The padding makes a last window for whatever cells are left.
    padding = [(0, -layout.shape[axis] % size) for axis, size in sizes.items()]
    arguments = {"size": list(sizes.values()), "axes": list(sizes), "padding": padding}
    pooling = prepare(
        f"{kind}_pool", [layout], arguments | ({"dtype": dtype.name} if kind == "sum" else {})
    )
    return g.add("partial", pooling.outputs[0], [x], pooling)
