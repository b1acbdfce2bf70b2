"""What every pooling kernel starts from: its arrays, its axes, its reducer and its tasks."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS
from lanewise._codegen.cpu.axes import PooledAxis
from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._codegen.cpu.tasks import Kernel
from lanewise._codegen.trees import product
from lanewise._core.dtypes import DType
from lanewise._core.target import Target
from lanewise._ir import Operand, Value, convert
from lanewise._ops.pool.cpu.problem import PoolParameters, PoolSpec
from lanewise._ops.pool.math.division import Scales
from lanewise._ops.pool.math.reducers import Located, Numbers, make_reducer
from lanewise._runtime.parameters import CpuOutline


class PoolKernel(Kernel):
    """Reads the common parameters. A generator gets `PoolSpec.strategy`, and reads `slots.own`."""

    def __init__(self, outline: CpuOutline, target: Target) -> None:
        super().__init__(outline, target)
        spec: PoolSpec = outline.spec
        p: PoolParameters = self.read(self.slots._replace(own=None))
        self.spec, self.lanes, self.reduction = spec.strategy, spec.lanes, spec.reduction
        self.channels, self.batch, self.axes = p.channels, p.batch, [*map(PooledAxis, p.pooled)]
        numbers = Numbers(p.number, Scales(*p.scales), p.gaps)
        self.reducer = make_reducer(spec.reduction, numbers, spec.lanes)
        self.source = Source(self.array(0), spec.reduction.source, p.first_index)
        dtypes = tuple(filter(None, (spec.reduction.result, spec.reduction.index_type)))
        self.result = Cells(tuple(self.array(1 + i) for i in range(len(dtypes))), dtypes)
        self.source_end = self.source.at(p.extent).pointer

    @property
    def is_counted(self) -> bool:
        return self.reduction.divisor == "counted"

    @property
    def batch_totals(self) -> list[Value]:
        return [axis.total for axis in self.batch]

    def plane(self, indices: Sequence[Value]) -> tuple[Source, Cells]:
        source, result = self.source, self.result
        for axis, index in zip(self.batch, indices, strict=True):
            source = source.at(index * axis.source_step)
            result = result.at(index * axis.result_step)
        return source, result

    def count(self, *factors: Value) -> Value | None:
        """The divisor from each axis's count of cells, or None if the reducer needs none."""
        if not self.is_counted:
            return None
        return product([convert(factor, self.reducer.count_type) for factor in factors])

    def locate(
        self,
        cells: Value,
        line: Source,
        element: Operand | None = None,
        channels: int = 1,
        order: Sequence[int] = (),
    ) -> Value:
        """Attach each lane's index to the cells, if the reducer tracks indices.

        Without `element`, all lanes are at the line's position. With it, they run along the line
        from there, consecutively or in the given `order`.
        """
        if not self.reduction.index_type:
            return cells
        dtype = self.reducer.parts[1]
        positions = convert(self.index(line.position), dtype).splat(cells.lanes)
        if element is not None:
            steps = self.vector(order or range(cells.lanes), dtype)
            elements = convert(self.index(element), dtype) + steps
            positions += elements // channels * convert(self.axes[-1].index_step, dtype)
        return Located(cells, positions)

    def count_or_shift(self, first_cell: Value, *counts: Value) -> Value | None:
        """The last argument of `Reducer.finish`: the index of `first_cell`, or else the divisor."""
        if self.reduction.index_type:
            return first_cell * self.axes[-1].index_step
        return self.count(*counts)

    def reserve(self, elements: Operand, parts: tuple[DType, ...] = ()) -> Cells:
        """Take room for `elements` states from the scratch memory: by default, the reducer's."""
        parts = parts or self.reducer.parts
        return Cells(tuple(self.take(elements * part.itemsize) for part in parts), parts)

    def tasks(self, counts: Sequence[Value]) -> AbstractContextManager[list[Value]]:
        """Also return status 1 after a run of tasks in which the reducer saw a NaN."""
        return self.walk(self.integers[0], self.integers[1], counts, self._stop_on_nan)

    def _stop_on_nan(self) -> None:
        if (saw_nan := self.reducer.saw_nan()) is not None:
            with self.when(saw_nan, rarely=True):
                self.finish(1)


def store_count(
    k: PoolKernel, counts: Source, output: Value, channels: int, counted: Value
) -> None:
    """Store an output's divisor once for each channel. Outputs must come in ascending order."""
    count = k.count(counted)
    assert count is not None
    # The copies past the last output keep an unused lane from dividing by zero.
    counts.at(output * channels).store(count.splat(max(k.lanes, FEW_CHANNELS)))
