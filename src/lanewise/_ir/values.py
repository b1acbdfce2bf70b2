"""Typed scalars and vectors whose Python operators emit instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

from llvmlite import ir

from lanewise._core.dtypes import F32, F64, I64, DType, integer
from lanewise._core.target import Target

POINTER = ir.PointerType()
MASK = DType("mask", "uint", 1)
Operand: TypeAlias = "Value | float"


def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    """The LLVM type. 16-bit floats are integers here: LLVM's own would need library calls."""
    element = {F32: ir.FloatType(), F64: ir.DoubleType()}.get(dtype) or ir.IntType(dtype.bits)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def hide(builder: Emitter, handle: Any) -> Any:
    """Hide a pointer or an integer from the optimiser, by an empty piece of assembly."""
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


class Emitter:
    """The part of a `Builder` that values need: constants, intrinsics and branches."""

    def __init__(self, target: Target, function: Any) -> None:
        self.target, self.module, self._function = target, function.module, function
        self._prologue = ir.IRBuilder(function.append_basic_block())
        self.emit = ir.IRBuilder(function.append_basic_block())
        self._prologue.position_before(self._prologue.branch(self.emit.block))

    def constant(self, number: float, dtype: DType = I64, lanes: int = 1) -> Value:
        return self.vector([number] * lanes, dtype)

    def vector(self, numbers: Sequence[float], dtype: DType) -> Value:
        assert dtype in (F32, F64) or not dtype.is_float, "16-bit floats have no constants"
        literals = [float(n) if dtype.is_float else int(n) for n in numbers]
        handle = llvm_type(dtype, len(numbers))(literals if len(numbers) > 1 else literals[0])
        return Value(self, handle, dtype, len(numbers))

    def iota(self, dtype: DType, lanes: int) -> Value:
        return self.vector(range(lanes), dtype)

    def index(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand)

    def allocate(self, llvm: Any) -> Any:
        slot = self._prologue.alloca(llvm)
        slot.type = POINTER
        return slot

    def intrinsic(self, name: str, result: Any, operands: Sequence[Any]) -> Any:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.emit.call(function, operands)

    def when(self, condition: Value, *, rarely: bool = False) -> AbstractContextManager[Any]:
        block: AbstractContextManager[Any] = self.emit.if_then(
            condition.handle, likely=False if rarely else None
        )
        return block

    def branch(
        self, condition: Value, *, usually: bool = False
    ) -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
        """The two sides of an if-else, to be entered one after the other."""
        taken, not_taken, after = (self._function.append_basic_block() for _ in range(3))
        jump = self.emit.cbranch(condition.handle, taken, not_taken)
        if usually:
            jump.set_weights([99, 1])
        return self._block(taken, after, after), self._block(not_taken, after, after)

    def repeat_while(self, condition: Callable[[], Value]) -> AbstractContextManager[None]:
        test, body, after = (self._function.append_basic_block() for _ in range(3))
        self.emit.branch(test)
        self.emit.position_at_end(test)
        self.emit.cbranch(condition().handle, body, after)
        return self._block(body, then=test, resume=after)

    @contextmanager
    def _block(self, block: Any, then: Any, resume: Any) -> Iterator[None]:
        self.emit.position_at_end(block)
        yield
        if not self.emit.block.is_terminated:
            self.emit.branch(then)
        self.emit.position_at_end(resume)


def _binary(on_ints: str, on_floats: str = "") -> Callable[[Value, Operand], Value]:
    """The operator method that emits one of these instructions."""

    def method(self: Value, other: Operand) -> Value:
        left, right = matched(self, other)
        instruction = getattr(self.builder.emit, on_floats if self.dtype.is_float else on_ints)
        return left.like(instruction(left.handle, right.handle))

    return method


def _comparison(relation: str) -> Callable[[Value, Operand], Value]:
    """The method that compares by this relation. Every comparison with a NaN is false."""

    def method(self: Value, other: Operand) -> Value:
        (left, right), emit = matched(self, other), self.builder.emit
        on_ints = emit.icmp_signed if self.dtype.is_signed else emit.icmp_unsigned
        compare = emit.fcmp_ordered if self.dtype.is_float else on_ints
        return left.like(compare(relation, left.handle, right.handle), MASK)

    return method


class Value:
    """One SSA value. A scalar is a value with one lane."""

    def __init__(self, builder: Emitter, handle: Any, dtype: DType, lanes: int = 1) -> None:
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
        """The same vector, behind a fence that stops LLVM moving or merging shuffles at a loss."""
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

    __add__, __sub__ = _binary("add", "fadd"), _binary("sub", "fsub")
    __mul__, __truediv__ = _binary("mul", "fmul"), _binary("", "fdiv")
    # Integer division is unsigned, so neither operand may be negative.
    __floordiv__, __mod__ = _binary("udiv"), _binary("urem")
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    __lshift__ = _binary("shl")
    __radd__ = __add__
    __rmul__ = __mul__

    def __rshift__(self, other: Operand) -> Value:
        return _binary("ashr" if self.dtype.is_signed else "lshr")(self, other)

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

    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")
