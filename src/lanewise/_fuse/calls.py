"""A call of a fused function: traces it, and runs what was traced."""

from __future__ import annotations

import contextvars
import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise._arrays import host
from lanewise._core.dtypes import U8
from lanewise._core.layout import dense
from lanewise._core.lazy import imported
from lanewise._core.target import SM_80
from lanewise._dispatch import calls
from lanewise._dispatch.executable import Executable
from lanewise._dispatch.registry import Request
from lanewise._dispatch.specs import TensorSpec, layout_of
from lanewise._fuse import explanation
from lanewise._fuse.kernels import schedule
from lanewise._fuse.operation import Fused
from lanewise._fuse.rules import refusal
from lanewise._fuse.traced import Traced, Tracing, assign_all, is_array
from lanewise._runtime.host import current_target

_is_tracing = contextvars.ContextVar("is_tracing", default=False)
_NOT_ARRAYS = frozenset([int, float, bool, str, type(None)])


def call(function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    out = _take_out(function, keywords) if keywords else None
    if _is_tracing.get():  # Inside another fused function, it is simply part of that one.
        result = function(*arguments, **keywords)
        return result if out is None else assign_all(out, result, "a fused function")
    trace, result, outputs, _ = _trace(function, arguments, keywords)
    if (kind := trace.kinds[0]) is None or None in trace.kinds:
        results = _call_elsewhere(trace, outputs, out)
    else:
        executable = calls.cached((trace.state, outputs), _executable, trace, outputs)
        inputs = (*trace.arrays, np.frombuffer(trace.packed_numbers(), np.uint8))
        if out is not None:
            executable.run_into(inputs, calls.view_outputs(executable, out))
            return out
        results = executable.run(inputs)
        if kind is host.NUMPY:
            results = [y if y.ndim else y[()] for y in results]  # NumPy's own would be scalars.
        else:
            results = list(map(kind.wrap, results))
    if out is not None:
        return out
    return results[0] if type(outputs) is int else getattr(result, "_make", type(result))(results)


def explain(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]
) -> str:
    _take_out(function, keywords)
    trace, _, outputs, _ = _trace(function, arguments, keywords)
    specs = list(map(TensorSpec.of, trace.arrays))
    fused = _operation(trace, outputs, specs)
    target = SM_80 if specs[0].device == "cuda" else current_target()
    passes = schedule(Request(fused, fused.outputs, target)).passes
    return explanation.text(getattr(function, "__name__", "function"), passes, target)


def freeze(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The specs and the arguments of a plan. Arrays from outside the function become its own."""
    out = _take_out(function, keywords)
    trace, _, outputs, specs = _trace(function, arguments, keywords)
    steps, constants = list(trace.steps), bytearray()
    for index, (name, static, _) in enumerate(trace.steps):
        if name == "input" and static[0] >= len(specs):
            if trace.kinds[static[0]] is None or TensorSpec.of(specs[0]).device != "cpu":
                raise refusal("in this plan, an array from outside the function", "pass it in")
            array = np.array(trace.arrays[static[0]], static[3].newbyteorder("="), order="C")
            steps[index] = "constant", (len(constants), static[1], array.strides, array.dtype), ()
            constants += array.tobytes() + bytes(-array.nbytes % 64)
    return specs, {
        "steps": tuple(steps),
        "outputs": outputs,
        "constants": bytes(constants),
        "out": out,
    }


def _take_out(function: Callable[..., Any], keywords: dict[str, Any]) -> Any:
    """`out` is ours, unless the function has a parameter of that name."""
    return keywords.pop("out") if "out" in keywords and not _has_out(function) else None


@functools.lru_cache(maxsize=64)
def _has_out(function: Callable[..., Any]) -> bool:
    return "out" in inspect.signature(function).parameters


def _trace(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Tracing, Any, Any, list[Any]]:
    """Returns the trace, the function's result, its ordinal or theirs, and the arrays passed."""
    trace, passed = Tracing(), list[Any]()

    def stand_in(value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray or (kind not in _NOT_ARRAYS and is_array(value)):
            passed.append(value)
            return trace.input(value, f"array argument {len(passed)}")
        if kind in _NOT_ARRAYS or not isinstance(value, tuple | list | dict):
            return value
        before = len(passed)
        items = list(map(stand_in, value.values() if isinstance(value, dict) else value))
        if len(passed) == before:  # The function may mean to change it, as a list of messages.
            return value
        if not isinstance(value, dict):
            return getattr(kind, "_make", kind)(items)
        mapping = copy.copy(value)
        mapping.update(zip(value, items, strict=True))
        return mapping

    arguments, keywords = list(map(stand_in, arguments)), keywords and stand_in(keywords)
    if not passed:
        raise TypeError("a fused function needs an array among its arguments; see numpy.asarray")
    token = _is_tracing.set(True)
    try:
        result = function(*arguments, **keywords)
        is_several = isinstance(result, tuple | list) and len(result) > 0
        ordinals = tuple([_ordinal(trace, each) for each in (result if is_several else [result])])
    finally:
        trace.is_open = False
        _is_tracing.reset(token)
    return trace, result, ordinals if is_several else ordinals[0], passed


def _ordinal(trace: Tracing, result: Any) -> int:
    if type(result) is not Traced and not (is_array(result) or isinstance(result, np.generic)):
        raise refusal(f"returning {type(result).__name__}", "return an array, or a tuple of them")
    return trace.array(result).reference[0]


def _operation(
    trace: Tracing, outputs: Any, specs: Sequence[Any], has_64_bits: bool = True
) -> Fused:
    layouts = [layout_of(spec, "an array", spec.device) for spec in specs]
    is_single = type(outputs) is int
    fused = trace.operation([outputs] if is_single else outputs, layouts, has_64_bits)
    return replace(fused, is_single=is_single)


def _executable(trace: Tracing, outputs: Any) -> Executable:
    """It takes the numbers as a last input, so that new ones need no new binding."""
    fused = _operation(trace, outputs, list(map(TensorSpec.of, trace.arrays)))
    numbers = dense([8 * len(trace.numbers)], U8, [0])
    return Executable(replace(fused, inputs=(*fused.inputs, numbers), words=None), None)


def _call_elsewhere(trace: Tracing, outputs: Any, out: Any) -> Any:
    """On Dask or xarray objects, or on a GPU. Returns a list of the results."""
    if any(type(array) is TensorSpec for array in trace.arrays):
        raise TypeError("a fused function runs on arrays; to use specs, pass it to lanewise.plan")
    if any(map(host.is_deferred, trace.arrays)):
        fused = _operation(trace, outputs, list(map(TensorSpec.of, trace.arrays)))

        def run(arrays: Sequence[Any], out: Any) -> Any:
            return _call_recorded(trace, outputs, arrays, out)

        return imported("lanewise._fuse.deferred").call(fused, trace.arrays, out, run)
    return _call_recorded(trace, outputs, trace.arrays, out)


def _call_recorded(trace: Tracing, outputs: Any, arrays: Sequence[Any], out: Any) -> Any:
    results = calls.call_many("fuse", arrays, out, (tuple(trace.steps), outputs, b""))
    return [results] if type(outputs) is int else results
