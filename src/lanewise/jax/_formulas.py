"""Derivatives of the softmaxes and of prelu, where forward mode has no kernel of its own.

A function's tangent is a primitive that runs as a formula in JAX, and whose transpose is our
gradient's kernel. Higher derivatives differentiate the formulas.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from lanewise.jax._calls import StaticCall
from lanewise.jax._primitive import apply, sharded_like

# Its operands are y and the tangent of x; or for prelu, x, slope and their tangents.
_tangent = Primitive("lanewise_tangent")


def tangents_of(
    call: StaticCall, arrays: Sequence[Any], tangents: Sequence[Any], results: Sequence[Any]
) -> list[Any]:
    if call.name.endswith("_grad"):
        formula = functools.partial(_gradient_formula, call)
        y_dot = jax.jvp(formula, _wide(arrays), _wide(_instantiated(arrays, tangents)))[1]
        return [each.astype(y.dtype) for each, y in zip(y_dot, results, strict=True)]
    if call.name == "softmax":  # Its Jacobian is symmetric.
        return apply(call.changed("softmax_grad"), tangents[0], results[0])
    known = [arrays[0].astype(results[0].dtype), arrays[1]] if call.name == "prelu" else results
    return [_tangent.bind(*known, *_instantiated(arrays, tangents), call=call)]


def transposed_gradient(call: StaticCall, cotangents: Sequence[Any], known: Sequence[Any]) -> Any:
    """With respect to `dy`: the function's tangent."""
    if call.name == "softmax_grad":
        return apply(call, *cotangents, *known)[0]
    return _tangent.bind(*known, *cotangents, call=call.changed(call.name.removesuffix("_grad")))


def _tangent_formula(*operands: Any, call: StaticCall) -> Any:
    if call.name == "prelu":
        x, slope, dx, dslope = _wide(operands)
        y_dot = jnp.where(x > 0, dx, dx * slope.astype(x.dtype))
        y_dot += jnp.where(x > 0, 0, x) * dslope.astype(x.dtype)
    else:
        y, dx = _wide(operands)
        y_dot = dx - (jnp.exp(y) * dx).sum(call.arguments["axis"], keepdims=True)
    return y_dot.astype(operands[0].dtype)


def _gradient_formula(call: StaticCall, dy: Any, *others: Any) -> list[Any]:
    if call.name == "prelu_grad":
        x, slope = others
        _, share_out = jax.vjp(lambda s: jnp.broadcast_to(s.astype(x.dtype), x.shape), slope)
        shares = dy * jnp.where(x > 0, 0, x)
        return [jnp.where(x > 0, dy, dy * slope.astype(x.dtype)), *share_out(shares)]
    (y,), total = others, functools.partial(jnp.sum, axis=call.arguments["axis"], keepdims=True)
    return [
        y * (dy - total(dy * y)) if call.name == "softmax_grad" else dy - jnp.exp(y) * total(dy)
    ]


def _wide(arrays: Sequence[Any]) -> list[Any]:
    return [x.astype(_float_type(x, least=jnp.dtype("float32"))) for x in arrays]


def _float_type(x: Any, least: Any) -> Any:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return jax.dtypes.canonicalize_dtype(float)
    return x.dtype if x.dtype.itemsize >= least.itemsize else least


def _instantiated(arrays: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
    """Floats, in place of the symbolic zeros and of the tangents of integers."""
    return [
        jnp.zeros_like(x, _float_type(x, least=jnp.dtype("float16")))
        if type(tangent) is ad.Zero or tangent.dtype == jax.dtypes.float0
        else tangent
        for x, tangent in zip(arrays, tangents, strict=True)
    ]


def _transpose(cotangent: Any, *operands: Any, call: StaticCall) -> list[Any]:
    known, linear = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    gradients = apply(call.changed(f"{call.name}_grad"), ad.instantiate_zeros(cotangent), *known)
    return [None] * len(known) + [
        sharded_like(gradient, x.aval) if ad.is_undefined_primal(x) else None
        for gradient, x in zip(gradients, linear, strict=True)
    ]


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, call: StaticCall) -> Any:
    formula = functools.partial(_tangent_formula, call=call)
    return jax.jvp(formula, list(operands), list(map(ad.instantiate_zeros, tangents)))


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: StaticCall) -> Any:
    return jax.vmap(functools.partial(_tangent_formula, call=call), tuple(axes))(*operands), 0


_tangent.def_impl(_tangent_formula)
_tangent.def_abstract_eval(lambda first, *_, call: first.update(weak_type=False))
mlir.register_lowering(_tangent, mlir.lower_fun(_tangent_formula, multiple_results=False))
ad.primitive_jvps[_tangent] = _jvp
ad.primitive_transposes[_tangent] = _transpose
batching.primitive_batchers[_tangent] = _batch
