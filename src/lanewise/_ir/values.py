"""Typed scalars and vectors whose Python operators emit instructions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from llvmlite import ir

from lanewise._core.dtypes import F32, F64, DType, integer

if TYPE_CHECKING:
    from lanewise._ir.builder import Builder

MASK = DType("mask", "uint", 1)
Operand: TypeAlias = "Value | float"


def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    """16-bit floats are carried as their bits: LLVM's own would become library calls."""
    element = {F32: ir.FloatType(), F64: ir.DoubleType()}.get(dtype) or ir.IntType(dtype.bits)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def hide(builder: Builder, handle: Any) -> Any:
    """Passes a pointer or an integer through an empty piece of assembly."""
    copy = ir.InlineAsm(ir.FunctionType(handle.type, [handle.type]), "", "=r,0")
    return builder.emit.call(copy, [handle], attrs=("readnone", "nounwind"))


def matched(first: Operand, second: Operand) -> tuple[Value, Value]:
    """Gives both operands one type: numbers become constants, scalars are broadcast."""
    if not isinstance(first, Value):
        assert isinstance(second, Value)
        return second.constant(first), second
    if not isinstance(second, Value):
        return first, first.constant(second)
    assert first.dtype == second.dtype, f"{first.dtype} meets {second.dtype}"
    lanes = max(first.lanes, second.lanes)
    return first.splat(lanes), second.splat(lanes)


class Value:
    """One SSA value. A scalar is a value with one lane."""

    def __init__(self, builder: Builder, handle: Any, dtype: DType, lanes: int = 1) -> None:
        self.builder = builder
        self.handle = handle
        self.dtype = dtype
        self.lanes = lanes

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only when the kernel runs; use Builder.when")

    def like(self, handle: Any, dtype: DType | None = None) -> Value:
        return Value(self.builder, handle, dtype or self.dtype, self.lanes)

    def constant(self, number: float) -> Value:
        return self.builder.constant(number, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, f"{self.lanes} lanes meet {lanes}"
        emit, index = self.builder.emit, ir.IntType(32)
        empty = ir.Constant(llvm_type(self.dtype, lanes), ir.Undefined)
        first = emit.insert_element(empty, self.handle, index(0))
        everywhere = emit.shuffle_vector(first, empty, ir.VectorType(index, lanes)([0] * lanes))
        return Value(self.builder, everywhere, self.dtype, lanes)

    def view(self, dtype: DType) -> Value:
        """The same bits as lanes of another type."""
        lanes = self.lanes * self.dtype.bits // dtype.bits
        handle = self.builder.emit.bitcast(self.handle, llvm_type(dtype, lanes))
        return Value(self.builder, handle, dtype, lanes)

    def opaque(self) -> Value:
        """The same scalar, with its origin hidden from the optimiser."""
        return self.like(hide(self.builder, self.handle))

    def fenced(self) -> Value:
        """The same vector. LLVM will not move or merge shuffles across it, as it does at a loss."""
        if self.lanes * self.dtype.bits < 128 or self.builder.target.device != "cpu":
            return self
        floats = self if self.dtype == F64 else self.view(F32)
        return floats.intrinsic("llvm.arithmetic.fence").view(self.dtype)

    def any(self) -> Value:
        """Whether any lane of a mask is set."""
        return self.view(integer(self.lanes, signed=False)).differs(0)

    def intrinsic(self, name: str, *others: Value) -> Value:
        """Calls an LLVM intrinsic whose operands and result all have this value's type."""
        operands = [value.handle for value in (self, *others)]
        return self.like(self.builder.intrinsic(f"{name}.{self.suffix}", self.type, operands))

    @property
    def type(self) -> Any:
        return self.handle.type

    @property
    def suffix(self) -> str:
        """How this type is spelled in the name of an overloaded intrinsic."""
        element = f"{'f' if self.dtype in (F32, F64) else 'i'}{self.dtype.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def _binary(self, other: Operand, on_ints: str, on_floats: str = "") -> Value:
        left, right = matched(self, other)
        instruction = getattr(self.builder.emit, on_floats if self.dtype.is_float else on_ints)
        return left.like(instruction(left.handle, right.handle))

    def _compare(self, relation: str, other: Operand) -> Value:
        left, right = matched(self, other)
        emit = self.builder.emit
        if self.dtype.is_float:
            compare = emit.fcmp_ordered
        else:
            compare = emit.icmp_signed if self.dtype.is_signed else emit.icmp_unsigned
        return left.like(compare(relation, left.handle, right.handle), MASK)

    def __add__(self, other: Operand) -> Value:
        return self._binary(other, "add", "fadd")

    def __sub__(self, other: Operand) -> Value:
        return self._binary(other, "sub", "fsub")

    def __mul__(self, other: Operand) -> Value:
        return self._binary(other, "mul", "fmul")

    def __truediv__(self, other: Operand) -> Value:
        return self._binary(other, "", "fdiv")

    def __floordiv__(self, other: Operand) -> Value:
        """Unsigned division, so neither operand may be negative."""
        return self._binary(other, "udiv")

    def __mod__(self, other: Operand) -> Value:
        return self._binary(other, "urem")

    def __and__(self, other: Operand) -> Value:
        return self._binary(other, "and_")

    def __or__(self, other: Operand) -> Value:
        return self._binary(other, "or_")

    def __xor__(self, other: Operand) -> Value:
        return self._binary(other, "xor")

    def __lshift__(self, other: Operand) -> Value:
        return self._binary(other, "shl")

    def __rshift__(self, other: Operand) -> Value:
        return self._binary(other, "ashr" if self.dtype.is_signed else "lshr")

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Value:
        return self.constant(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.constant(other) / self

    def __neg__(self) -> Value:
        emit = self.builder.emit
        return self.like(emit.fneg(self.handle)) if self.dtype.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("llvm.fabs")

    def __invert__(self) -> Value:
        return self ^ -1

    def __lt__(self, other: Operand) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Value:
        return self._compare("==", other)

    def differs(self, other: Operand) -> Value:
        return self._compare("!=", other)
