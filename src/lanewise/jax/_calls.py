"""A call without its arrays, in a form that JAX can hash and that an executable can carry."""

from __future__ import annotations

import functools
import json
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import numpy as np

from lanewise._arrays.host import element_type
from lanewise._core import checks
from lanewise._core.dtypes import BY_NAME
from lanewise._core.layout import dense
from lanewise._core.operation import Operation
from lanewise._dispatch import calls
from lanewise._dispatch.operators import OPERATORS, prepare

FORMAT_VERSION = 1
Types: TypeAlias = tuple[tuple[tuple[int, ...], str], ...]  # Each array's shape and dtype.


@dataclass(frozen=True)
class StaticCall:
    name: str
    encoded: str  # The arguments as JSON, which unlike equality tells 2 from 2.0 and 1 from True.
    has_64_bits: bool

    @classmethod
    def of(cls, name: str, arguments: Mapping[str, Any], has_64_bits: bool) -> StaticCall:
        """Arguments that are left out have their defaults."""
        defaults = OPERATORS[name].defaults
        plain = {key: _plain(key, value) for key, value in (defaults | dict(arguments)).items()}
        return cls(name, json.dumps(plain), has_64_bits)

    def __repr__(self) -> str:
        defaults = OPERATORS[self.name].defaults.items()
        given = (f"{k}={v!r}" for k, v in self.arguments.items() if (k, v) not in defaults)
        return f"{self.name}({', '.join(given)})"

    @property
    def arguments(self) -> dict[str, Any]:
        return {key: _tuples(value) for key, value in json.loads(self.encoded).items()}

    def changed(self, name: str | None = None, /, **changes: Any) -> StaticCall:
        """A call of this or another function, with those of these arguments that it takes."""
        name = name or self.name
        taken = OPERATORS[name].argument_names
        kept = {key: value for key, value in self.arguments.items() if key in taken}
        return StaticCall.of(name, kept | changes, self.has_64_bits)

    def operation(self, *arrays: Any) -> Operation:
        """Checks the call. It needs only the arrays' shapes and dtypes."""
        array_name = OPERATORS[self.name].array_name
        types = tuple(
            (checks.shape_of(x.shape, f"the shape of {name}"), element_type(x.dtype, name).name)
            for name, x in zip(map(array_name, range(len(arrays))), arrays, strict=True)
        )
        return _operation(self, types)

    def description(self, *arrays: Any) -> str:
        """All that `described` needs, in any process."""
        operation = self.operation(*arrays)
        fields = (self.name, self.encoded, self.has_64_bits, *_signature(operation))
        return json.dumps((FORMAT_VERSION, *fields))


def described(description: str) -> Operation:
    version, *fields = _tuples(json.loads(description))
    if version != FORMAT_VERSION:
        raise ValueError(f"it was stored in format {version}; upgrade lanewise")
    name, encoded, has_64_bits, inputs, outputs = fields
    call = StaticCall.of(name, json.loads(encoded), has_64_bits)
    operation = _operation(call, inputs)
    if _signature(operation) != (inputs, outputs):  # XLA has allocated what was stored.
        raise ValueError(f"{call} no longer gives {outputs}")
    return operation


@functools.lru_cache(maxsize=calls.CACHE_SIZE)
def _operation(call: StaticCall, types: Types) -> Operation:
    layouts = tuple(dense(shape, BY_NAME[dtype], range(len(shape))) for shape, dtype in types)
    return prepare(call.name, layouts, call.arguments, call.has_64_bits)


def _signature(operation: Operation) -> tuple[Types, ...]:
    sides = (operation.inputs, operation.outputs)
    return tuple(tuple((x.shape, x.dtype.name) for x in side) for side in sides)


def _plain(name: str, value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} is being traced by JAX, but only arrays can be; pass a Python value, "
            "or name it in jit's static_argnames"
        )
    if name.endswith("dtype"):
        return checks.dtype_named(value, name).name
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        return _plain(name, value.tolist()) if value.dtype != np.longdouble else float(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, Sequence):
        return [_plain(name, entry) for entry in value]
    raise TypeError(f"{name}={value!r} must be made of numbers, strings, lists or None")


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
