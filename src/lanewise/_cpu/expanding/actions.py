"""What a window holds in scratch memory, and what a cell makes of the windows that cover it."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise._core.dtypes import F32, F64, I32, I64, U32, DType, integer
from lanewise._cpu.expanding.sizing import Spec
from lanewise._cpu.pooling.generators.frame import PooledAxis
from lanewise._ir import Value, Variable, convert, maximum, minimum, select

Entry = tuple[Value, ...]
Placed = tuple[PooledAxis, Value]  # An axis, and a window's number along it.
# Takes the vectors as they were loaded, and the notes on their windows along the lanes.
Stager = Callable[[Entry, Entry], Entry]


class Term(NamedTuple):
    entry: Entry
    column: int  # Which window along the innermost pooled axis it is.


class Action(ABC):
    def __init__(self, spec: Spec, number: Value, first_index: Value) -> None:
        self.spec, self.b, self.number, self.first_index = spec, number.builder, number, first_index
        self.kind, self.dtype, self.staged, self.indices = spec.arithmetic

    @property
    @abstractmethod
    def parts(self) -> tuple[DType, ...]:
        """The types of an entry in scratch memory."""

    @property
    @abstractmethod
    def note_types(self) -> tuple[DType, ...]: ...

    @abstractmethod
    def neutral(self) -> Entry:
        """The entry for a window that does not exist."""

    @abstractmethod
    def notes(self, axis: PooledAxis, window: Value) -> Entry:
        """What staging needs to know of a window along the innermost pooled axis."""

    @abstractmethod
    def stager(self, outer: Sequence[Placed]) -> Stager:
        """For the windows at one place along the other pooled axes."""

    @abstractmethod
    def unstaged(self, loaded: Entry) -> Entry:
        """The entry for a whole window, each of whose cells will then pass through `cell`."""

    @abstractmethod
    def cell(self, terms: Sequence[Term], origin: Value, offset: Value) -> Value:
        """From a cell's windows, in row-major order. Its index is `origin + offset`."""

    def stop_if_void(self) -> None:  # noqa: B027
        """Ends the kernel with status 1 if the staged windows are not as it assumed."""


class Shares(Action):
    """It adds in the order of the general kernel, and so gives the same bits."""

    @property
    def parts(self) -> tuple[DType, ...]:
        return (self.staged,)

    note_types = parts

    def neutral(self) -> Entry:
        return (self.b.constant(0, self.staged, self.spec.lanes),)

    def notes(self, axis: PooledAxis, window: Value) -> Entry:
        divisor = self.number.view(F64) if self.kind == "share" else _count(axis, window)
        return (convert(divisor, self.staged),)

    def stager(self, outer: Sequence[Placed]) -> Stager:
        counts = [_count(*placed) for placed in outer if self.kind != "share"]
        count = convert(functools.reduce(operator.mul, counts, self.b.constant(1)), self.staged)
        return lambda dy, notes: self._share(dy, notes[0] * count)

    def unstaged(self, loaded: Entry) -> Entry:
        cells = self.b.constant(math.prod(size for size, _ in self.spec.windows))
        divisor = self.number.view(F64) if self.kind == "share" else cells
        return self._share(loaded, convert(divisor, self.staged))

    def _share(self, loaded: Entry, count: Value) -> Entry:
        # Adding zero turns -0 into 0, as a sum that starts from zero would.
        return (convert(loaded[0], self.staged) / count + 0.0,)

    def cell(self, terms: Sequence[Term], origin: Value, offset: Value) -> Value:
        by_column = operator.attrgetter("column")
        columns = itertools.groupby(sorted(terms, key=by_column), by_column)
        return convert(_sum([_sum([t.entry[0] for t in each]) for _, each in columns]), self.dtype)


class Winners(Action):
    """Each index must be a cell of its own window, so a comparison can stand in for a scatter."""

    def __init__(self, spec: Spec, number: Value, first_index: Value) -> None:
        super().__init__(spec, number, first_index)
        self._strays = Variable(self.b.constant(0, U32, spec.lanes))
        self._all_bits = Variable(self.b.constant(0, I64, spec.lanes))

    @property
    def parts(self) -> tuple[DType, ...]:
        return self.staged, U32

    @property
    def note_types(self) -> tuple[DType, ...]:
        return U32, U32

    def neutral(self) -> Entry:
        lanes = self.spec.lanes
        return self.b.constant(0, self.staged, lanes), self.b.constant(-1, U32, lanes)

    def notes(self, axis: PooledAxis, window: Value) -> Entry:
        """Its first cell, and how far its last is from that."""
        start = axis.start(window)
        first, stop = maximum(start, 0), minimum(start + axis.extent, axis.length)
        return convert(first, U32), convert(stop - 1 - first, U32)

    def stager(self, outer: Sequence[Placed]) -> Stager:
        lines = [self.first_index]
        for (axis, window), (size, _) in zip(outer, self.spec.windows, strict=False):
            cells = [axis.clamp(axis.start(window) + tap) for tap in range(size)]
            lines = [line + cell * axis.index_step for line in lines for cell in cells]
        starts = [convert(line, U32).splat(self.spec.lanes) for line in lines]

        def stage(loaded: Entry, notes: Entry) -> Entry:
            (value, index), (first, reach) = self._narrowed(loaded), notes
            distance = functools.reduce(minimum, [index - first - start for start in starts])
            self._strays.value |= maximum(distance, reach) ^ reach
            return value, index

        return stage

    def unstaged(self, loaded: Entry) -> Entry:
        self._strays.value += 1  # Until one of its cells claims it.
        return self._narrowed(loaded)

    def _narrowed(self, loaded: Entry) -> Entry:
        value, wide = loaded
        if wide.dtype.bits == 64:
            self._all_bits.value |= wide.view(I64)
        index = convert(wide, I32).view(U32)
        if self.kind == "store":
            return value.view(self.staged), index
        return convert(value, self.staged) + 0.0, index

    def cell(self, terms: Sequence[Term], origin: Value, offset: Value) -> Value:
        hits = [((index - origin).fenced().equals(offset), value) for (value, index), _ in terms]
        for is_hit, _ in [] if self.spec.is_staged else hits:
            strays = self._strays.value
            if self.b.target.has_masks:  # The fence keeps it one masked instruction.
                self._strays.value = select(is_hit, (strays - 1).fenced(), strays)
            else:
                self._strays.value = strays + select(is_hit, strays.constant(-1), 0)
        if self.kind == "store":
            cell = convert(self.number, integer(self.dtype.bits, signed=False))
            for is_hit, value in hits:
                cell = select(is_hit, value, cell)
            return cell
        # Two float32 add up to the same in float32 as in float64.
        wide = F64 if self.dtype == F32 and len(hits) > 2 else self.staged
        total = _sum([convert(select(is_hit, value, 0).fenced(), wide) for is_hit, value in hits])
        return convert(total, self.dtype)

    def stop_if_void(self) -> None:
        is_void = (
            self._strays.value.differs(0).any() | (self._all_bits.value >> 31).differs(0).any()
        )
        with self.b.when(is_void, rarely=True):
            self.b.finish(1)


def _count(axis: PooledAxis, window: Value) -> Value:
    return axis.counted(axis.start(window), axis.start(window) + axis.extent)


def _sum(terms: Sequence[Value]) -> Value:
    return functools.reduce(operator.add, terms)
