"""The path of every public function: look the call up in a bounded cache, then run it."""

from __future__ import annotations

import functools
import marshal
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from lanewise._core import arrays
from lanewise._core.operation import Operation
from lanewise._plan.executable import Executable

CACHE_SIZE = 1024
# Takes the function's name, whether 64 bits are allowed, the input's layout and the arguments.
Describe: TypeAlias = Callable[..., Operation]

_by_call: dict[object, Executable] = {}
_by_operation = functools.lru_cache(maxsize=CACHE_SIZE)(Executable)
_PLAIN = frozenset([int, float, bool, str, type(None)])
_ndarray, _dumps = np.ndarray, marshal.dumps


def call(describe: Describe, name: str, x: Any, out: Any, arguments: tuple[Any, ...]) -> Any:
    kind = None
    if type(x) is not _ndarray:
        x, kind = arrays.view(x, "x")
    has_64_bits = kind is None or kind.has_64_bits
    try:
        # Unlike equality, this tells 2 from 2.0 and 1 from True, and it takes lists.
        key = (name, x.shape, x.strides, x.dtype, has_64_bits, _dumps(arguments, 2))
    except ValueError:
        key = None
    executable = _by_call.get(key)
    if executable is None:
        operation = describe(name, has_64_bits, arrays.layout_of(x, "x"), *arguments)
        executable = _remember(key if _is_plain(arguments) else None, operation)
    if out is not None:
        executable.run_into((x,), (arrays.view_writable(out, "out"),))
        return out
    result = executable.allocators[0]()
    executable.run_dense(x, result)
    return result if kind is None else kind.wrap(result)


def clear() -> None:
    _by_call.clear()
    _by_operation.cache_clear()


def _remember(key: object, operation: Operation) -> Executable:
    executable = _by_operation(operation)
    if key is not None:
        if len(_by_call) >= CACHE_SIZE:
            _by_call.clear()  # Safe under any threads, and refilled from the cache behind it.
        _by_call[key] = executable
    return executable


def _is_plain(value: object) -> bool:
    """`marshal` writes a NumPy scalar as bare bytes, which another type's could equal."""
    if type(value) is tuple or type(value) is list:
        return all(map(_is_plain, value))
    return type(value) in _PLAIN
