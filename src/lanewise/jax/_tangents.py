"""Forward derivatives. They are made of differentiable calls, so every order follows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from lanewise._core.operation import Operation
from lanewise._ops.concat.operation import Pieces
from lanewise._ops.elementwise.definition import Point, definition_of
from lanewise._ops.elementwise.operation import Activation
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.pool_grad.operation import AvgPoolGrad
from lanewise._ops.prelu.operation import Prelu
from lanewise._ops.softmax.operation import Softmax
from lanewise._ops.unpool.operation import Indexed
from lanewise.jax import _pool_tangents
from lanewise.jax._calls import StaticCall
from lanewise.jax._formulas import tangents_of
from lanewise.jax._pool_tangents import widened
from lanewise.jax._primitive import apply, as_arrays

_Duals = tuple[list[Any], list[Any]]  # The results, and their tangents.


def jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, call: StaticCall) -> _Duals:
    with jax.numpy_dtype_promotion("standard"):  # The caller's may be strict.
        return _jvp(call, as_arrays(arrays), as_arrays(tangents))


def _jvp(call: StaticCall, arrays: Sequence[Any], tangents: Sequence[Any]) -> _Duals:
    operation = call.operation(*arrays)
    if not any(map(_is_nonzero, tangents)):
        results = apply(call, *arrays)
        return results, list(map(_no_tangent, results))
    if isinstance(operation, Pooling):
        results, y_dot = _pool_tangents.jvp(call, operation, arrays[0], tangents[0])
        return results, [y_dot, *map(_no_tangent, results[1:])]
    results = apply(call, *arrays)
    if isinstance(operation, Pieces):
        return results, apply(call, *map(ad.instantiate_zeros, tangents))
    if isinstance(operation, Softmax | Prelu):
        return results, tangents_of(call, arrays, tangents, results)
    return results, [_tangent(call, operation, arrays, tangents, results[0])]


def _is_nonzero(tangent: Any) -> bool:
    return type(tangent) is not ad.Zero and tangent.dtype != jax.dtypes.float0


def _no_tangent(result: Any) -> Any:
    return ad.Zero(jax.typeof(result).to_tangent_aval())


def _tangent(
    call: StaticCall, operation: Operation, arrays: Sequence[Any], tangents: Sequence[Any], y: Any
) -> Any:
    (x, *others), tangent = arrays, tangents[0]
    if isinstance(operation, Activation):
        if others:
            return _of_activation_grad(call, arrays, tangents, y)
        return apply(call.changed(f"{call.name}_grad"), tangent, x)[0]
    if isinstance(operation, Indexed | AvgPoolGrad):
        linear = call.changed(fill=0) if call.name == "max_unpool" else call
        return apply(linear, tangent, *others)[0]
    raise TypeError(f"{call.name} has no derivative; pass its input through lax.stop_gradient")


def _of_activation_grad(
    call: StaticCall, arrays: Sequence[Any], tangents: Sequence[Any], y: Any
) -> Any:
    (dy, x), (dy_tangent, x_tangent) = arrays, tangents
    terms = apply(call, dy_tangent, x) if _is_nonzero(dy_tangent) else []
    if _is_nonzero(x_tangent) and (second_derivative := definition_of(call.name).second_derivative):
        forward, wide = call.changed(call.name.removesuffix("_grad")), widened(x)
        value, slope = (
            lambda: apply(forward, wide)[0],
            lambda: apply(call, jnp.ones_like(wide), wide)[0],
        )
        curvature = second_derivative(Point(jnp, wide, value, slope), **call.arguments)
        terms.append((widened(dy) * curvature * widened(x_tangent)).astype(y.dtype))
    return sum(terms[1:], terms[0]) if terms else _no_tangent(y)
