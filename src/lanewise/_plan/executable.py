"""An operation, bound to its kernel the first time that it runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from lanewise._core.arrays import Array, allocator, layout_of
from lanewise._core.layout import Layout
from lanewise._core.operation import Operation
from lanewise._core.overlap import may_overlap, overlaps_itself
from lanewise._plan import staging
from lanewise._plan.registry import Request, Runner
from lanewise._runtime.host import current_target

_MOST_OUTPUT_LAYOUTS = 16


class Executable:
    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.outputs = operation.outputs
        self.allocators = [allocator(layout) for layout in self.outputs]
        self._runners: dict[object, Runner] = {}

    @functools.cached_property
    def run_dense(self) -> Runner:
        """Writes to arrays that were made from `allocators`."""
        return self._load(self.outputs)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        # Allocating comes first, so that a result too large fails before any compiling.
        results = [allocate() for allocate in self.allocators]
        self.run_dense(*inputs, *results)
        return results

    def run_into(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """The outputs may overlap the inputs."""
        run = self.runner_for(outputs)
        if any(may_overlap(output, array) for output in outputs for array in inputs):
            for output, result in zip(outputs, self.run(inputs), strict=True):
                np.copyto(output, result)
        else:
            run(*inputs, *outputs)

    def runner_for(self, outputs: Sequence[Array]) -> Runner:
        key = tuple((output.shape, output.strides, output.dtype) for output in outputs)
        if (run := self._runners.get(key)) is None:
            layouts = tuple(layout_of(output, "out") for output in outputs)
            self.check_outputs(layouts)
            if len(self._runners) >= _MOST_OUTPUT_LAYOUTS:
                self._runners.clear()
            run = self._runners[key] = self._load(layouts)
        return run

    def check_outputs(self, layouts: Sequence[Layout]) -> None:
        for given, wanted in zip(layouts, self.outputs, strict=True):
            if given.shape != wanted.shape:
                raise ValueError(f"out has shape {given.shape}; it must have {wanted.shape}")
            if given.dtype != wanted.dtype:
                raise TypeError(f"out has dtype {given.dtype}; it must have {wanted.dtype}")
            if overlaps_itself(given):
                raise ValueError(
                    f"out has strides {given.strides}, so it overlaps itself; pass a plain array"
                )

    def _load(self, outputs: tuple[Layout, ...]) -> Runner:
        if not any(layout.size for layout in outputs):
            return lambda *arrays: None
        return staging.select(Request(self.operation, outputs, current_target()))[1].load()
