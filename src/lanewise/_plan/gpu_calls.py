"""A call on GPU arrays. The first input's library gives the stream, and the results' memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from lanewise._core.gpu_arrays import EXCHANGED, Allocate, Library, Queue, ghost, library_of
from lanewise._core.layout import Layout, Region, dense
from lanewise._core.target import SM_80
from lanewise._cuda import elementwise
from lanewise._cuda.buffers import Buffer
from lanewise._plan.executable import Bound, Executable, edges
from lanewise._runtime.grid import Work
from lanewise._runtime.program import Program, keep_if_captured, wait_for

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

    def layout(self, number: int, name: str) -> Layout | None:
        return layout_of(self.queue[0], self.keys[number], name)

    def input_layouts(self, name: Callable[[int], str]) -> tuple[Layout, ...]:
        """Before any output is added."""
        return tuple(filter(None, (self.layout(n, name(n)) for n in range(len(self.keys)))))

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
        if owner is not library:
            # PyTorch exports a lazily negated tensor without its sign.
            value, owner, self.is_mixed = owner.resolved(value), EXCHANGED, True
        address, key, held = owner.view(value, name, stream)
        self.addresses.append(address)
        self.keys.append(key)
        self._held.append(held)


class GpuExecutable(Executable):
    """Its built-in kernels are `Program`s, which take addresses. Registered ones take arrays."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._fresh: dict[Hashable, tuple[list[Allocate], list[Layout], Bound]] = {}
        self._given: dict[Hashable, tuple[list[Layout | None], Bound]] = {}
        self._copies: dict[Hashable, Program] = {}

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
        if not spoils_input(self, operands, self.operation.inputs, layouts):
            run(bound, operands, checks=True)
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

    def fresh(self, queue: Queue) -> tuple[list[Allocate], list[Layout], Bound]:
        """What makes new results on that device, their layouts, and the kernel for them."""
        if (found := self._fresh.get(key := queue[:2])) is None:
            layouts = result_layouts(queue[0], self.outputs)
            found = allocators_of(*key, layouts), layouts, self._bind(layouts, SM_80)
            self._fresh[key] = found
        return found

    def _bound_to(self, operands: Operands, first: int) -> tuple[list[Layout | None], Bound]:
        if (found := self._given.get(key := tuple(operands.keys[first:]))) is None:
            layouts = [operands.layout(n, "out") for n in range(first, len(operands.keys))]
            if len(self._given) >= _MOST_BINDINGS:
                self._given.clear()
                self._copies.clear()
            found = self._given[key] = layouts, self.bind(layouts, SM_80)
        return found

    def _copy(self, sources: Sequence[Layout], targets: Sequence[Layout | None]) -> Program:
        if (program := self._copies.get(key := tuple(targets))) is None:
            launches = [
                elementwise.copy(Buffer(number, source), Buffer(len(sources) + number, target))
                for number, (source, target) in enumerate(zip(sources, targets, strict=True))
                if target and target.size
            ]
            program = self._copies[key] = Program(Work(launches))
        return program


def run(
    bound: Bound, operands: Operands, *, checks: bool = False, region: Region | None = None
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


def spoils_input(
    executable: Executable,
    operands: Operands,
    inputs: Sequence[Layout],
    outputs: Sequence[Layout | None],
) -> bool:
    """As `Executable.overlaps`. Arrays whose spans are apart need no closer look."""
    spans = sorted(
        _span(address, layout)
        for address, layout in zip(operands.addresses, (*inputs, *outputs), strict=True)
        if layout and 0 not in layout.shape
    )
    if all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans)):
        return False
    ghosts = [
        ghost(address or 1, layout) if layout else None
        for address, layout in zip(operands.addresses, (*inputs, *outputs), strict=True)
    ]
    read = [array for array in ghosts[: len(inputs)] if array is not None]
    return executable.overlaps(read, ghosts[len(inputs) :])


def layout_of(library: Library, key: Any, name: str) -> Layout | None:
    """The key of an array that came through DLPack is its layout."""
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
