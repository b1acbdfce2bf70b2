"""Takes a call of a PyTorch operator to our kernel, by a plan that is made once for its layouts."""

from __future__ import annotations

import ctypes
import functools
import marshal
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from lanewise._arrays.host import Array
from lanewise._core.layout import Layout, dense
from lanewise._core.lazy import cached
from lanewise._dispatch import calls, registry
from lanewise._dispatch.executable import Executable
from lanewise._dispatch.operators import OPERATORS, prepare
from lanewise._runtime.launcher import Runner
from lanewise._runtime.threads import current_team
from lanewise.torch._team import team_of
from lanewise.torch._translations import OUR_DTYPES, Translation, Unsupported, require

_TORCH_DTYPES = {dtype: theirs for theirs, dtype in OUR_DTYPES.items()}
_address = torch.Tensor.data_ptr


class DeviceIndexError(IndexError):
    """Not for PyTorch to repeat: it would assert on the device, and so end all use of it."""


class _Dense:
    """One of a plan's arrays, as a tensor and as a NumPy view of it."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self._dtype = layout, _TORCH_DTYPES[layout.dtype]
        self._steps = tuple(stride // layout.dtype.itemsize for stride in layout.strides)

    def holds(self, tensor: Any) -> bool:
        axes = zip(tensor.shape, tensor.stride(), self._steps, strict=True)
        return all(length == 1 or theirs == ours for length, theirs, ours in axes)

    def allocate(self, neighbour: Any) -> Any:
        """On the device of `neighbour`."""
        return neighbour.new_empty_strided(self.layout.shape, self._steps, dtype=self._dtype)

    @cached
    def view(self) -> Callable[[int], Array]:
        """By address: `Tensor.numpy` is slower, and forbids resizing the storage ever after."""
        layout = self.layout
        shape, dtype, strides = layout.shape, layout.dtype.to_numpy(), layout.strides
        memory_at = (ctypes.c_char * (layout.size * dtype.itemsize)).from_address
        create: Callable[..., Array] = np.ndarray

        @functools.lru_cache(maxsize=16)  # The allocator hands out the same few, call after call.
        def view(address: int) -> Array:
            if not address and layout.size:
                raise RuntimeError("a tensor's storage has been freed; allocate it again first")
            return create(shape, dtype, memory_at(address), 0, strides)

        return view


class AtenCall:
    """A translation, checked against its tensors. It compiles nothing until it runs."""

    def __init__(self, translation: Translation, tensors: Sequence[Any]) -> None:
        name, keywords, order, self._reads, self._in_place = translation
        self.translation, self._operator = translation, OPERATORS[name]
        sources = [tensors[number] for number in self._reads]
        require(all(x.dtype in OUR_DTYPES and x.dim() == len(order) and x.numel() for x in sources))
        self._inputs = [_Dense(dense(x.shape, OUR_DTYPES[x.dtype], order)) for x in sources]
        self._copied = [i for i, x in enumerate(sources) if not self._inputs[i].holds(x)]
        require(not (self._in_place and self._copied))

        operation = prepare(name, [each.layout for each in self._inputs], keywords)
        self._executable = Executable(operation, keywords)
        self._outputs = [_Dense(dense(y.shape, y.dtype, order)) for y in self._executable.outputs]
        require(all(y.layout.size for y in self._outputs) or name == "split")
        self._kernels = registry.rows(name)

    def is_current(self) -> bool:
        """False once a kernel has been registered or removed."""
        return self._kernels is registry.rows(self.translation.function)

    def run(self, tensors: Sequence[Any]) -> Any:
        """Returns None if an index is out of range, for PyTorch to say so."""
        inputs = [tensors[number] for number in self._reads]
        first = inputs[0]
        for place in self._copied:
            inputs[place] = self._inputs[place].allocate(first).copy_(inputs[place])
        outputs = inputs if self._in_place else [each.allocate(first) for each in self._outputs]
        try:
            (self._run_on_cpu if first.is_cpu else self._run_on_device)(inputs, outputs)
        except IndexError as error:
            if first.is_cpu:
                return None
            raise DeviceIndexError(*error.args) from None
        return self._executable.pack(outputs)

    def _run_on_cpu(self, inputs: list[Any], outputs: list[Any]) -> None:
        token = current_team.set(team_of(torch.get_num_threads()))
        try:
            self._kernel(*map(operator.call, self._views, map(_address, inputs + outputs)))
        finally:
            current_team.reset(token)

    def _run_on_device(self, inputs: list[Any], outputs: list[Any]) -> None:
        inputs, outputs = ([x.detach() for x in each] for each in (inputs, outputs))
        arrays = [inputs] if self.translation.function == "concat" else inputs
        out = self._executable.pack(outputs)
        self._operator.function(*arrays, **self.translation.keywords, out=out)

    @cached
    def _views(self) -> list[Callable[[int], Array]]:
        return [each.view for each in self._inputs + self._outputs]

    @cached
    def _kernel(self) -> Runner:
        return self._executable.bind([each.layout for each in self._outputs]).run


class Route:
    """The plans of one operator. `translate` is called once for each layout of its arguments."""

    def __init__(self, translate: Callable[..., Translation], parameters: str) -> None:
        self._translate = translate
        types = [each.split()[0] for each in parameters[1 : parameters.index(") ->")].split(", ")]
        self._takes_list = types[0] == "Tensor[]"
        self._takes_dtype = "ScalarType" in types
        self._tensor_count = sum(name.startswith("Tensor") for name in types)
        self._ends_with_tensor = not types[self._tensor_count - 1].startswith("Tensor")
        self._plans: dict[object, AtenCall | str] = {}

    def separate(self, arguments: tuple[Any, ...]) -> tuple[Sequence[Any], tuple[Any, ...]]:
        """The tensors, and the other arguments."""
        if self._takes_list:
            return arguments[0], arguments[1:]
        if self._ends_with_tensor:  # The indices, in the backward of max pooling.
            return (*arguments[:2], arguments[-1]), arguments[2:-1]
        return arguments[: self._tensor_count], arguments[self._tensor_count :]

    def find(self, arguments: tuple[Any, ...]) -> tuple[AtenCall | str, Sequence[Any]]:
        """A plan and the tensors to run it on. A call that is PyTorch's has a reason instead."""
        tensors, others = self.separate(arguments)
        layouts = [(x.shape, x.stride(), x.dtype, x.is_cpu) for x in tensors]
        key = (repr(others) if self._takes_dtype else marshal.dumps(others, 2), *layouts)
        try:
            plan = self._plans[key]
            if isinstance(plan, str) or plan.is_current():
                return plan, tensors
        except KeyError:
            if len(self._plans) >= calls.CACHE_SIZE:
                self._plans.clear()
        try:
            plan = AtenCall(self._translate(*arguments), tensors)
        except (ValueError, TypeError, IndexError) as error:
            reason = str(error) if isinstance(error, Unsupported) else ""
            plan = reason or "no kernel for these arguments"
        self._plans[key] = plan
        return plan, tensors
