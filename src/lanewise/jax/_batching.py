"""`vmap`: the mapped axis becomes one more axis that is not pooled, so one launch does it all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import batching

from lanewise._core import checks
from lanewise._ops.concat.operation import Pieces
from lanewise._ops.prelu.operation import Prelu
from lanewise._ops.softmax.operation import Softmax
from lanewise.jax._calls import StaticCall
from lanewise.jax._primitive import apply, resharded

_SPACE_ARGUMENTS = ("index_space", "source", "target")


def batch(
    arrays: Sequence[Any], mapped_axes: Sequence[int | None], *, call: StaticCall
) -> tuple[list[Any], list[int]]:
    pairs = list(zip(arrays, mapped_axes, strict=True))
    mapped, axis = next((jax.typeof(x), axis) for x, axis in pairs if axis is not None)
    count, mesh_axes = mapped.shape[axis], mapped.sharding.spec[axis]
    stacked = [resharded(batching.bdim_at_front(x, axis, count)) for x, axis in pairs]
    examples = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in stacked]
    arguments = call.arguments
    if any(arguments.get(key, "plane") != "plane" for key in _SPACE_ARGUMENTS):
        # These spaces number the axes that are not pooled, and must not see a new one.
        results = jax.lax.map(lambda example: apply(call, *example), stacked)
    elif isinstance(call.operation(*examples), Prelu):
        *others, slope = stacked
        padded = slope.reshape(count, *[1] * (others[0].ndim - slope.ndim), *slope.shape[1:])
        first, *dslope = apply(call, *others, padded)
        results = [first, *(each.reshape(slope.shape) for each in dslope)]
    else:
        results = apply(_with_leading_axis(call, examples, count), *stacked)
    return [resharded(y, mesh_axes) for y in results], [0] * len(results)


def _with_leading_axis(call: StaticCall, examples: Sequence[Any], count: int) -> StaticCall:
    operation, arguments = call.operation(*examples), call.arguments
    if isinstance(operation, Pieces | Softmax):
        if isinstance(operation, Pieces) and operation.is_split:
            call = call.changed(sizes=operation.lengths, parts=None, like=None)
        return call.changed(axis=operation.axis + 1)
    if "axes" not in arguments:
        return call
    sizes = arguments.get("size", arguments.get("output_size"))
    pooled = checks.pooled_axes(examples[0].shape, arguments["axes"], arguments["layout"], sizes)
    if "shape" in arguments:
        call = call.changed(shape=(count, *checks.shape_of(arguments["shape"], "shape")))
    return call.changed(axes=[axis + 1 for axis in pooled], layout=None)
