"""Byte-addressed pointers. No access assumes any alignment, except the atomic ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from llvmlite import ir

from lanewise._core.dtypes import I64, U8, U16, DType, integer
from lanewise._ir.arithmetic import maximum, minimum
from lanewise._ir.convert import convert
from lanewise._ir.values import MASK, Operand, Value, hide, llvm_type

if TYPE_CHECKING:
    from lanewise._ir.builder import Builder

POINTER = ir.PointerType()


def _first_lanes(count: Value, like: Value) -> Value:
    """A mask. Any count will do: it is clamped before it is narrowed to the lanes' own width."""
    numbers = like.builder.iota(integer(min(like.dtype.bits, 32), signed=True), like.lanes)
    return numbers < convert(maximum(minimum(count, like.lanes), 0), numbers.dtype)


class Pointer:
    def __init__(self, builder: Builder, handle: Any) -> None:
        self.builder = builder
        self.handle = handle

    def like(self, handle: Any) -> Pointer:
        return Pointer(self.builder, handle)

    def __add__(self, offset: Operand) -> Pointer:
        index = self.builder.index(offset).handle
        return self.like(self.builder.emit.gep(self.handle, [index], source_etype=ir.IntType(8)))

    def __sub__(self, other: Pointer) -> Value:
        return self.address - other.address

    @property
    def address(self) -> Value:
        """For comparisons only: LLVM may assume that an integer does not reach memory."""
        return Value(self.builder, self.builder.emit.ptrtoint(self.handle, llvm_type(I64)), I64)

    def if_else(self, condition: Value, other: Pointer) -> Pointer:
        return self.like(self.builder.emit.select(condition.handle, self.handle, other.handle))

    def opaque(self) -> Pointer:
        """The same pointer, hidden from the optimiser.

        LLVM otherwise computes every address derived from it ahead of the loop and spills them.
        """
        return self.like(hide(self.builder, self.handle))

    def load(self, dtype: DType, lanes: int = 1) -> Value:
        handle = self.builder.emit.load(self.handle, align=1, typ=llvm_type(dtype, lanes))
        return Value(self.builder, handle, dtype, lanes)

    def load_pointer(self) -> Pointer:
        return self.like(self.builder.emit.load(self.handle, align=1, typ=POINTER))

    def store(self, value: Value | Pointer) -> None:
        self.builder.emit.store(value.handle, self.handle, align=1)

    def load_first(self, dtype: DType, lanes: int, count: Value) -> Value:
        """Loads the first `count` lanes, which is at least 1. Any others are zero."""
        builder, size = self.builder, lanes * dtype.itemsize
        if builder.target.has_masks and lanes > 1:
            return self._load_masked(dtype, lanes, count)
        # Aligning it aligns the whole frame, so that spilled registers straddle no cache lines.
        spill, source = builder.stack(size, 64), builder.variable(self)
        with builder.when(count < lanes):
            spill.store(builder.constant(0, U8, size))
            spill.copy_short(self, count * dtype.itemsize, size // 2, dtype.itemsize)
            source.value = spill
        return source.value.load(dtype, lanes)

    def store_first(self, value: Value, count: Value) -> None:
        """Stores the first `count` lanes, or all if there are fewer. `count` is at least 1."""
        if value.lanes == 1:
            self.store(value)
            return
        builder, size = self.builder, value.dtype.itemsize
        whole, partial = builder.branch(count >= value.lanes)
        with whole:
            self.store(value)
        with partial:
            if builder.target.has_masks:
                self._store_masked(value, count)
            else:
                # AVX2's masked store is microcoded on AMD, and has no 8- or 16-bit form.
                spill = builder.stack(value.lanes * size)
                spill.store(value)
                self.copy_short(spill, count * size, value.lanes * size // 2, size)

    def copy_short(self, source: Pointer, size: Value, widest: int, narrowest: int) -> None:
        """Copies `narrowest` to 2 * `widest` bytes as two moves, which may overlap."""

        def two_moves() -> None:
            # NEON has no vector of two bytes, and would take it apart.
            dtype, lanes = (U16, 1) if widest == 2 else (U8, widest)
            for offset in (self.builder.index(0), size - widest):
                (self + offset).store((source + offset).load(dtype, lanes))

        if widest <= narrowest:
            two_moves()
            return
        long_enough, shorter = self.builder.branch(size >= widest)
        with long_enough:
            two_moves()
        with shorter:
            self.copy_short(source, size, widest // 2, narrowest)

    def copy(self, source: Pointer, size: Value) -> None:
        """Copies any number of bytes, between places that do not overlap."""
        builder, width = self.builder, self.builder.target.lanes(8)
        long_enough, shorter = builder.branch(size >= width)
        with long_enough:
            with builder.loop(0, size - width, width) as offset:
                (self + offset).store((source + offset).load(U8, width))
            (self + (size - width)).store((source + (size - width)).load(U8, width))
        with shorter, builder.when(size > 0):
            self.copy_short(source, size, width // 2, 1)

    def clear(self, size: Value) -> None:
        """Zeroes at least `size` bytes, and less than a vector more."""
        width = self.builder.target.lanes(8)
        with self.builder.loop(0, size, width) as offset:
            (self + offset).store(self.builder.constant(0, U8, width))

    def load_before(self, end: Pointer, dtype: DType, lanes: int) -> Value:
        """Loads a vector without reading at or past `end`. Lanes from there on are arbitrary."""
        builder, size = self.builder, dtype.itemsize * lanes
        if builder.target.has_masks and lanes > 1:
            return self._load_masked(dtype, lanes, (end - self) >> dtype.itemsize.bit_length() - 1)
        spill, source = builder.stack(size), builder.variable(self)
        with builder.when(end - self < size, rarely=True):
            spill.store(builder.constant(0, U8, size))
            with builder.loop(0, end - self) as offset:
                (spill + offset).store((self + offset).load(U8))
            source.value = spill
        return source.value.load(dtype, lanes)

    def _load_masked(self, dtype: DType, lanes: int, count: Value) -> Value:
        zero = self.builder.constant(0, integer(dtype.bits, signed=False), lanes)
        operands = [self.handle, ir.IntType(32)(1), _first_lanes(count, zero).handle, zero.handle]
        name = f"llvm.masked.load.{zero.suffix}.p0"
        return zero.like(self.builder.intrinsic(name, zero.type, operands)).view(dtype)

    def _store_masked(self, value: Value, count: Value) -> None:
        operands = [value.handle, self.handle, ir.IntType(32)(1), _first_lanes(count, value).handle]
        self.builder.intrinsic(f"llvm.masked.store.{value.suffix}.p0", ir.VoidType(), operands)

    def prefetch(self, size: int = 1) -> None:
        """Starts reading the cache lines of so many bytes. It cannot fault, wherever it points."""
        read, every_level, data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
        for offset in range(0, size, 64):
            operands = [(self + offset).handle, read, every_level, data]
            self.builder.intrinsic("llvm.prefetch.p0", ir.VoidType(), operands)

    def atomic_load(self) -> Value:
        handle = self.builder.emit.load_atomic(self.handle, "seq_cst", 8, typ=llvm_type(I64))
        return Value(self.builder, handle, I64)

    def atomic(self, operation: str, operand: Operand) -> Value:
        """Applies "add", "or" or "xchg" to a 64-bit word, and returns what it held."""
        value = self.builder.index(operand)
        return value.like(
            self.builder.emit.atomic_rmw(operation, self.handle, value.handle, "seq_cst")
        )

    def compare_and_swap(self, expected: Operand, desired: Operand) -> Value:
        """Whether the 64-bit word held `expected`, in which case it now holds `desired`."""
        builder = self.builder
        old, new = builder.index(expected).handle, builder.index(desired).handle
        outcome = builder.emit.cmpxchg(self.handle, old, new, "seq_cst", "seq_cst")
        return Value(builder, builder.emit.extract_value(outcome, 1), MASK)
