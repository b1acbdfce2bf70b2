"""Makes the JAX form of each of lanewise's functions, and gives the primitive its rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching

from lanewise._arrays import host
from lanewise._dispatch.operators import OPERATORS, Operator
from lanewise.jax import _batching, _tangents, _transposes
from lanewise.jax._calls import StaticCall
from lanewise.jax._primitive import apply, primitive, sharded_as_inputs


def _traceable(name: str, entry: Operator) -> Callable[..., Any]:
    original = entry.signature
    signature = original.replace(
        parameters=[parameter for key, parameter in original.parameters.items() if key != "out"]
    )

    @functools.wraps(entry.function)
    def function(*positional: Any, **keywords: Any) -> Any:
        if keywords.pop("out", None) is not None:
            raise TypeError("out cannot be used, since JAX's arrays are immutable; use the result")
        given, arguments = entry.separate(positional, keywords)
        inputs = [_as_jax(value, entry.array_name(number)) for number, value in enumerate(given)]
        call = StaticCall.of(name, arguments, jax.config.jax_enable_x64)
        operation = call.operation(*inputs)
        results = [sharded_as_inputs(y, operation, inputs) for y in apply(call, *inputs)]
        returns = operation.returns
        return results if returns == "list" else tuple(results) if returns == "pair" else results[0]

    function.__module__ = "lanewise.jax"
    function.__dict__["__signature__"] = signature
    return function


def _as_jax(value: Any, name: str) -> Any:
    if isinstance(value, jax.Array):
        return value
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    array = host.view(value, name)[0]
    dtype = host.element_type(array.dtype, name).to_numpy()
    narrowed = jax.dtypes.canonicalize_dtype(dtype)
    # JAX would drop the high bits, and so turn a bad index into a good one.
    if dtype.kind in "iu" and narrowed != dtype:
        lost = array[array.astype(narrowed) != array]
        if lost.size:
            raise ValueError(f"{name} holds {lost[0]}, too wide for {narrowed}; set jax_enable_x64")
    return jnp.asarray(array.astype(dtype, copy=False))


FUNCTIONS = {name: _traceable(name, entry) for name, entry in OPERATORS.items()}
ad.primitive_jvps[primitive] = _tangents.jvp
ad.primitive_transposes[primitive] = _transposes.transpose
batching.primitive_batchers[primitive] = _batching.batch
