"""Forward derivatives. They are made of differentiable calls, so every order follows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from lanewise._core.activation import Activation
from lanewise._core.geometry import Windows
from lanewise._core.indexed import Indexed
from lanewise._core.operation import Operation
from lanewise._core.pieces import Pieces
from lanewise._core.pooling import Pooling
from lanewise._core.spreading import Spreading
from lanewise.jax._calls import StaticCall
from lanewise.jax._curvature import curvature
from lanewise.jax._primitive import apply, as_arrays
from lanewise.jax._transposes import with_pooled_axes


def jvp(
    arrays: Sequence[Any], tangents: Sequence[Any], *, call: StaticCall
) -> tuple[list[Any], list[Any]]:
    with jax.numpy_dtype_promotion("standard"):  # The caller's may be strict.
        return _jvp(call, as_arrays(arrays), as_arrays(tangents))


def _jvp(
    call: StaticCall, arrays: Sequence[Any], tangents: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    operation = call.operation(*arrays)
    if not any(map(_moves, tangents)):
        results = apply(call, *arrays)
        return results, list(map(_no_tangent, results))
    if isinstance(operation, Pooling) and operation.statistic.kind in ("max", "min"):
        return _of_extreme(call, operation, arrays[0], tangents[0])
    results = apply(call, *arrays)
    if isinstance(operation, Pieces):
        return results, apply(call, *map(ad.instantiate_zeros, tangents))
    return results, [_tangent(call, operation, arrays, tangents, results[0])]


def _moves(tangent: Any) -> bool:
    return type(tangent) is not ad.Zero and tangent.dtype != jax.dtypes.float0


def _no_tangent(result: Any) -> Any:
    return ad.Zero(jax.typeof(result).to_tangent_aval())


def _tangent(
    call: StaticCall, operation: Operation, arrays: Sequence[Any], tangents: Sequence[Any], y: Any
) -> Any:
    (x, *others), tangent = arrays, tangents[0]
    if isinstance(operation, Activation):
        if others:
            return _of_activation_grad(call, operation, arrays, tangents, y)
        return apply(call.changed(f"{call.name}_grad"), tangent, x)[0]
    if isinstance(operation, Indexed | Spreading):
        linear = call.changed(fill=0) if call.name == "max_unpool" else call
        return apply(linear, tangent, *others)[0]
    if isinstance(operation, Pooling) and operation.statistic.kind in ("sum", "avg"):
        return _of_sum(call, operation, x, tangent, y)
    if isinstance(operation, Pooling) and operation.statistic.kind == "lp":
        return _of_norm(call, operation, x, tangent, y)
    raise TypeError(f"{call.name} has no derivative; pass its input through lax.stop_gradient")


def _of_activation_grad(
    call: StaticCall, activation: Activation, arrays: Sequence[Any], tangents: Sequence[Any], y: Any
) -> Any:
    (dy, x), (dy_tangent, x_tangent) = arrays, tangents
    terms = apply(call, dy_tangent, x) if _moves(dy_tangent) else []
    if _moves(x_tangent) and (bend := curvature(call, activation, _wide(x))) is not None:
        terms.append((_wide(dy) * bend * _wide(x_tangent)).astype(y.dtype))
    return sum(terms[1:], terms[0]) if terms else _no_tangent(y)


def _of_extreme(
    call: StaticCall, pooling: Pooling, x: Any, tangent: Any
) -> tuple[list[Any], list[Any]]:
    """The cell that the index names takes it all."""
    if not pooling.planes:
        cells = math.prod(x.shape[axis] for axis in pooling.axes)
        index_dtype = "int32" if cells <= 1 << 31 else "int64"
        call = call.changed(return_indices=True, index_dtype=index_dtype, index_space="plane")
    y, indices = apply(call, x)
    gather = call.changed("max_unpool_grad", axes=pooling.axes, layout=None, invalid="skip")
    moved = apply(gather, tangent, with_pooled_axes(indices, pooling))[0].reshape(y.shape)
    return ([y, indices], [moved, _no_tangent(indices)]) if pooling.planes else ([y], [moved])


def _of_sum(call: StaticCall, pooling: Pooling, x: Any, tangent: Any, y: Any) -> Any:
    statistic = pooling.statistic
    if not statistic.omit_nan:
        return apply(call, tangent)[0]
    is_present = ~jnp.isnan(x)
    present = jnp.where(is_present, tangent, 0)
    linear = call.changed(nan_policy="propagate")
    if statistic.kind == "sum" or statistic.divisor != "valid":
        return apply(linear, present)[0]
    linear = linear.changed(dtype=jnp.promote_types(_wide(y).dtype, x.dtype))
    (mean,), (share,) = apply(linear, present), apply(linear, is_present.astype(x.dtype))
    return (mean / _nonzero(share)).astype(y.dtype)


def _of_norm(call: StaticCall, pooling: Pooling, x: Any, tangent: Any, y: Any) -> Any:
    """The sum of `sign(x) * (|x| / y)^(p - 1) * tangent`. A zero is a kink, and adds nothing."""
    p, total = pooling.statistic.p, call.changed("sum_pool")
    if p == 1:
        return apply(total, jnp.sign(x) * tangent)[0]
    if p == 2:
        (product,) = apply(total, _wide(x) * _wide(tangent))
        return (product / _nonzero(_wide(y))).astype(y.dtype)
    if p == math.inf:
        largest = call.changed("max_pool")
        _, (moved,) = jvp([abs(x)], [jnp.sign(x) * tangent], call=largest)
        return moved
    # A power of x alone can leave the range of a float, so each window divides first.
    cells, moves, norms = _wide(x), _wide(tangent), _nonzero(_wide(y))
    for axis in reversed(pooling.axes):
        taps = _taps(pooling.windows[axis])
        cells, moves = (jnp.take(a, taps, axis, mode="fill", fill_value=0) for a in (cells, moves))
        norms = jnp.expand_dims(norms, axis + 1)
    ratios = jnp.where(cells == 0, 1, abs(cells) / norms)
    tap_axes = [axis + count for count, axis in enumerate(pooling.axes, 1)]
    return (jnp.sign(cells) * ratios ** (p - 1) * moves).sum(tap_axes).astype(y.dtype)


def _taps(windows: Windows) -> Any:
    """Each window's cells, with padding sent past the end."""
    starts = np.arange(windows.total)[:, None] * windows.step + windows.offset
    cells = starts + np.arange(windows.size) * windows.dilation
    return np.where(cells < 0, windows.length, np.minimum(cells, windows.length))


def _wide(x: Any) -> Any:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _nonzero(divisor: Any) -> Any:
    return jnp.where(divisor == 0, 1, divisor)
