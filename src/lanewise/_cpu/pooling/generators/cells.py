"""Typed positions in the input, the outputs and the scratch memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.dtypes import DType
from lanewise._ir import Operand, Pointer, Value, Variable
from lanewise._math.reducers import Reducer, State


class Cells(NamedTuple):
    """One position in parallel arrays: the parts of a state, or a kernel's outputs."""

    pointers: tuple[Pointer, ...]
    dtypes: tuple[DType, ...]

    def at(self, elements: Operand) -> Cells:
        moved = (pointer + elements * dtype.itemsize for pointer, dtype in self._arrays())
        return Cells(tuple(moved), self.dtypes)

    def opaque(self) -> Cells:
        return Cells(tuple(pointer.opaque() for pointer in self.pointers), self.dtypes)

    def if_else(self, condition: Value, other: Cells) -> Cells:
        pairs = zip(self.pointers, other.pointers, strict=True)
        return Cells(tuple(own.if_else(condition, theirs) for own, theirs in pairs), self.dtypes)

    def load(self, lanes: int) -> tuple[Value, ...]:
        return tuple(pointer.load(dtype, lanes) for pointer, dtype in self._arrays())

    def store(self, values: Sequence[Value]) -> None:
        for pointer, value in zip(self.pointers, values, strict=True):
            pointer.store(value)

    def store_first(self, values: Sequence[Value], count: Value) -> None:
        for pointer, value in zip(self.pointers, values, strict=True):
            pointer.store_first(value, count)

    def _arrays(self) -> zip[tuple[Pointer, DType]]:
        return zip(self.pointers, self.dtypes, strict=True)


class Source(NamedTuple):
    """One place in the input, or in a table."""

    pointer: Pointer
    dtype: DType
    position: Operand = 0  # Its index in the plane, by the axes that it was moved along.

    def at(self, elements: Operand) -> Source:
        return self._replace(pointer=self.pointer + elements * self.dtype.itemsize)

    def opaque(self) -> Source:
        return self._replace(pointer=self.pointer.opaque())

    def load(self, lanes: int) -> Value:
        return self.pointer.load(self.dtype, lanes)


class Running:
    """A state that grows in registers."""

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
