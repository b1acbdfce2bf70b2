"""An operation, bound to its kernel for each layout of outputs that it meets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise._arrays.host import Array, allocator, layout_of
from lanewise._arrays.overlap import any_overlap, is_same_memory, overlaps_itself
from lanewise._arrays.slabs import copy_into
from lanewise._core.layout import Layout
from lanewise._core.lazy import cached
from lanewise._core.operation import Operation
from lanewise._core.target import Target
from lanewise._dispatch import registry
from lanewise._dispatch.binding import BoundKernel
from lanewise._dispatch.operators import OPERATORS
from lanewise._dispatch.registry import Request
from lanewise._runtime.entry_points import builtin
from lanewise._runtime.host import current_target
from lanewise._runtime.launcher import Runner

Outputs = Sequence[Array | None]


class Executable:
    def __init__(
        self, operation: Operation, arguments: Mapping[str, Any] | None, keeps_alive: object = None
    ) -> None:
        defaults = OPERATORS[operation.name].defaults
        self._keeps_alive = keeps_alive  # Objects whose addresses are in its cache key.
        # A registered kernel is given every argument. Part of a call has none.
        self.arguments = None if arguments is None else {**defaults, **arguments}
        self.operation = operation
        self.outputs, self.returns = operation.outputs, operation.returns
        allocators = {layout: allocator(layout) for layout in set(self.outputs)}
        self.allocators = [allocators[layout] for layout in self.outputs]
        self._candidates = registry.rows(operation.name)
        self._bound: dict[object, BoundKernel] = {}

    def bind(self, outputs: Sequence[Layout | None], target: Target | None = None) -> BoundKernel:
        self.check_outputs(outputs)
        return self._bind(outputs, target or current_target())

    def _bind(self, outputs: Sequence[Layout | None], target: Target) -> BoundKernel:
        return BoundKernel(
            Request(self.operation, tuple(outputs), target, self.arguments, self._candidates)
        )

    @cached
    def run_dense(self) -> Runner:
        """Writes to arrays that were made by `allocators`."""
        return self._bind(self.outputs, current_target()).run

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        # Allocating comes first, so that a result too large fails before any compiling.
        results = [allocate() for allocate in self.allocators]
        self.run_dense(*inputs, *results)
        return results

    def run_into(self, inputs: Sequence[Array], outputs: Outputs) -> None:
        """The outputs may overlap the inputs."""
        if bound := self.overlap_safe(self.bound_for(outputs), inputs, outputs):
            bound.check(*inputs)
            bound.run(*inputs, *outputs)
            return
        for output, result in zip(outputs, self.run(inputs), strict=True):
            if output is not None:
                copy_into(output, result)

    def plainly_takes(self, x: Array, out: Any) -> bool:
        """A quick test that `out` needs no view, copy or search for overlap. It may miss some."""
        if type(out) is not np.ndarray or self.returns != "array":
            return False
        if out is x:
            return self.operation.works_in_place and out.flags.writeable
        return bool(builtin("may_write")(out, None, x))

    def overlap_safe(
        self, bound: BoundKernel, inputs: Sequence[Array], outputs: Outputs
    ) -> BoundKernel | None:
        """A kernel that can write these outputs without overwriting an input, if there is one.

        That is `bound`, or a form of it that skips the inputs which are already in place in `out`.
        """
        if not self._overlaps(inputs, outputs):
            return bound
        out, places = outputs[0], self.operation.input_places
        if out is None or not places or bound.is_registered:
            return None
        in_place = frozenset(n for n, x in enumerate(inputs) if is_same_memory(x, out[places[n]]))
        others = [x for number, x in enumerate(inputs) if number not in in_place]
        return None if any_overlap([out], others) else bound.skipping(in_place)

    def _overlaps(self, inputs: Sequence[Array], outputs: Outputs) -> bool:
        """Whether writing could overwrite an input. Outputs that overlap each other are refused."""
        written = [output for output in outputs if output is not None]
        if len(written) > 1 and any_overlap(written):
            raise ValueError("out has arrays that overlap each other; pass separate ones")
        if self.operation.works_in_place:
            inputs = [array for array in inputs if not is_same_memory(array, written[0])]
        return any_overlap(written, inputs)

    def bound_for(self, outputs: Outputs) -> BoundKernel:
        key = tuple([None if o is None else (o.shape, o.strides, o.dtype) for o in outputs])
        if (bound := self._bound.get(key)) is None:
            bound = self.bind([None if o is None else layout_of(o, "out") for o in outputs])
            if len(self._bound) >= 16:
                self._bound.clear()
            self._bound[key] = bound
        return bound

    def check_outputs(self, layouts: Sequence[Layout | None]) -> None:
        for number, (given, wanted) in enumerate(zip(layouts, self.outputs, strict=True)):
            name = "out" if self.returns == "array" else f"out[{number}]"
            if given is None:
                continue
            if given.shape != wanted.shape:
                raise ValueError(f"{name} has shape {given.shape}; it must have {wanted.shape}")
            if given.dtype != wanted.dtype:
                raise TypeError(f"{name} has dtype {given.dtype}; it must have {wanted.dtype}")
            if overlaps_itself(given):
                raise ValueError(
                    f"{name} has strides {given.strides}, so it overlaps itself; pass a plain array"
                )

    def unpack(self, out: Any) -> list[Any]:
        """An `out` argument, as one entry for each output."""
        if self.returns == "array":
            return [out]
        count = len(self.outputs)
        if not isinstance(out, tuple | list):
            raise TypeError(
                f"out must be a {self.returns} of {count} arrays, not {type(out).__name__}"
            )
        if len(out) != count:
            raise ValueError(
                f"out has {len(out)} entries; it must be a {self.returns} of {count} arrays"
            )
        if self.returns != "list" and any(entry is None for entry in out):
            purpose = ", for values and indices" if self.operation.memory_class else ""
            raise TypeError(f"out holds None; it must be a {self.returns} of arrays{purpose}")
        return list(out)

    def pack(self, results: list[Any]) -> Any:
        if self.returns == "array":
            return results[0]
        return results if self.returns == "list" else tuple(results)
