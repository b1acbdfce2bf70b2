"""`accelerate` under `torch.compile`: a pass that puts our kernels into Inductor's graphs.

It runs on the joint graph, after autograd and before fusion, so it cannot cause a graph break.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

from lanewise.torch import _dispatcher, _policy, _takeover
from lanewise.torch._translations import ATEN, FLOATS, require

aten = torch.ops.aten
_library = torch.library.Library("lanewise_accelerated", "DEF")
_ops = torch.ops.lanewise_accelerated
_NAMES = [name for name in ATEN if _policy.rows_for(name, _policy.COMPILED)]
_ANY_CALL = _policy.Row("*", FLOATS, (*_policy.DENSE, _policy.STRIDED), 0)

InForce = Callable[[], Any]  # Gives the `Acceleration` that applies now, or None.


def install(config: Any, in_force: InForce) -> None:
    for name in _NAMES:
        _define(name, in_force)
    # As the default, since an assignment would reach only this thread, and replace the user's pass.
    config._config["joint_custom_pre_pass"].default = _Pass(in_force)


def _define(name: str, in_force: InForce) -> None:
    """ATen's operator under another name, for which Inductor generates no code."""
    twin, attempt = getattr(aten, name).default, _takeover.attempter(name, (_ANY_CALL,))

    def on_cpu(keys: Any, *arguments: Any) -> Any:
        result = attempt(arguments) if in_force() else ""  # A graph may outlive the request.
        return twin(*arguments) if isinstance(result, str) else result

    # Inductor keeps channels last between convolutions, and must not transpose them for us.
    _library.define(name + _dispatcher.parameters(name), tags=[torch.Tag.flexible_layout])
    _dispatcher.register(_library, name, "CPU", on_cpu)
    torch.library.register_fake(getattr(_ops, name).default, twin, lib=_library)


class _Pass(CustomGraphPass):  # type: ignore[misc]
    def __init__(self, in_force: InForce) -> None:
        self._in_force = in_force

    def uuid(self) -> Any:
        """Part of the key of Inductor's caches."""
        if request := self._in_force():
            return get_hash_for_files((__file__, _policy.__file__)), request.min_work
        return "off"

    def __call__(self, graph: Any) -> None:
        from torch._inductor.virtualized import V  # Not yet loaded when this module is.

        request = self._in_force()
        if not request or V.aot_compilation is True:  # Such a library runs without Python.
            return
        graph.eliminate_dead_code()
        is_convolutional = any(node.target is aten.convolution.default for node in graph.nodes)
        is_taken = functools.partial(_is_taken, request.min_work, is_convolutional)
        for node in list(graph.nodes):
            name, arguments = _aten_call(node)
            if name.endswith("_with_indices") and not _results(node, 1):
                name = name.removesuffix("_with_indices")
            if name in _NAMES and not node.kwargs and is_taken(name, arguments):
                _replace(node, name, arguments)
        graph.eliminate_dead_code()


def _aten_call(node: Any) -> tuple[str, Sequence[Any]]:
    """The ATen call that a node computes, with Inductor's decompositions undone."""
    name = str(node.target).removesuffix(".default")
    if name == "prims._low_memory_max_pool_with_offsets":
        return f"max_pool{len(node.args[1])}d_with_indices", node.args
    if name == "aten.mul.Tensor" and str(node.meta.get("original_aten")) == "aten.mish.default":
        is_last_step = getattr(node.args[1], "target", None) is aten.tanh.default
        return "mish" * is_last_step, node.args[:1]
    return name.removeprefix("aten.") if name.startswith("aten.") else "", node.args


def _is_taken(
    min_work: int | None, is_convolutional: bool, name: str, arguments: Sequence[Any]
) -> bool:
    with contextlib.suppress(ValueError, TypeError, IndexError):
        examples = torch.fx.node.map_arg(arguments, lambda node: _example(node.meta.get("val")))
        is_last = is_convolutional and examples[0].dim() == 4  # Whatever the traced strides say.
        rows = _policy.rows_for(name, _policy.COMPILED, min_work)
        return bool(_policy.check(rows, name, examples, _policy.LAST if is_last else None))
    return False


def _example(value: Any) -> Any:
    """A traced value with the sizes of the call being compiled. Reading them adds no guard."""
    if isinstance(value, torch.Tensor):
        require(value.device.type == "cpu")
        shape, strides = ([_example(n) for n in each] for each in (value.shape, value.stride()))
        return torch.empty_strided(shape, strides, dtype=value.dtype, device="meta")
    number = value.node.hint if isinstance(value, torch.SymInt) else value
    require(isinstance(number, int))
    return number


def _results(node: Any, number: int) -> list[Any]:
    """The nodes that pick one of a node's pair of results."""
    return [user for user in node.users if user.args[1] == number]


def _replace(node: Any, name: str, arguments: Sequence[Any]) -> None:
    operator, traced = getattr(_ops, name).default, node.meta["val"]
    has_offsets = node.target.namespace == "prims"
    node.target, node.args = operator, tuple(arguments)
    if isinstance(traced, torch.Tensor):
        return
    if len(operator._schema.returns) == 1:  # The indices are not used.
        node.meta["val"] = traced[0]
        for values in _results(node, 0):
            values.replace_all_uses_with(node)
    elif has_offsets:  # Inductor finds places within windows, and converts them to indices later.
        for offsets in _results(node, 1):
            for indices in list(offsets.users):
                offsets.meta["val"] = indices.meta["val"]
                node.meta["val"] = traced[0], indices.meta["val"]
                indices.replace_all_uses_with(offsets)
