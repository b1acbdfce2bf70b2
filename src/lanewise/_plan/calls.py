"""The path of every public function: look the call up in a bounded cache, then run it."""

from __future__ import annotations

import contextlib
import copy
import marshal
import pickle
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from lanewise._core import arrays
from lanewise._core.arrays import Array, Kind
from lanewise._core.layout import Layout
from lanewise._core.lazy import no_fork
from lanewise._core.operation import Operation
from lanewise._plan.executable import Executable
from lanewise._runtime import launcher

if TYPE_CHECKING:
    from lanewise._core.gpu_arrays import Library
    from lanewise._plan.gpu_calls import Operands

CACHE_SIZE = 1024
_MOST_CACHED_ARRAYS = 1 << 18
Function = TypeVar("Function", bound=Callable[..., Any])


class Call(NamedTuple):
    """What an operator's `describe` is told, besides the function's own keywords."""

    name: str
    inputs: tuple[Layout, ...]
    has_64_bits: bool = True  # False for JAX without x64.


class Operator(NamedTuple):
    function: Callable[..., Any]
    describe: Callable[..., Operation]  # Checks a call, and infers its results.
    array_names: tuple[str, ...]
    argument_names: tuple[str, ...]

    def array_name(self, number: int) -> str:
        is_list = self.array_names == ("arrays",)
        return f"arrays[{number}]" if is_list else self.array_names[number]


OPERATORS: dict[str, Operator] = {}
# Filled in by the layers above. Each takes the arguments of `call_many`.
ROUTES: dict[str, Callable[..., Any]] = {}
_cache: dict[object, Executable] = {}
_gpu_types: dict[type, tuple[Library, type[Operands]]] = {}  # Empty until a GPU is used.
_PLAIN = frozenset([int, float, bool, str, type(None)])
_ndarray, _dumps = np.ndarray, marshal.dumps


def operator(describe: Callable[..., Operation], arrays: int = 1) -> Callable[[Function], Function]:
    """Enters a public function, whose parameters are arrays, then arguments, then `out`.

    It must pass its arguments to `call` or `call_many` in the order of its signature.
    """

    def enter(function: Function) -> Function:
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        others = tuple(name for name in names[arrays:] if name != "out")
        OPERATORS[function.__name__] = Operator(function, describe, names[:arrays], others)
        return function

    return enter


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


def call_several(name: str, inputs: Sequence[Any], out: Any, arguments: tuple[Any, ...]) -> Any:
    """As `call`, for several inputs and one result."""
    if out is not None:
        return call_many(name, inputs, out, arguments)
    try:
        executable = _cache[name, launcher.builtin("signature")(*inputs), _dumps(arguments, 2)]
    except (KeyError, ValueError):
        executable = None
    if executable is None:
        return call_many(name, inputs, None, arguments)
    result = executable.allocators[0]()
    executable.run_dense(*inputs, result)
    return result


def call_many(name: str, inputs: Sequence[Any], out: Any, arguments: tuple[Any, ...]) -> Any:
    if _gpu_types and (result := _call_on_gpu(name, inputs, out, arguments)) is not None:
        return result
    try:
        inputs, kind, layouts = _view(name, inputs)
    except arrays.Deferred:
        kind, route = None, ROUTES["deferred"]
    except arrays.OnGpu:
        if not is_on_gpu(inputs[0]):
            raise
        kind, route = None, _call_on_gpu
    if kind is None:  # Outside the handler, so that its errors do not carry this one.
        return route(name, inputs, out, arguments)
    key = (name, *layouts) if kind.has_64_bits else (name, *layouts, "32 bits")
    try:
        executable = _cache[(*key, _dumps(arguments, 2))]
    except (KeyError, ValueError):
        executable = None
    if executable is None:
        executable = _find(name, key, arguments, _make, inputs, kind)
    if out is not None:
        executable.run_into(inputs, view_outputs(executable, out))
        return out
    results = executable.run(inputs)
    return executable.pack(results if kind is arrays.NUMPY else list(map(kind.wrap, results)))


def is_on_gpu(value: Any) -> bool:
    """If it is, calls on its type look for the GPU first from now on."""
    with no_fork:
        from lanewise._core.gpu_arrays import library_of
        from lanewise._plan.gpu_calls import Operands

    if (library := library_of(value)) is None or library.ordinal(value) is None:
        return False
    _gpu_types[type(value)] = library, Operands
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
    """A call that was checked before is known at a glance."""
    if (known := _gpu_types.get(type(inputs[0]))) is None:
        return None
    library, short_key = known[0], None
    executable: Any
    if out is None and (glance := library.glance(inputs)):
        try:
            short_key = name, glance[1], _dumps(arguments, 2)
            executable = _cache[short_key]
        except (KeyError, ValueError):
            pass
        else:
            return executable.call_again(library, glance[1][0][0], glance[0])
    if (operands := gpu_operands(name, inputs)) is None:
        return None
    key = (name, library, library.has_64_bits, *operands.keys)
    try:
        executable = _cache[(*key, _dumps(arguments, 2))]
    except (KeyError, ValueError):
        executable = None
    if executable is None:
        executable = _find(name, key, arguments, _make_for_gpu, operands)
    result = executable.call(operands, out)
    if short_key and _is_plain(arguments) and executable.takes_addresses(operands.queue):
        _remember(short_key, executable)
    return result


def view_inputs(name: str, inputs: Sequence[Any]) -> tuple[list[Array], Kind]:
    """Results are of the first input's kind."""
    array_name = OPERATORS[name].array_name
    views = [arrays.view(value, array_name(number)) for number, value in enumerate(inputs)]
    return [array for array, _ in views], views[0][1]


def view_outputs(executable: Executable, out: Any) -> list[Array | None]:
    return [
        None if entry is None else arrays.view_writable(entry, "out")
        for entry in executable.unpack(out)
    ]


def clear() -> None:
    _cache.clear()


def _view(name: str, inputs: Sequence[Any]) -> tuple[Sequence[Array], Kind, tuple[object, ...]]:
    """The inputs as NumPy arrays, their kind, and a key for their layouts."""
    if len(inputs) == 1:
        x, kind = arrays.view(inputs[0], OPERATORS[name].array_name(0))
        return (x,), kind, (x.shape, x.strides, x.dtype)
    signature = launcher.builtin("signature")
    if key := signature(*inputs):
        return inputs, arrays.NUMPY, (key,)
    views, kind = view_inputs(name, inputs)
    return views, kind, (signature(*views),)


def _find(
    name: str,
    key: tuple[object, ...],
    arguments: tuple[Any, ...],
    make: Callable[..., Executable],
    *operands: Any,
) -> Executable:
    full_key = None
    with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError, RecursionError):
        # `marshal` writes a NumPy scalar as bare bytes, which another type's could equal.
        full_key = (*key, _dumps(arguments, 2) if _is_plain(arguments) else pickle.dumps(arguments))
    if (executable := _cache.get(full_key)) is not None:
        return executable
    keywords = dict(zip(OPERATORS[name].argument_names, arguments, strict=True))
    executable = make(name, keywords, *operands)
    if full_key is not None:
        _remember(full_key, executable)
    return executable


def _remember(key: object, executable: Executable) -> None:
    _make_room(len(executable.operation.inputs) + len(executable.outputs))
    _cache[key] = executable


def _make(name: str, keywords: dict[str, Any], inputs: Sequence[Array], kind: Kind) -> Executable:
    entry = OPERATORS[name]
    layouts = tuple(arrays.layout_of(array, entry.array_name(i)) for i, array in enumerate(inputs))
    operation = entry.describe(Call(name, layouts, kind.has_64_bits), **keywords)
    return Executable(
        operation, copy.deepcopy(keywords), keeps_alive=[array.dtype for array in inputs]
    )


def _make_for_gpu(name: str, keywords: dict[str, Any], operands: Operands) -> Executable:
    from lanewise._plan.gpu_calls import GpuExecutable

    entry = OPERATORS[name]
    call = Call(name, operands.input_layouts(entry.array_name), operands.queue[0].has_64_bits)
    return GpuExecutable(entry.describe(call, **keywords), copy.deepcopy(keywords))


def _make_room(array_count: int) -> None:
    """Forgets the oldest plans: past a count, or to make up for one of very many pieces."""
    if array_count > _MOST_CACHED_ARRAYS // CACHE_SIZE:
        for key, executable in reversed(list(_cache.items())):
            array_count += len(executable.operation.inputs) + len(executable.outputs)
            if array_count > _MOST_CACHED_ARRAYS:
                _cache.pop(key, None)
    if len(_cache) >= CACHE_SIZE:
        for key in list(_cache)[: CACHE_SIZE // 8]:
            _cache.pop(key, None)


def _is_plain(value: object) -> bool:
    if type(value) is tuple or type(value) is list:
        return all(map(_is_plain, value))
    return type(value) in _PLAIN
