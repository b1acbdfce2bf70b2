"""The functions of NumPy's that a fused function may call, other than its ufuncs."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lanewise._arrays.host import Placeholder
from lanewise._core import checks
from lanewise._fuse.rules import USE_WHERE, refusal, refuse_options

if TYPE_CHECKING:
    from lanewise._fuse.traced import Traced, Tracing


def _method(name: str) -> Callable[..., Any]:
    """The function of NumPy's that is an array's method."""

    def function(trace: Tracing, a: Any, *arguments: Any, **keywords: Any) -> Any:
        renamed = {key.removeprefix("a_"): value for key, value in keywords.items()}
        found = getattr(trace.array(a), name)
        return found(*arguments, **renamed) if callable(found) else found

    return function


def _where(trace: Tracing, condition: Any, *choices: Any) -> Traced:
    if len(choices) != 2:
        raise refusal("numpy.where with only a condition", USE_WHERE)
    return trace.apply("where", (condition, *choices))


def _concatenate(trace: Tracing, arrays: Any, axis: int = 0, **options: Any) -> Traced:
    refuse_options("joining arrays", options)
    if axis is None:
        raise refusal("numpy.concatenate with axis=None", "name an axis")
    return trace.apply(
        "concatenate", list(map(trace.array, checks.pieces(arrays))), operator.index(axis)
    )


def _stack(trace: Tracing, arrays: Any, axis: int = 0, **options: Any) -> Traced:
    """Of aliases, so that the arrays do not count as having views."""
    pieces = [_expand_dims(trace, trace.array(each).alias(), axis) for each in arrays]
    return _concatenate(trace, pieces, axis, **options)


def _result_type(trace: Tracing, *kinds: Any) -> Any:
    return np.result_type(
        *(trace.array(x).dtype if isinstance(x, Placeholder) else x for x in kinds)
    )


def _expand_dims(trace: Tracing, a: Any, axis: Any) -> Traced:
    array = trace.array(a)
    return array.reshape(np.expand_dims(np.broadcast_to(False, array.shape), axis).shape)


def _moveaxis(trace: Tracing, a: Traced, source: Any, destination: Any) -> Traced:
    numbered = np.broadcast_to(False, tuple(range(a.ndim)))  # Each axis's length is its number.
    return a.transpose(np.moveaxis(numbered, source, destination).shape)


def _flip(trace: Tracing, m: Traced, axis: Any = None) -> Traced:
    axes = normalize_axis_tuple(range(m.ndim) if axis is None else axis, m.ndim)
    return m[tuple(slice(None, None, -1 if a in axes else 1) for a in range(m.ndim))]


def _full_like(
    trace: Tracing, a: Traced, fill_value: Any, dtype: Any = None, **options: Any
) -> Traced:
    refuse_options("an array like another", options)
    return trace.apply(
        "full_like", (a, fill_value), None if dtype is None else np.dtype(dtype).name
    )


_METHODS = "sum mean var std max min any all astype clip round swapaxes squeeze"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _method(name) for name in (*_METHODS.split(), "shape", "ndim", "size")},
    "amax": _method("max"),
    "amin": _method("min"),
    "around": _method("round"),
    "copy": lambda trace, a, order="K", **options: a.copy(order, **options),
    "where": _where,
    "concatenate": _concatenate,
    "stack": _stack,
    "result_type": _result_type,
    "transpose": lambda trace, a, axes=None: a.transpose(axes),
    "reshape": lambda trace, a, shape, order="C", **options: a.reshape(shape, **options),
    "expand_dims": _expand_dims,
    "moveaxis": _moveaxis,
    "flip": _flip,
    "full_like": _full_like,
    "zeros_like": lambda trace, a, dtype=None, **rest: _full_like(trace, a, 0, dtype, **rest),
    "ones_like": lambda trace, a, dtype=None, **rest: _full_like(trace, a, 1, dtype, **rest),
}
