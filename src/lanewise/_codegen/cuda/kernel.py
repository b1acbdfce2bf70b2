"""What every GPU kernel starts from: its parameters as values, and ways to share out work."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

from lanewise._codegen.cuda.walk_sizing import Stride, Walk
from lanewise._core.dtypes import F64, I32, I64, DType, integer
from lanewise._core.target import Target
from lanewise._ir import Operand, Value, Variable, minimum, pack, split
from lanewise._ir.grid import GridBuilder, Memory, high_product
from lanewise._runtime.grid import THREADS, Leaf, Outline
from lanewise._runtime.parameters import map_tree

Read = TypeVar("Read")


class _Divisor(Value):
    """A divisor for which `//` emits a multiplication. The dividend must not be negative."""

    def __init__(self, value: Value, multiplier: Value, shift: Value) -> None:
        super().__init__(value.builder, value.handle, value.dtype)
        self._multiplier, self._shift = multiplier, shift

    def __rfloordiv__(self, dividend: Value) -> Value:
        total = high_product(dividend, self._multiplier) + dividend
        return total.like(self.builder.emit.lshr(total.handle, self._shift.handle))


class Kernel(GridBuilder):
    def __init__(self, module: str, outline: Outline, target: Target) -> None:
        super().__init__(
            target,
            f"lanewise_{module.rpartition('.')[2]}",
            threads=THREADS,
            size=outline.size or 8,
            index_type=I64 if outline.is_wide else I32,
        )
        self.spec: Any = outline.spec
        self.alignment = outline.alignment
        given = self.arguments if outline.size else self.memory_at(self.arguments.load(I64), 8)
        places = itertools.count(outline.addresses, 8)

        def read(leaf: Leaf | int) -> Any:
            if isinstance(leaf, int):
                return leaf
            at, index = given + leaf.position, self.index_type
            if leaf.kind == "place":
                address = (given + next(places)).load(I64) + at.load(I64)
                return self.memory_at(address, min(leaf.alignment, outline.alignment))
            if leaf.kind == "divisor":
                return _Divisor(*((at + n * index.itemsize).load(index) for n in range(3)))
            return at.load({"index": index, "word": I64, "float": F64}[leaf.kind])

        self.parameters = map_tree(read, outline.tree)
        self.rest = given + next(places)  # The listed addresses, and then the table.

    @classmethod
    def generator(cls, body: Callable[[Self, Any], None]) -> Callable[[Outline, Target], Any]:
        """Turn `body(kernel, spec)` into the `generate` that the compiler calls."""

        def generate(outline: Outline, target: Target) -> Any:
            kernel = cls(body.__module__, outline, target)
            body(kernel, kernel.spec)
            return kernel.close()

        return generate

    def zeros(self, dtype: DType, lanes: int = 1) -> Value:
        return self.constant(0, integer(dtype.bits, signed=False), lanes).view(dtype)

    def coordinates(self, number: Value, counts: Sequence[Any]) -> list[Value]:
        """Split a row-major number into coordinates. The outermost is not wrapped."""
        found = []
        for count in reversed(counts[1:]):
            outer = number // count
            found.append(number - outer * count)
            number = outer
        return [number, *reversed(found)]

    def dot(self, coordinates: Iterable[Operand], strides: Iterable[Operand]) -> Value:
        return self.index(sum(a * b for a, b in zip(coordinates, strides, strict=True)))

    def offsets(self, number: Value, axes: Sequence[Stride]) -> list[Value]:
        """The offsets of element `number`, one for each column of the axes' strides."""
        coordinates = self.coordinates(number, [axis.count for axis in axes])
        return [
            self.dot(coordinates, each) for each in zip(*(a.strides for a in axes), strict=True)
        ]


def both(*conditions: Value | None) -> Value | None:
    """The conjunction of the conditions, in which None stands for true."""
    result = None
    for condition in conditions:
        if condition is not None:
            result = condition if result is None else result & condition
    return result


class Item:
    """One vector of a walk."""

    def __init__(self, k: Kernel, walk: Walk, number: Value) -> None:
        self.k, self.walk, self.lanes = k, walk, walk.lanes
        *outer, vector = k.coordinates(number, [axis.count for axis in walk.axes])
        coordinates = [*outer, vector * walk.lanes]
        strides = zip(*(axis.strides for axis in walk.axes), strict=True)
        self._offsets = [k.dot(coordinates, each) for each in strides]
        self._left = None if walk.ragged_length is None else walk.ragged_length - coordinates[-1]

    def offset(self, operand: int, lane: int) -> Value:
        """One lane's offset in an operand. Lanes past the end of a line repeat its last element."""
        step = lane if self._left is None else minimum(self._left - 1, lane)
        moved: Value = self._offsets[operand] + step * self.walk.axes[-1].strides[operand]
        return moved

    def load(self, operand: int, dtype: DType) -> Value:
        place: Memory = self.walk.places[operand]
        if self._left is None:
            return (place + self._offsets[operand]).load(dtype, self.lanes)
        vector = Variable(self.k.zeros(dtype, self.lanes))
        whole, partial = self.k.branch(self._left >= self.lanes, usually=True)
        with whole:
            vector.value = (place + self._offsets[operand]).load(dtype, self.lanes)
        with partial:
            lanes = range(self.lanes)
            vector.value = pack([(place + self.offset(operand, n)).load(dtype) for n in lanes])
        return vector.value

    def store(self, operand: int, value: Value) -> None:
        place: Memory = self.walk.places[operand] + self._offsets[operand]
        if self._left is None:
            place.store(value)
            return
        whole, partial = self.k.branch(self._left >= self.lanes, usually=True)
        with whole:
            place.store(value)
        with partial:
            for lane, scalar in enumerate(split(value, 1)[:-1]):
                with self.k.when(self._left > lane):
                    (place + lane * value.dtype.itemsize).store(scalar)


def each_item(
    k: Kernel, walk: Walk, read: Callable[[Item], Read], write: Callable[[Item, Read], None]
) -> None:
    """Emit a phase in which a thread reads all its items, to overlap the loads, then writes."""
    with k.phase() as thread:
        numbers = [(k.block * walk.unroll + n) * THREADS + thread for n in range(walk.unroll)]
        items = [Item(k, walk, minimum(number, walk.items - 1)) for number in numbers]
        for number, item, value in zip(numbers, items, list(map(read, items)), strict=True):
            with k.when(number < walk.items):
                write(item, value)
