"""The transposes of the linear functions, from which JAX derives reverse mode."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from lanewise._ops.concat.operation import Pieces
from lanewise._ops.elementwise.operation import Activation
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.pool_grad.operation import AvgPoolGrad
from lanewise._ops.prelu.operation import Prelu
from lanewise._ops.softmax.operation import Softmax
from lanewise._ops.unpool.operation import Indexed
from lanewise.jax._calls import StaticCall
from lanewise.jax._formulas import transposed_gradient
from lanewise.jax._primitive import apply, as_arrays, sharded_like


def transpose(cotangents: Sequence[Any], *operands: Any, call: StaticCall) -> list[Any]:
    arrays, cotangents = as_arrays(operands), as_arrays(cotangents)
    is_linear = list(map(ad.is_undefined_primal, arrays))
    types = [x.aval if linear else x for x, linear in zip(arrays, is_linear, strict=True)]
    operation, given = call.operation(*types), list(map(ad.instantiate_zeros, cotangents))
    if isinstance(operation, Pieces):
        results = _of_pieces(call, operation, given)
    elif any(is_linear[1:]) or not is_linear[0]:
        raise _not_linear(call)
    elif isinstance(operation, Softmax | Prelu) and call.name.endswith("_grad"):
        results = [transposed_gradient(call, given, arrays[1:]), *arrays[1:]]
    else:
        results = [_of_first(call, operation, given[0], *types), *arrays[1:]]
    return [
        sharded_like(result, x) if linear else None
        for result, x, linear in zip(results, types, is_linear, strict=True)
    ]


def _of_pieces(call: StaticCall, pieces: Pieces, cotangents: Sequence[Any]) -> list[Any]:
    if pieces.is_split:
        return apply(call.changed("concat"), *cotangents)
    return apply(call.changed("split", sizes=pieces.lengths), *cotangents)


def _of_first(call: StaticCall, operation: Any, cotangent: Any, x: Any, *others: Any) -> Any:
    if isinstance(operation, Activation) and others:
        return apply(call, cotangent, *others)[0]
    if isinstance(operation, Indexed) and others:
        return _of_indexed(call, operation, cotangent, x, *others)
    if isinstance(operation, AvgPoolGrad):
        if call.name == "avg_pool_grad":
            return apply(call.changed("avg_pool"), cotangent)[0]
        axes = operation.axes
        bins = [x.shape[axis] for axis in axes]
        pool = call.changed("adaptive_avg_pool", output_size=bins, axes=axes, layout=None)
        return apply(pool, cotangent)[0]
    if isinstance(operation, Pooling):
        return _of_sum(call, operation, cotangent, x)
    raise _not_linear(call)


def _of_sum(call: StaticCall, pooling: Pooling, cotangent: Any, x: Any) -> Any:
    options = pooling.options
    if options.kind not in ("sum", "avg") or options.omit_nan or options.min_count:
        raise _not_linear(call)
    if options.is_adaptive:
        spread = call.changed(
            "adaptive_avg_pool_grad", shape=x.shape, axes=pooling.axes, layout=None
        )
    else:
        spread = call.changed("avg_pool_grad", shape=x.shape)
    if options.kind == "sum":
        spread = spread.changed(divisor=1)
    with jax.numpy_dtype_promotion("standard"):
        wide = cotangent.astype(jnp.promote_types(cotangent.dtype, x.dtype))
    return apply(spread, with_pooled_axes(wide, pooling))[0].astype(x.dtype)


def _of_indexed(call: StaticCall, operation: Indexed, cotangent: Any, x: Any, indices: Any) -> Any:
    if call.name == "max_unpool_grad":
        return apply(call.changed("max_pool_grad", shape=x.shape), cotangent, indices)[0]
    gather = call.changed("max_unpool_grad")
    (gathered,) = apply(gather, cotangent, indices)
    if call.name == "max_pool_grad":
        return gathered
    # Of equal indices only the last reaches the result, so only it has a gradient.
    places = _places_in_plane(indices.shape, operation.planes.axes)
    (winners,) = apply(gather, *apply(call.changed(fill=0), places, indices), indices)
    return jnp.where(winners == places, gathered, 0)


def _places_in_plane(shape: tuple[int, ...], axes: Sequence[int]) -> Any:
    plane = [length if axis in axes else 1 for axis, length in enumerate(shape)]
    cells = math.prod(plane)
    places = jnp.arange(cells, dtype=np.min_scalar_type(max(cells, 1 << 31)))
    return jnp.broadcast_to(places.reshape(plane), shape)


def with_pooled_axes(result: Any, pooling: Pooling) -> Any:
    """Undoes `keepdims=False`."""
    return result.reshape(pooling.restore_axes(result.shape, 1))


def _not_linear(call: StaticCall) -> TypeError:
    return TypeError(f"{call} is not linear in these arrays, so it has no transpose; use jax.vjp")
