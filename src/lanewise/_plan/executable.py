"""An operation, bound to its kernel for each layout of outputs that it meets."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise._core.arrays import Array, allocator, crop, layout_of
from lanewise._core.layout import Layout, Region, shape_of
from lanewise._core.lazy import cached
from lanewise._core.operation import Operation
from lanewise._core.overlap import any_overlap, is_same_memory, overlaps_itself
from lanewise._core.target import Target
from lanewise._plan import registry, staging
from lanewise._plan.registry import Binding, Request, Runner, do_nothing
from lanewise._plan.slabs import copy_into
from lanewise._runtime.host import current_target

Outputs = Sequence[Array | None]


class Bound:
    """The kernel for one layout of outputs, compiled when first needed."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.region_runner = functools.lru_cache(maxsize=256)(self._load_region)
        device, name = request.target.device, request.operation.name
        rows = [row for row in request.candidates or registry.rows(name) if row.device == device]
        if device == "cuda":
            _require_native_order(request)
        if any(layout and layout.size for layout in request.outputs):
            kernel, self.binding = staging.select(request)
        else:
            kernel, self.binding = rows[-1], Binding((), lambda: do_nothing)
        self.name, self.is_registered = kernel.name, self.binding.is_registered

    @cached
    def run(self) -> Runner:
        return self.binding.load()

    @cached
    def check(self) -> Runner:
        return self.binding.load_check() if self.binding.load_check else do_nothing

    def _load_region(self, *edges: tuple[int, int]) -> Runner:
        request, region = self._request, tuple(slice(*pair) for pair in edges)
        if 0 in shape_of(region):
            return do_nothing
        if self.binding.load_region:
            return self.binding.load_region(region)
        operation = request.operation
        reads, writes = operation.input_regions(region), operation.output_regions(region)
        part = operation.restrict(region, list(map(Layout.crop, operation.inputs, reads)))
        outputs = tuple(
            o and o.crop(where) for o, where in zip(request.outputs, writes, strict=True)
        )
        bound = Bound(Request(part, outputs, request.target, alone=True))

        def run(*arrays: Array | None) -> None:
            pairs = zip(arrays, (*reads, *writes), strict=True)
            views = [None if array is None else crop(array, where) for array, where in pairs]
            bound.check(*views[: len(reads)])
            bound.run(*views)

        return run


class Executable:
    def __init__(
        self, operation: Operation, arguments: Mapping[str, Any] | None, keeps_alive: object = None
    ) -> None:
        self._keeps_alive = keeps_alive  # Objects whose addresses are in its cache key.
        self.operation, self.arguments = operation, arguments
        self.outputs, self.returns = operation.outputs, operation.returns
        self.allocators = list(map(functools.cache(allocator), self.outputs))
        self._candidates = tuple(registry.rows(operation.name))
        self._bound: dict[object, Bound] = {}

    def bind(self, outputs: Sequence[Layout | None], target: Target | None = None) -> Bound:
        self.check_outputs(outputs)
        return self._bind(outputs, target or current_target())

    def _bind(self, outputs: Sequence[Layout | None], target: Target) -> Bound:
        return Bound(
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
        bound = self.bound_for(outputs)
        if not self.overlaps(inputs, outputs):
            bound.check(*inputs)
            bound.run(*inputs, *outputs)
            return
        for output, result in zip(outputs, self.run(inputs), strict=True):
            if output is not None:
                copy_into(output, result)

    def plainly_takes(self, x: Array, out: Any) -> bool:
        """A quick test that `out` needs no view, copy or search for overlap. It may miss some."""
        if type(out) is not np.ndarray or self.returns != "array" or not out.flags.writeable:
            return False
        return self.operation.works_in_place if out is x else not np.may_share_memory(x, out)

    def overlaps(self, inputs: Sequence[Array], outputs: Outputs) -> bool:
        """Whether writing could spoil an input. Outputs that overlap each other are refused."""
        written = [output for output in outputs if output is not None]
        if len(written) > 1 and any_overlap(written):
            raise ValueError("out has arrays that overlap each other; pass separate ones")
        if self.operation.works_in_place:
            inputs = [array for array in inputs if not is_same_memory(array, written[0])]
        return any_overlap(written, inputs)

    def bound_for(self, outputs: Outputs) -> Bound:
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
        if self.returns == "pair" and any(entry is None for entry in out):
            raise TypeError("out holds None; it must be a pair of arrays, for values and indices")
        return list(out)

    def pack(self, results: list[Any]) -> Any:
        return (
            results[0]
            if self.returns == "array"
            else tuple(results)
            if self.returns == "pair"
            else results
        )


def _require_native_order(request: Request) -> None:
    if any(
        layout and layout.is_swapped for layout in (*request.operation.inputs, *request.outputs)
    ):
        raise ValueError("an array is byte-swapped, which a GPU cannot take; use native order")


def edges(region: Region) -> list[tuple[int, int]]:
    """Slices cannot be hashed before Python 3.12."""
    return [(side.start, side.stop) for side in region]
