"""Takes a call of a PyTorch operator to our kernel, by a plan that is made once for its layouts."""

from __future__ import annotations

import ctypes
import inspect
import marshal
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from lanewise._core.arrays import Array
from lanewise._core.dtypes import BY_NAME
from lanewise._core.layout import Layout, dense
from lanewise._core.lazy import cached
from lanewise._plan import calls, registry
from lanewise._plan.executable import Executable
from lanewise._plan.registry import Runner
from lanewise._runtime.threads import current_team
from lanewise.torch._team import team_of
from lanewise.torch._translations import Translation, require

_OURS = {getattr(torch, name): dtype for name, dtype in BY_NAME.items()}
_THEIRS = {dtype: theirs for theirs, dtype in _OURS.items()}


class DeviceIndexError(IndexError):
    """Not for PyTorch to repeat: it would assert on the device, and so end all use of it."""


class _Dense:
    """One of a plan's arrays, as a tensor and as a NumPy view of it."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self._dtype = layout, _THEIRS[layout.dtype]
        self._steps = tuple(stride // layout.dtype.itemsize for stride in layout.strides)

    def holds(self, tensor: Any) -> bool:
        axes = zip(tensor.shape, tensor.stride(), self._steps, strict=True)
        return all(length == 1 or theirs == ours for length, theirs, ours in axes)

    def allocate(self, device: Any) -> Any:
        return torch.empty_strided(self.layout.shape, self._steps, dtype=self._dtype, device=device)

    @cached
    def view(self) -> Callable[[Any], Array]:
        """By address: `Tensor.numpy` is slower, and forbids resizing the storage ever after."""
        layout = self.layout
        shape, dtype, strides = layout.shape, layout.dtype.to_numpy(), layout.strides
        memory_at = (ctypes.c_char * (layout.size * dtype.itemsize)).from_address
        create: Callable[..., Array] = np.ndarray

        def view(tensor: Any) -> Array:
            address = tensor.data_ptr()
            if not address and layout.size:
                raise RuntimeError("a tensor's storage has been freed; allocate it again first")
            return create(shape, dtype, memory_at(address), 0, strides)

        return view


class Plan:
    """A translation, checked against its tensors. It compiles nothing until it runs."""

    def __init__(self, translation: Translation, tensors: Sequence[Any]) -> None:
        name, keywords, order, self._reads, self._in_place = translation
        self.translation, self._operator = translation, calls.OPERATORS[name]
        sources = [tensors[number] for number in self._reads]
        require(all(x.dtype in _OURS and x.dim() == len(order) and x.numel() for x in sources))
        self._inputs = [_Dense(dense(x.shape, _OURS[x.dtype], order)) for x in sources]
        self._copied = [i for i, x in enumerate(sources) if not self._inputs[i].holds(x)]
        require(not (self._in_place and self._copied))

        parameters = inspect.signature(self._operator.function).parameters
        arguments = {key: parameters[key].default for key in self._operator.argument_names}
        arguments.update(keywords)
        call = calls.Call(name, tuple(each.layout for each in self._inputs))
        self._executable = Executable(self._operator.describe(call, **arguments), arguments)
        self._outputs = [_Dense(dense(y.shape, y.dtype, order)) for y in self._executable.outputs]
        require(all(y.layout.size for y in self._outputs) or name == "split")
        self._kernels = tuple(registry.rows(name))

    def is_current(self) -> bool:
        """False once a kernel has been registered or removed."""
        return self._kernels == tuple(registry.rows(self.translation.function))

    def reads_in_place(self, number: int) -> bool:
        """Whether one of the operator's tensors is read, if at all, without a copy."""
        return all(self._reads[place] != number for place in self._copied)

    def run(self, tensors: Sequence[Any]) -> Any:
        """Returns None if an index is out of range, for PyTorch to say so."""
        inputs = [tensors[number] for number in self._reads]
        device = inputs[0].device
        for place in self._copied:
            inputs[place] = self._inputs[place].allocate(device).copy_(inputs[place])
        outputs = inputs if self._in_place else [each.allocate(device) for each in self._outputs]
        try:
            (self._run_on_cpu if inputs[0].is_cpu else self._run_on_device)(inputs, outputs)
        except IndexError as error:
            if inputs[0].is_cpu:
                return None
            raise DeviceIndexError(*error.args) from None
        return self._executable.pack(outputs)

    def _run_on_cpu(self, inputs: list[Any], outputs: list[Any]) -> None:
        token = current_team.set(team_of(torch.get_num_threads()))
        try:
            self._kernel(*map(operator.call, self._views, inputs + outputs))
        finally:
            current_team.reset(token)

    def _run_on_device(self, inputs: list[Any], outputs: list[Any]) -> None:
        inputs, outputs = ([x.detach() for x in each] for each in (inputs, outputs))
        arrays = [inputs] if self.translation.function == "concat" else inputs
        out = self._executable.pack(outputs)
        self._operator.function(*arrays, **self.translation.keywords, out=out)

    @cached
    def _views(self) -> list[Callable[[Any], Array]]:
        return [each.view for each in self._inputs + self._outputs]

    @cached
    def _kernel(self) -> Runner:
        return self._executable.bind([each.layout for each in self._outputs]).run


class Route:
    """The plans of one operator. `is_wanted` may refuse one, and is asked once for each."""

    def __init__(
        self,
        translate: Callable[..., Translation],
        parameters: str,
        is_wanted: Callable[[Plan, Sequence[Any]], bool] = lambda plan, tensors: True,
    ) -> None:
        self._translate, self._is_wanted = translate, is_wanted
        types = [each.split()[0] for each in parameters[1 : parameters.index(") ->")].split(", ")]
        self._takes_list = types[0] == "Tensor[]"
        self._tensor_count = sum(name.startswith("Tensor") for name in types)
        self._ends_with_tensor = not types[self._tensor_count - 1].startswith("Tensor")
        self._plans: dict[object, Plan | None] = {}

    def separate(self, arguments: tuple[Any, ...]) -> tuple[Sequence[Any], tuple[Any, ...]]:
        """The tensors, and the other arguments."""
        if self._takes_list:
            return arguments[0], arguments[1:]
        if self._ends_with_tensor:  # The indices, in the backward of max pooling.
            return (*arguments[:2], arguments[-1]), arguments[2:-1]
        return arguments[: self._tensor_count], arguments[self._tensor_count :]

    def find(self, arguments: tuple[Any, ...]) -> tuple[Plan | None, Sequence[Any]]:
        """A plan and the tensors to run it on. There is none for a call that is PyTorch's."""
        tensors, others = self.separate(arguments)
        key = (marshal.dumps(others, 2), *[(x.shape, x.stride(), x.dtype) for x in tensors])
        try:
            plan = self._plans[key]
            if plan is None or plan.is_current():
                return plan, tensors
        except KeyError:
            if len(self._plans) >= calls.CACHE_SIZE:
                self._plans.clear()
        try:
            plan = Plan(self._translate(*arguments), tensors)
            require(self._is_wanted(plan, tensors))
        except (ValueError, TypeError, IndexError):
            plan = None
        self._plans[key] = plan
        return plan, tensors
