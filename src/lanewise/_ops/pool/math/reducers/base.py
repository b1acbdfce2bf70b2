"""What every reducer offers a kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from lanewise._codegen.trees import pairwise
from lanewise._core.dtypes import F64, DType, integer
from lanewise._ir import Value, Variable, blend
from lanewise._ops.pool.math.division import Scales
from lanewise._ops.pool.reduction import AccumulatorSpec, GapParameters

State: TypeAlias = tuple[Value, ...]
NanCheck: TypeAlias = Callable[[Value], Value]


class Numbers(NamedTuple):
    """What a reducer is given at run time."""

    number: Value  # A float64: a divisor, or a norm's p.
    scales: Scales
    gaps: GapParameters | None = None


class Reducer(ABC):
    """Cells are lifted to states, states are combined, and a state is finished to a result."""

    is_associative = False  # Whether regrouping leaves every bit as it is.
    # Whether a NaN cell always shows in the state's first part, so that only that needs checking.
    keeps_nan = False

    def __init__(self, reduction: AccumulatorSpec, numbers: Numbers, lanes: int) -> None:
        self.reduction, self.numbers = reduction, numbers
        self.number, self.scales = numbers.number, numbers.scales
        self.builder = self.number.builder
        self.lanes = lanes

    @property
    def parts(self) -> tuple[DType, ...]:
        """The types in a state, which are all equally wide."""
        return (self.reduction.accumulator,) * self.reduction.parts

    @property
    def count_type(self) -> DType:
        """The type in which `finish` takes its count."""
        return self.reduction.quotient or F64

    def identity(self) -> State:
        return tuple(self.builder.constant(0, part, self.lanes) for part in self.parts)

    def padding(self) -> Value:
        """A cell that changes no result."""
        return self._cell_with_bits(0)

    def masked(self, inside: Value, cells: Value) -> Value:
        """The cells, with padding in the lanes where `inside` is zero."""
        return blend(inside, cells, self.padding())

    @abstractmethod
    def lift(self, cells: Value) -> State: ...

    @abstractmethod
    def combine(self, first: State, second: State) -> State: ...

    @abstractmethod
    def finish(self, state: State, count: Value | None) -> State:
        """One value for each output. `count` is needed only if the divisor is "counted"."""

    def fold(self, cells: Sequence[Value]) -> State:
        """Reduces cells as they were loaded."""
        return self.merge([self.lift(vector) for vector in cells])

    def fold_in_order(self, cells: Sequence[Value]) -> State:
        """As `fold`, for cells of ascending index, none of them masked."""
        return self.fold(cells)

    def merge(self, states: Sequence[State]) -> State:
        return pairwise(states, self.combine)

    def fold_checked(self, cells: Sequence[Value]) -> State:
        """As `fold`, and pass each cell through the NaN check."""
        with self.nan_check() as check:
            return self.fold([check(vector) for vector in cells])

    @contextmanager
    def nan_check(self) -> Iterator[NanCheck]:
        """Yield a function that checks cells for NaN. Every cell must pass through one."""
        yield lambda cells: cells

    def check_total(self, state: State) -> None:  # noqa: B027
        """For a kernel that leaves a state for another to finish."""

    def saw_nan(self) -> Value | None:
        """Whether a checked cell was NaN, so the results are invalid. None if NaN is handled."""
        return None

    def _cell_with_bits(self, bits: int) -> Value:
        source = self.reduction.source
        pattern = self.builder.constant(bits, integer(source.bits, signed=True), self.lanes)
        return pattern.view(source)


class Running:
    """A state that accumulates across the passes of a loop."""

    def __init__(self, reducer: Reducer, initial: State) -> None:
        self._reducer = reducer
        self._parts = [Variable(part) for part in initial]

    @property
    def state(self) -> State:
        return tuple(part.value for part in self._parts)

    @state.setter
    def state(self, new: State) -> None:
        for part, value in zip(self._parts, new, strict=True):
            part.value = value

    def add(self, state: State) -> None:
        self.state = self._reducer.combine(self.state, state)
