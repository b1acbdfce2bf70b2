"""What every reducer offers a kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

from lanewise._core.dtypes import F64, DType, integer
from lanewise._core.reduction import Reduction
from lanewise._ir import Value, blend
from lanewise._math.quantized import Scales

State: TypeAlias = tuple[Value, ...]
Inspect: TypeAlias = Callable[[Value], Value]
Item = TypeVar("Item")


def pairwise(items: Sequence[Item], combine: Callable[[Item, Item], Item]) -> Item:
    """Combines in a balanced tree: the shortest dependency chain, and the least rounding."""
    if len(items) == 1:
        return items[0]
    half = (len(items) + 1) // 2
    return combine(pairwise(items[:half], combine), pairwise(items[half:], combine))


class Reducer(ABC):
    """Cells are lifted to states, states are combined, and a state is finished to a result."""

    is_associative = False  # Whether regrouping leaves every bit as it is.
    # Whether inspecting the first part of a window's state is as good as inspecting its cells.
    shows_nan = False

    def __init__(self, reduction: Reduction, number: Value, scales: Scales, lanes: int) -> None:
        self.reduction = reduction
        self.number = number
        self.scales = scales
        self.builder = number.builder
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

    def absorb(self, cells: Sequence[Value]) -> State:
        with self.inspection() as inspect:
            return self.fold([inspect(vector) for vector in cells])

    @contextmanager
    def inspection(self) -> Iterator[Inspect]:
        """Every cell that a launch reads must pass through one of these, at least once."""
        yield lambda cells: cells

    def alarm(self) -> Value | None:
        """Whether the cells inspected so far broke an assumption, so that the results are void."""
        return None

    def _cell_with_bits(self, bits: int) -> Value:
        source = self.reduction.source
        pattern = self.builder.constant(bits, integer(source.bits, signed=True), self.lanes)
        return pattern.view(source)
