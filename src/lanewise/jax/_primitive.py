"""The one JAX primitive that every function binds: its result types, and how it is run."""

from __future__ import annotations

import ctypes
import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir, xla

from lanewise._core.operation import Operation
from lanewise._dispatch.binding import program_for
from lanewise._dispatch.executable import Executable
from lanewise._ops.pool.operation import Pooling
from lanewise._ops.unpool.operation import Indexed
from lanewise._runtime.xla_programs import ProgramTable
from lanewise.jax._calls import StaticCall, described

TARGET = "lanewise"

primitive = Primitive("lanewise")
primitive.multiple_results = True


def apply(call: StaticCall, *arrays: Any) -> list[Any]:
    return list(primitive.bind(*_varying_alike(arrays), call=call))


def as_arrays(values: Sequence[Any]) -> list[Any]:
    """JAX hands a rule a Python number as it is, as in `grad(f)(0.5)`."""
    return [jnp.asarray(x) if isinstance(x, int | float | complex) else x for x in values]


def _varying_alike(arrays: Sequence[Any]) -> Sequence[Any]:
    """Under `shard_map`, operands must be said to vary over the same axes of the mesh."""
    if len(arrays) == 1:
        return arrays
    varying = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    every = frozenset().union(*varying)
    return [
        x if axes == every else jax.lax.pcast(x, tuple(every - axes), to="varying")
        for x, axes in zip(arrays, varying, strict=True)
    ]


def _result_types(*inputs: Any, call: StaticCall) -> list[Any]:
    first = inputs[0]
    # XLA gives a foreign function whole arrays, and every device computes the whole result.
    whole = first.sharding.update(spec=jax.sharding.PartitionSpec())
    return [
        first.update(shape=y.shape, dtype=y.dtype.to_numpy(), weak_type=False, sharding=whole)
        for y in call.operation(*inputs).outputs
    ]


def sharded_as_inputs(y: Any, operation: Operation, inputs: Sequence[Any]) -> Any:
    """Gives a result its inputs' explicit sharding, along each axis that still divides evenly."""
    for x in map(jax.typeof, inputs):
        spec, mesh = list(x.sharding.spec), x.sharding.mesh
        if isinstance(operation, Pooling) and not operation.keepdims:
            spec = [names for axis, names in enumerate(spec) if axis not in operation.axes]
        if len(spec) == y.ndim and any(spec):
            for axis, names in enumerate(spec):
                if y.shape[axis] % math.prod(mesh.shape[name] for name in jax.tree.leaves(names)):
                    spec[axis] = None
            return jax.reshard(y, x.sharding.update(spec=jax.sharding.PartitionSpec(*spec)))
    return y


def sharded_like(cotangent: Any, x: Any) -> Any:
    """Results are whole on every device, but a cotangent must have its primal's type."""
    return jax.reshard(cotangent, x.sharding) if any(x.sharding.spec) else cotangent


def resharded(x: Any, *spec: Any) -> Any:
    """With this explicit sharding of its first axes, and none of the others."""
    sharding = jax.typeof(x).sharding.update(spec=jax.sharding.PartitionSpec(*spec))
    return jax.reshard(x, sharding) if any((*spec, *jax.typeof(x).sharding.spec)) else x


def _run_eagerly(*arrays: Any, call: StaticCall) -> Any:
    operation = call.operation(*as_arrays(arrays))
    if not isinstance(operation, Indexed) or operation.skips_invalid:
        return xla.apply_primitive(primitive, *arrays, call=call)
    try:
        return jax.block_until_ready(xla.apply_primitive(primitive, *arrays, call=call))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        failure = error
    _on_host(operation, *arrays)  # Raises the IndexError, which can name the index.
    raise failure


def _lower_for_cpu(context: Any, *operands: Any, call: StaticCall) -> Any:
    attribute = _programs.attribute_for(call.description(*context.avals_in))
    return jax.ffi.ffi_lowering(TARGET)(context, *operands, call=attribute)


def through_host(*arrays: Any, call: StaticCall) -> Any:
    warnings.warn(
        "off the CPU, lanewise.jax copies its arrays to the host and back; outside jit, "
        "the functions of lanewise itself run on an NVIDIA GPU with no copy",
        stacklevel=2,
    )
    operation = call.operation(*arrays)
    results = [jax.ShapeDtypeStruct(y.shape, y.dtype.to_numpy()) for y in operation.outputs]
    return jax.pure_callback(functools.partial(_on_host, operation), results, *arrays)


def _on_host(operation: Operation, *arrays: Any) -> Any:
    return Executable(operation, None).run([np.asarray(x, order="C") for x in arrays])


_programs = ProgramTable(lambda description: program_for(described(description)))
jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(ctypes.c_void_p(_programs.handler)))
primitive.def_abstract_eval(_result_types)
primitive.def_impl(_run_eagerly)
mlir.register_lowering(primitive, _lower_for_cpu, platform="cpu")
mlir.register_lowering(primitive, mlir.lower_fun(through_host, multiple_results=True))
