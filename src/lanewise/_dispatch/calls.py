"""The path of every public function: look the call up in a bounded cache, then run it."""

from __future__ import annotations

import contextlib
import copy
import functools
import marshal
import pickle
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise._arrays import host
from lanewise._arrays.host import Array, Kind
from lanewise._core import checks
from lanewise._core.lazy import imported
from lanewise._dispatch.executable import Executable
from lanewise._dispatch.operators import OPERATORS, prepare
from lanewise._runtime import entry_points

if TYPE_CHECKING:
    from lanewise._arrays.gpu import Library
    from lanewise._dispatch.gpu_calls import Operands

CACHE_SIZE = 1024
_MOST_CACHED_ARRAYS = 1 << 18
_cache: dict[object, Executable] = {}
_gpu_types: dict[type, tuple[Library, type[Operands]]] = {}  # Empty until a GPU is used.
_Make = Callable[..., Executable]
_PLAIN = frozenset([int, float, bool, str, type(None)])
_ndarray, _dumps = np.ndarray, marshal.dumps


def call(name: str, x: Any, out: Any, arguments: tuple[Any, ...]) -> Any:
    """`call_many` for one input, kept short because small calls are mostly this."""
    if type(x) is not _ndarray:
        return call_many(name, (x,), out, arguments)
    try:
        # Unlike equality, this tells 2 from 2.0 and 1 from True, and it takes lists.
        executable = _cache[name, x.shape, x.strides, x.dtype, _dumps(arguments, 2)]
    except (KeyError, ValueError):
        executable = None
    if executable is None:  # Outside the handler, so that its errors do not carry the miss.
        return call_many(name, (x,), out, arguments)
    if out is not None:
        if not executable.plainly_takes(x, out):
            return call_many(name, (x,), out, arguments)
        bound = executable.bound_for((out,))
        bound.check(x)
        bound.run(x, out)
        return out
    if executable.returns != "array":
        return executable.pack(executable.run((x,)))
    result = executable.allocators[0]()
    executable.run_dense(x, result)
    return result


def call_several(
    name: str,
    inputs: Sequence[Any],
    out: Any,
    arguments: tuple[Any, ...],
    unplanned: Callable[[Sequence[Array], bytes, tuple[Any, ...]], Array | None] | None = None,
) -> Any:
    """As `call`, for several inputs and one result.

    `unplanned` may take a call that is not cached, given the inputs' `signature` too.
    """
    if out is not None:
        return call_many(name, inputs, out, arguments)
    signature = entry_points.builtin("signature")(*inputs)
    try:
        executable = _cache[name, signature, _dumps(arguments, 2)]
    except (KeyError, ValueError):
        executable = None
    if executable is None:
        result = unplanned(inputs, signature, arguments) if unplanned and signature else None
        return call_many(name, inputs, None, arguments) if result is None else result
    result = executable.allocators[0]()
    executable.run_dense(*inputs, result)
    return result


def call_many(name: str, inputs: Sequence[Any], out: Any, arguments: tuple[Any, ...]) -> Any:
    """Runs any call. `call` and `call_several` are shortcuts for cached calls on NumPy arrays."""
    if isinstance(first := inputs[0], host.Placeholder):
        return first.call(name, inputs, out, arguments)
    if _gpu_types and (result := _call_on_gpu(name, inputs, out, arguments)) is not None:
        return result
    try:
        inputs, kind, layouts = _view(name, inputs)
    except host.Deferred:
        kind, route = None, _call_deferred
    except host.Masked:
        if "nodata" not in OPERATORS[name].argument_names:
            raise
        kind, route = None, imported("lanewise._ops.pool.masked").call
    except host.OnGpu:
        if not is_on_gpu(inputs[0]):
            raise
        kind, route = None, _call_on_gpu
    if kind is None:  # Outside the handler, so that its errors do not carry this one.
        return route(name, inputs, out, arguments)
    key = (name, *layouts) if kind.has_64_bits else (name, *layouts, "32 bits")
    executable = _find(name, key, arguments, _make, inputs, kind)
    if kind is host.NUMPY and first is not inputs[0] and hasattr(type(first), "columns"):
        _warn_of_mixed_columns(executable)
    if out is not None:
        executable.run_into(inputs, view_outputs(executable, out))
        return out
    results = executable.run(inputs)
    return executable.pack(results if kind is host.NUMPY else list(map(kind.wrap, results)))


def _warn_of_mixed_columns(executable: Executable) -> None:
    """For a DataFrame, whose columns are seldom neighbours as an image's are."""
    windows: Sequence[Any] = getattr(executable.operation, "windows", ())
    given = executable.arguments or {}
    is_chosen = given.get("axes") is not None or given.get("layout") is not None
    if len(windows) == 2 and not (is_chosen or windows[1].is_identity):
        checks.warn(
            "with no axes, both of a DataFrame's are pooled, which mixes its columns; "
            "pass axes=0 to keep them apart, or axes=(0, 1) if it is meant"
        )


def _call_deferred(name: str, inputs: Sequence[Any], out: Any, arguments: tuple[Any, ...]) -> Any:
    """Hands Dask and xarray objects to the layer above, which is imported at first use."""
    for value in inputs:
        if isinstance(value, host.Placeholder):
            return value.call(name, inputs, out, arguments)
    return imported("lanewise._chunked.route").call(name, inputs, out, arguments)


def is_on_gpu(value: Any) -> bool:
    """If it is, calls on its type look for the GPU first from now on."""
    library = imported("lanewise._arrays.gpu").library_of(value)
    if library is None or library.ordinal(value) is None:
        return False
    _gpu_types[type(value)] = library, imported("lanewise._dispatch.gpu_calls").Operands
    return True


def gpu_operands(name: str, inputs: Sequence[Any]) -> Operands | None:
    """None unless the first is on a GPU, and of a type that `is_on_gpu` has seen there."""
    if (known := _gpu_types.get(type(inputs[0]))) is None:
        return None
    library, operands = known
    if (ordinal := library.ordinal(inputs[0])) is None:
        return None
    return operands(library, ordinal, inputs, OPERATORS[name].array_name)


def _call_on_gpu(name: str, inputs: Sequence[Any], out: Any, arguments: tuple[Any, ...]) -> Any:
    """Runs on the GPU, skipping validation on a cache hit. Returns None for CPU arrays."""
    if (known := _gpu_types.get(type(inputs[0]))) is None:
        return None
    library, short_key = known[0], None
    executable: Any
    if out is None and (found := library.cache_key(inputs)):
        try:
            short_key = name, found[1], _dumps(arguments, 2)
            executable = _cache[short_key]
        except (KeyError, ValueError):
            pass
        else:
            return executable.call_again(library, found[1][0][0], found[0])
    if (operands := gpu_operands(name, inputs)) is None:
        return None
    key = (name, library, library.has_64_bits, *operands.keys)
    executable = _find(name, key, arguments, _make_for_gpu, operands)
    result = executable.call(operands, out)
    if short_key and _is_plain(arguments) and executable.takes_addresses(operands.queue):
        _remember(short_key, executable)
    return result


def view_inputs(name: str, inputs: Sequence[Any]) -> tuple[list[Array], Kind]:
    """Results are of the first input's kind."""
    array_name = OPERATORS[name].array_name
    views = [host.view(value, array_name(number)) for number, value in enumerate(inputs)]
    return [array for array, _ in views], views[0][1]


def view_outputs(executable: Executable, out: Any) -> list[Array | None]:
    return [
        None if entry is None else host.view_writable(entry, "out")
        for entry in executable.unpack(out)
    ]


def clear() -> None:
    _cache.clear()


def _view(name: str, inputs: Sequence[Any]) -> tuple[Sequence[Array], Kind, tuple[object, ...]]:
    """The inputs as NumPy arrays, their kind, and a key for their layouts."""
    if len(inputs) == 1:
        x, kind = host.view(inputs[0], OPERATORS[name].array_name(0))
        return (x,), kind, (x.shape, x.strides, x.dtype)
    signature = entry_points.builtin("signature")
    if key := signature(*inputs):
        return inputs, host.NUMPY, (key,)
    views, kind = view_inputs(name, inputs)
    return views, kind, (signature(*views),)


def _find(
    name: str, key: tuple[object, ...], arguments: tuple[Any, ...], make: _Make, *operands: Any
) -> Executable:
    """The cached call, or else a new one from `make(name, keywords, *operands)`."""
    try:
        return _cache[(*key, _dumps(arguments, 2))]
    except (KeyError, ValueError):
        pass
    encoded = arguments_key(arguments)
    full_key = encoded and (*key, encoded)
    if (executable := _cache.get(full_key)) is not None:
        return executable
    executable = make(name, OPERATORS[name].keywords(arguments), *operands)
    if full_key is not None:
        _remember(full_key, executable)
    return executable


def arguments_key(arguments: tuple[Any, ...]) -> bytes | None:
    """Equal only for equal values of equal types. None if they cannot be serialized."""
    try:
        if _is_plain_encoding(encoded := _dumps(arguments, 2)):
            return encoded
    except ValueError:
        pass
    with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError, RecursionError):
        return pickle.dumps(arguments)
    return None


@functools.lru_cache(maxsize=CACHE_SIZE)
def _is_plain_encoding(encoded: bytes) -> bool:
    """`marshal` writes a NumPy scalar as bare bytes, which another type's could equal."""
    return _is_plain(marshal.loads(encoded))


def cached(key: object, make: Callable[..., Executable], *arguments: Any) -> Executable:
    """For a caller with keys of its own."""
    if (executable := _cache.get(key)) is None:
        _remember(key, executable := make(*arguments))
    return executable


def _make(name: str, keywords: dict[str, Any], inputs: Sequence[Array], kind: Kind) -> Executable:
    entry = OPERATORS[name]
    layouts = tuple(host.layout_of(array, entry.array_name(i)) for i, array in enumerate(inputs))
    operation = prepare(name, layouts, keywords, kind.has_64_bits)
    return Executable(operation, _copied(keywords), keeps_alive=[x.dtype for x in inputs])


def _make_for_gpu(name: str, keywords: dict[str, Any], operands: Operands) -> Executable:
    from lanewise._dispatch.gpu_calls import GpuExecutable

    layouts = operands.layouts(OPERATORS[name].array_name)
    operation = prepare(name, layouts, keywords, operands.queue[0].has_64_bits)
    return GpuExecutable(operation, _copied(keywords))


def _copied(keywords: dict[str, Any]) -> dict[str, Any]:
    return {k: v if type(v) in _PLAIN else copy.deepcopy(v) for k, v in keywords.items()}


def _remember(new_key: object, new: Executable) -> None:
    """Caches a call. The oldest go: past a count, or to make up for one of very many pieces."""
    array_count = len(new.operation.inputs) + len(new.outputs)
    if array_count > _MOST_CACHED_ARRAYS // CACHE_SIZE:
        for key, executable in reversed(list(_cache.items())):
            array_count += len(executable.operation.inputs) + len(executable.outputs)
            if array_count > _MOST_CACHED_ARRAYS:
                _cache.pop(key, None)
    if len(_cache) >= CACHE_SIZE:
        for key in list(_cache)[: CACHE_SIZE // 8]:
            _cache.pop(key, None)
    _cache[new_key] = new


def _is_plain(value: object) -> bool:
    if type(value) is tuple or type(value) is list:
        return all(map(_is_plain, value))
    return type(value) in _PLAIN
