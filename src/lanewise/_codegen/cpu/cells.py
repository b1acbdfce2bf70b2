"""Typed pointers into the inputs, the outputs and scratch memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.dtypes import DType
from lanewise._ir import Operand, Pointer, Value, store_first


class Cells(NamedTuple):
    """A position in several parallel arrays: the parts of a state, or a kernel's outputs."""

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
            store_first(pointer, value, count)

    def _arrays(self) -> zip[tuple[Pointer, DType]]:
        return zip(self.pointers, self.dtypes, strict=True)


class Source(NamedTuple):
    """A typed pointer into one array."""

    pointer: Pointer
    dtype: DType
    position: Operand = 0  # The cell's index in its plane, for `return_indices`.

    def at(self, elements: Operand) -> Source:
        return self._replace(pointer=self.pointer + elements * self.dtype.itemsize)

    def opaque(self) -> Source:
        return self._replace(pointer=self.pointer.opaque())

    def load(self, lanes: int) -> Value:
        return self.pointer.load(self.dtype, lanes)

    def store(self, value: Value) -> None:
        self.pointer.store(value)
