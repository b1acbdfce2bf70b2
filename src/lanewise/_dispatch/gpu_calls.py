"""A call on GPU arrays. The first input's library gives the stream, and the results' memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from lanewise._arrays.gpu import Allocate, Library, Queue, library_of, placeholder
from lanewise._codegen.cuda import walk_sizing
from lanewise._codegen.cuda.buffers import Buffer
from lanewise._core.layout import Layout, Region, dense, edges
from lanewise._core.target import SM_80
from lanewise._dispatch.binding import BoundKernel
from lanewise._dispatch.executable import Executable
from lanewise._runtime.gpu_launcher import GpuRunner, keep_if_captured, wait_for
from lanewise._runtime.grid import grid_program

_MOST_BINDINGS = 16


class Operands:
    """The arrays of one call: its inputs, and then its outputs."""

    __slots__ = ("_held", "addresses", "arrays", "is_mixed", "keys", "queue")

    def __init__(
        self, library: Library, ordinal: int, inputs: Sequence[Any], name: Callable[[int], str]
    ) -> None:
        stream = library.stream(ordinal)
        self.queue: Queue = library, ordinal, stream
        self.arrays, self.is_mixed = list(inputs), False
        self.addresses: list[int] = []
        self.keys: list[Any] = []
        self._held: list[Any] = []
        for number, value in enumerate(inputs):
            self._add(value, name(number), False)

    def add_outputs(self, outputs: Sequence[Any]) -> None:
        self.arrays += outputs
        for value in outputs:
            if value is None:
                self.addresses.append(0)
                self.keys.append(None)
            else:
                self._add(value, "out", True)

    def allocate(self, allocators: Sequence[Allocate]) -> list[Any]:
        """Adds new outputs."""
        for allocate in allocators:
            result, address = allocate()
            self.arrays.append(result)
            self.addresses.append(address)
        return self.arrays[-len(allocators) :]

    def layouts(self, name: Callable[[int], str], first: int = 0) -> list[Any]:
        """Of the arrays from `first` on. An output that is skipped has None."""
        keys = enumerate(self.keys[first:], first)
        return [layout_of(self.queue[0], key, name(number)) for number, key in keys]

    def finish(self) -> None:
        """Another library knows nothing of this stream, and could free or read its array early."""
        if self.is_mixed:
            wait_for(self.queue)

    def _add(self, value: Any, name: str, is_written: bool) -> None:
        library, ordinal, stream = self.queue
        owner = library if type(value) is type(self.arrays[0]) else library_of(value)
        if owner is None or (found := owner.ordinal(value)) != ordinal:
            place = "not on one GPU" if owner is None or found is None else f"on cuda:{found}"
            raise ValueError(
                f"{name} is {place}, but the first array is on cuda:{ordinal}; "
                "lanewise moves no data, so put them on one device"
            )
        if is_written:
            owner.prepare_to_write(value, name)
        address, key, held = owner.view(value, name, stream)
        if owner is not library:
            key, self.is_mixed = owner.layout(key, name), True
            # Wait for its library's stream. PyTorch's and CuPy's `__dlpack__` would order the work
            # only on the current device, and PyTorch's refuses the per-thread stream.
            if not owner.must_wait and (theirs := owner.stream(ordinal)) != stream:
                wait_for((owner, ordinal, theirs))
        self.addresses.append(address)
        self.keys.append(key)
        self._held.append(held)


class GpuExecutable(Executable):
    """Its built-in kernels take addresses. Registered ones take arrays."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._fresh: dict[Hashable, tuple[list[Allocate], list[Layout], BoundKernel]] = {}
        self._given: dict[Hashable, tuple[list[Layout | None], BoundKernel]] = {}
        self._copies: dict[Hashable, GpuRunner] = {}

    def call(self, operands: Operands, out: Any) -> Any:
        """As the functions do: `out` may overlap an input."""
        if out is None:
            allocators, _, bound = self.fresh(operands.queue)
            results = operands.allocate(allocators)
            run(bound, operands)
            return self.pack(results)
        count = len(operands.addresses)
        operands.add_outputs(self.unpack(out))
        layouts, bound = self._bound_to(operands, count)
        if direct := overlap_safe(self, bound, operands, (*self.operation.inputs, *layouts)):
            run(direct, operands, checks=True)
            return out
        allocators, dense_layouts, bound = self.fresh(operands.queue)
        targets = operands.addresses[count:]
        del operands.addresses[count:], operands.arrays[count:]
        temporaries = operands.allocate(allocators)
        run(bound, operands)
        keep_if_captured(operands.queue, temporaries)
        self._copy(dense_layouts, layouts)(operands.queue, [*operands.addresses[count:], *targets])
        operands.finish()
        return out

    def call_again(self, library: Library, ordinal: int, addresses: list[int]) -> Any:
        """For inputs like those of an earlier `call`, if `takes_addresses`."""
        allocators, _, bound = self._fresh[library, ordinal]
        results = []
        for allocate in allocators:
            result, address = allocate()
            results.append(result)
            addresses.append(address)
        bound.run((library, ordinal, library.stream(ordinal)), addresses)
        return self.pack(results)

    def takes_addresses(self, queue: Queue) -> bool:
        return not self.fresh(queue)[2].is_registered

    def fresh(self, queue: Queue) -> tuple[list[Allocate], list[Layout], BoundKernel]:
        """What makes new results on that device, their layouts, and the kernel for them."""
        if (found := self._fresh.get(key := queue[:2])) is None:
            layouts = result_layouts(queue[0], self.outputs)
            found = allocators_of(*key, layouts), layouts, self._bind(layouts, SM_80)
            self._fresh[key] = found
        return found

    def _bound_to(self, operands: Operands, first: int) -> tuple[list[Layout | None], BoundKernel]:
        if (found := self._given.get(key := tuple(operands.keys[first:]))) is None:
            layouts = operands.layouts(lambda _: "out", first)
            if len(self._given) >= _MOST_BINDINGS:
                self._given.clear()
                self._copies.clear()
            found = self._given[key] = layouts, self.bind(layouts, SM_80)
        return found

    def _copy(self, sources: Sequence[Layout], targets: Sequence[Layout | None]) -> GpuRunner:
        if (runner := self._copies.get(key := tuple(targets))) is None:
            launches = [
                walk_sizing.copy(Buffer(number, source), Buffer(len(sources) + number, target))
                for number, (source, target) in enumerate(zip(sources, targets, strict=True))
                if target and target.size
            ]
            runner = self._copies[key] = GpuRunner(grid_program(launches))
        return runner


def run(
    bound: BoundKernel, operands: Operands, *, checks: bool = False, region: Region | None = None
) -> None:
    call = operands.arrays if bound.is_registered else (operands.queue, operands.addresses)
    try:
        if region is not None:
            bound.region_runner(*edges(region))(*call)
            return
        if checks:
            bound.check(*call)
        bound.run(*call)
    finally:
        operands.finish()


def overlap_safe(
    executable: Executable, bound: BoundKernel, operands: Operands, layouts: Sequence[Layout | None]
) -> BoundKernel | None:
    """As `Executable.overlap_safe`. Arrays whose spans are apart need no closer look."""
    count = len(executable.operation.inputs)
    arrays = list(zip(operands.addresses, layouts, strict=True))
    spans = sorted(_span(address, x) for address, x in arrays if x and 0 not in x.shape)
    if all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans)):
        return bound
    views = [placeholder(address or 1, x) if x else None for address, x in arrays]
    read = [array for array in views[:count] if array is not None]
    return executable.overlap_safe(bound, read, views[count:])


def layout_of(library: Library, key: Any, name: str) -> Layout | None:
    """The key of another library's array is its layout."""
    return key if key is None or type(key) is Layout else library.layout(key, name)


def result_layouts(library: Library, layouts: Sequence[Layout]) -> list[Layout]:
    if library.keeps_order:
        return list(layouts)
    return [dense(y.shape, y.dtype, range(len(y.shape))) for y in layouts]


def allocators_of(library: Library, ordinal: int, layouts: Sequence[Layout]) -> list[Allocate]:
    allocators = {layout: library.allocator(layout, ordinal) for layout in set(layouts)}
    return [allocators[layout] for layout in layouts]


def _span(address: int, layout: Layout) -> tuple[int, int]:
    low, high = address, address + layout.dtype.itemsize
    for length, stride in zip(layout.shape, layout.strides, strict=True):
        low, high = low + (length - 1) * min(stride, 0), high + (length - 1) * max(stride, 0)
    return low, high
