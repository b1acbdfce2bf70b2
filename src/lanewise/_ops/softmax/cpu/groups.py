"""What both CPU kernels share: the loop over groups of rows, and those rows' summaries."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lanewise._codegen.cpu.tasks import Kernel, tiles
from lanewise._core.dtypes import DType
from lanewise._ir import Operand, Pointer, Value, convert, load_first, minimum, store_first
from lanewise._ops.softmax.cpu.sizing import Parameters
from lanewise._ops.softmax.math import Values
from lanewise._ops.softmax.stages import StageSpec


class Rows(NamedTuple):
    """A group's rows in one array. They are read and written in the working type."""

    start: Pointer
    dtype: DType
    working: DType
    across: Operand  # The bytes from one row to the next.
    along: Operand

    def at(self, row: Operand, element: Operand = 0) -> Rows:
        return self._replace(start=self.start + row * self.across + element * self.along)

    def load(self, lanes: int) -> Value:
        return convert(self.start.load(self.dtype, lanes), self.working)

    def store(self, value: Value) -> None:
        self.start.store(convert(value, self.dtype))

    def load_first(self, lanes: int, count: Value) -> Value:
        return convert(load_first(self.start, self.dtype, lanes, count), self.working)

    def store_first(self, value: Value, count: Value) -> None:
        store_first(self.start, convert(value, self.dtype), count)


class Group(NamedTuple):
    size: Value  # Its rows.
    inputs: list[Rows]
    results: list[Rows]  # One, or none.
    summaries: list[Rows]

    def read_summaries(self, lanes: int) -> Values:
        return [each.load_first(lanes, self.size) for each in self.summaries]

    def write_summaries(self, values: Values) -> None:
        for each, value in zip(self.summaries, values, strict=True):
            each.store_first(value, self.size)


@contextmanager
def each_group(k: Kernel, spec: StageSpec, p: Parameters) -> Iterator[Group]:
    *outer, last = p.rows
    bases = [k.array(number) for number in range(len(last.strides))]
    dtypes = [*spec.elements, *[spec.working] * len(bases)]
    with k.tasks([*(axis.length for axis in outer), tiles(last.length, p.group)]) as indices:
        first = indices[-1] * p.group
        steps = list(zip([*indices[:-1], first], p.rows, strict=True))
        arrays = [
            Rows(
                base + sum(index * axis.strides[n] for index, axis in steps),
                dtypes[n],
                spec.working,
                last.strides[n],
                p.along.strides[n],
            )
            for n, base in enumerate(bases)
        ]
        inputs, elements = len(spec.inputs), len(spec.elements)
        count = minimum(last.length - first, p.group)
        yield Group(count, arrays[:inputs], arrays[inputs:elements], arrays[elements:])
