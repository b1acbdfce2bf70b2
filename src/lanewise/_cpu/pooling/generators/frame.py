"""What every pooling kernel starts from: its arrays, its axes, its reducer and its tasks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lanewise._core.dtypes import F64
from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.cells import Cells, Source
from lanewise._cpu.pooling.problem import Spec
from lanewise._cpu.tasks import kernel_builder, tiles, walk, words_at
from lanewise._ir import Operand, Pointer, Value, convert, maximum, minimum
from lanewise._math.quantized import Scales
from lanewise._math.reducers import Located, make_reducer


class BatchAxis:
    def __init__(self, words: Iterator[Value]) -> None:
        self.total, self.source_step, self.result_step = itertools.islice(words, 3)


class PooledAxis:
    """`geometry.Windows` at run time."""

    def __init__(self, words: Iterator[Value]) -> None:
        self.length, self.total, self.step, self.extent = itertools.islice(words, 4)
        self.offset, self.scale, self.dilation = itertools.islice(words, 3)
        self.counted_start, self.counted_stop = itertools.islice(words, 2)
        self.source_step, self.result_step, self.index_step = itertools.islice(words, 3)

    def start(self, window: Value) -> Value:
        """Where a sliding window starts. It may be in the padding."""
        return window * self.step + self.offset

    def move(self, source: Source, cells: Value) -> Source:
        return source.at(cells * self.source_step)._replace(
            position=cells * self.index_step + source.position
        )

    def clamp(self, cell: Value) -> Value:
        return maximum(minimum(cell, self.length - 1), 0)

    def outside(self, cell: Value) -> Value:
        """All ones if the cell is padding, else zero."""
        return (cell | self.length - 1 - cell) >> 63

    def counted(self, start: Value, stop: Value) -> Value:
        """How many cells of a window without dilation an average counts."""
        return minimum(stop, self.counted_stop) - maximum(start, self.counted_start)

    def counted_taps(self, start: Value, stop: Value) -> Value:
        """As `counted`, with any dilation."""
        before, up_to = (
            tiles(maximum(minimum(edge, stop) - start, 0), self.dilation)
            for edge in (self.counted_start, self.counted_stop)
        )
        return up_to - before


class Frame:
    def __init__(self, spec: Spec, target: Target) -> None:
        self.b = b = kernel_builder(target)
        parameters, arrays, self.scratch = b.pointers
        self.words = words_at(parameters)
        number, *scales = (word.view(F64) for word in itertools.islice(self.words, 5))
        self.extent, self.channels, first_index = itertools.islice(self.words, 3)
        self.batch = [BatchAxis(self.words) for _ in range(spec.batch_rank)]
        self.axes = [PooledAxis(self.words) for _ in range(spec.rank)]
        self.lanes, self.reduction = spec.lanes, spec.reduction
        self.reducer = make_reducer(spec.reduction, number, Scales(*scales), spec.lanes)
        self.source = Source(arrays.load_pointer(), spec.reduction.source, first_index)
        dtypes = tuple(filter(None, (spec.reduction.result, spec.reduction.index_type)))
        self.result = Cells(
            tuple((arrays + 8 * (1 + i)).load_pointer() for i in range(len(dtypes))), dtypes
        )
        self.source_end = self.source.at(self.extent).pointer

    @property
    def is_counted(self) -> bool:
        return self.reduction.divisor == "counted"

    @property
    def batch_totals(self) -> list[Value]:
        return [axis.total for axis in self.batch]

    def plane(self, indices: Sequence[Value]) -> tuple[Source, Cells]:
        source, result = self.source, self.result
        for axis, index in zip(self.batch, indices, strict=True):
            source, result = (
                source.at(index * axis.source_step),
                result.at(index * axis.result_step),
            )
        return source, result

    def count(self, *factors: Value) -> Value | None:
        """The product of the counts along each axis, if the reducer wants it."""
        if not self.is_counted:
            return None
        product, *others = (convert(factor, self.reducer.count_type) for factor in factors)
        for factor in others:
            product *= factor
        return product

    def locate(
        self,
        cells: Value,
        line: Source,
        element: Operand | None = None,
        channels: int = 1,
        order: Sequence[int] = (),
    ) -> Value:
        """Gives cells their indices, if the reducer wants them.

        Either all lanes are at the line's position, or they run along it from `element`: one
        after another, unless they are in some other `order`.
        """
        if not self.reduction.index_type:
            return cells
        dtype = self.reducer.parts[1]
        positions = convert(self.b.index(line.position), dtype).splat(cells.lanes)
        if element is not None:
            steps = self.b.vector(order or range(cells.lanes), dtype)
            elements = convert(self.b.index(element), dtype) + steps
            positions += elements // channels * convert(self.axes[-1].index_step, dtype)
        return Located(cells, positions)

    def count_or_shift(self, first_cell: Value, *counts: Value) -> Value | None:
        """For `finish`, where positions along the innermost axis are relative to `first_cell`."""
        return (
            first_cell * self.axes[-1].index_step
            if self.reduction.index_type
            else self.count(*counts)
        )

    def reserve(self, elements: Operand) -> Cells:
        """Takes room for so many states from the scratch memory."""
        parts = self.reducer.parts
        return Cells(tuple(self.take(elements * part.itemsize) for part in parts), parts)

    def take(self, size: Operand) -> Pointer:
        taken = self.scratch
        self.scratch += size
        return taken

    @contextmanager
    def tasks(self, counts: Sequence[Value]) -> Iterator[list[Value]]:
        """Runs this call's tasks, each a point of a grid of this shape."""
        first, last = self.b.integers
        with walk(first, last, counts, after_run=self._stop_on_alarm) as indices:
            yield indices

    def finish(self) -> Any:
        self.b.finish(0)
        return self.b.module

    def _stop_on_alarm(self) -> None:
        if (alarm := self.reducer.alarm()) is not None:
            with self.b.when(alarm, rarely=True):
                self.b.finish(1)
