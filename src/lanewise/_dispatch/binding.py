"""Chooses the kernel for a request, and turns its program into functions that run it."""

from __future__ import annotations

import functools
from collections.abc import Callable

from lanewise._core.layout import Layout, Region, from_edges, shape_of, whole
from lanewise._core.lazy import cached, imported
from lanewise._core.operation import Operation
from lanewise._core.target import Target
from lanewise._dispatch import registry, staging
from lanewise._dispatch.registry import Registered, Request
from lanewise._runtime import launcher, warming
from lanewise._runtime.host import current_target
from lanewise._runtime.launcher import Runner
from lanewise._runtime.loader import NotCachedError
from lanewise._runtime.program import Program, Slot


class BoundKernel:
    """The kernel for one layout of a call's arrays. Nothing is compiled until it runs.

    Its runners take the inputs and then the outputs; on a GPU, a queue and their addresses.
    """

    def __init__(self, request: Request, single_thread: bool = False) -> None:
        self._request, self._single_thread = request, single_thread
        operation, device = request.operation, request.target.device
        layouts = [layout for layout in (*operation.inputs, *request.outputs) if layout]
        if device == "cuda" and any(layout.is_swapped for layout in layouts):
            raise ValueError("an array is byte-swapped, which a GPU cannot take; use native order")
        self._bound: Program | Registered | None  # None if the arrays must be staged.
        if any(layout and layout.size for layout in request.outputs):
            selected = registry.select(request)
            self._kernel, self._bound = selected or (staging.kernel_for(request), None)
        else:
            rows = request.candidates or registry.rows(operation.name)
            self._kernel, self._bound = [row for row in rows if row.device == device][-1], Program()
        self.name = self._kernel.name
        self.is_registered = isinstance(self._bound, Registered)

    @cached
    def program(self) -> Program:
        """It is empty if the kernel is registered."""
        if isinstance(self._bound, Registered):
            return Program()
        return self._bound or staging.program(self._request)

    @cached
    def run(self) -> Runner:
        if isinstance(self._bound, Registered):
            return self._call_registered(self._bound, whole(self._request.operation.shape))
        self.warm(lambda bound: bound.program)
        return self._load(self.program, self._single_thread)

    @cached
    def check(self) -> Runner:
        """Raises what `run` would, and writes nothing."""
        return self._load(self.program.check, self._single_thread)

    @cached
    def region_runner(self) -> Callable[..., Runner]:
        """Takes a region's edges."""
        return functools.lru_cache(maxsize=256)(self._load_region)

    def warm(self, part: Callable[[BoundKernel], Program]) -> None:
        """Compiles that part of the call for other CPUs too, if the environment asks."""
        if self._request.target.device == "cpu":
            warming.warm(lambda target: part(BoundKernel(self._request._replace(target=target))))

    def region_program(self, region: Region) -> Program:
        """Takes the whole arrays, and writes the bits that `program` would, in only that region."""
        request = self._request
        # The whole of an empty result may come with a second result that is not empty.
        is_idle = 0 in shape_of(region) and region != whole(request.operation.shape)
        if is_idle or self._bound == Program():
            return Program()
        if self._bound is None:
            return staging.program(request._replace(region=region))
        if self._kernel.takes_regions:
            program = self._kernel.bind(request._replace(region=region))
            assert isinstance(program, Program)
            return program
        operation = request.operation
        layouts = (*operation.inputs, *request.outputs)
        places = (*operation.input_regions(region), *operation.output_regions(region))
        parts, slots = [], []
        for number, (layout, place) in enumerate(zip(layouts, places, strict=True)):
            parts.append(layout and layout.crop(place))
            slots.append(Slot(number, layout.offset_of(place) if layout else 0))
        count = len(operation.inputs)
        part = operation.restrict(region, parts[:count])
        return program_for(part, tuple(parts[count:]), request.target).placed(slots)

    @cached
    def skipping(self) -> Callable[[frozenset[int]], BoundKernel]:
        return functools.lru_cache(maxsize=16)(self._skipping)

    def _skipping(self, inputs: frozenset[int]) -> BoundKernel:
        operation = self._request.operation.skipping(inputs)
        return BoundKernel(self._request._replace(operation=operation), self._single_thread)

    def _load_region(self, *edges: tuple[int, int]) -> Runner:
        region = from_edges(edges)
        if isinstance(self._bound, Registered) and 0 not in shape_of(region):
            return self._call_registered(self._bound, region)
        self.warm(lambda bound: bound.region_program(region))
        program = self.region_program(region)
        run, check = self._load(program, True), self._load(program.check, True)
        return run if program.check is None else lambda *call: (check(*call), run(*call))

    def _load(self, program: Program | None, single_thread: bool) -> Runner:
        if not (program and program.steps):
            return lambda *call: None
        if self._request.target.device == "cpu":
            try:
                return launcher.load(program, single_thread)
            except NotCachedError as error:
                call = f"{self._request.operation.name} needs the kernel {self.name}"
                raise NotCachedError(f"{call}, but {error}") from None
        runner: Runner = imported("lanewise._runtime.gpu_launcher").GpuRunner(program)
        return runner

    def _call_registered(self, kernel: Registered, region: Region) -> Runner:
        count = len(self._request.operation.inputs)
        return lambda *arrays: kernel.run(
            arrays[:count], arrays[count:], region, **kernel.arguments
        )


def program_for(
    operation: Operation,
    outputs: tuple[Layout | None, ...] | None = None,
    target: Target | None = None,
) -> Program:
    """The built-in kernels' program: by default for dense results, on this machine's CPU."""
    request = Request(operation, outputs or operation.outputs, target or current_target())
    bound = BoundKernel(request)
    if target is None:  # It is no part of another program, so it is about to run.
        bound.warm(lambda each: each.program)
    return bound.program
