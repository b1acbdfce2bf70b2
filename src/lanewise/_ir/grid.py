"""Functions that a grid of GPU threads runs, and every instruction that only a GPU has.

For a CPU target the same body becomes a loop over each block's threads, which is how it is tested.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from llvmlite import ir

from lanewise._core.dtypes import F16, F32, I32, I64, U32, DType, integer
from lanewise._core.target import Target
from lanewise._ir.arithmetic import select, unordered
from lanewise._ir.builder import Builder, Pointer, Variable
from lanewise._ir.convert import convert, half_type
from lanewise._ir.values import POINTER, Operand, Value, llvm_type

_GLOBAL, _SHARED = 1, 3  # NVPTX's address spaces.


class _ByValue(ir.ArgumentAttributes):  # type: ignore[misc]
    size = 0

    def _to_list(self, typ: Any) -> list[str]:
        return [f"byval([{self.size} x i8])", "align 8"]


class Memory(Pointer):
    """A pointer whose accesses are aligned to their size, or to `alignment` if that is less."""

    def __init__(self, builder: GridBuilder, handle: Any, alignment: int) -> None:
        super().__init__(builder, handle)
        self.grid, self.alignment = builder, alignment

    def __add__(self, offset: Operand) -> Memory:
        return Memory(self.grid, super().__add__(offset).handle, self.alignment)

    def aligned(self, alignment: int) -> Memory:
        return Memory(self.grid, self.handle, alignment)

    def load(self, dtype: DType, lanes: int = 1) -> Value:
        size = dtype.itemsize * lanes
        held, count = (U32, size // 4) if dtype.bits < 32 and size >= 4 else (dtype, lanes)
        handle = self.grid.emit.load(
            self.handle, align=self._align(size), typ=llvm_type(held, count)
        )
        return Value(self.grid, handle, held, count).view(dtype)

    def load_if(self, condition: Value | None, otherwise: Value) -> Value:
        """Load if the condition holds or is None. Else give `otherwise`, touching no memory."""
        if condition is None:
            return self.load(otherwise.dtype, otherwise.lanes)
        result = Variable(otherwise)
        with self.grid.when(condition):
            result.value = self.load(otherwise.dtype, otherwise.lanes)
        return result.value

    def store(self, value: Value | Pointer) -> None:
        assert isinstance(value, Value)
        size = value.dtype.itemsize * value.lanes
        held = value.view(U32) if value.dtype.bits < 32 and size >= 4 else value
        self.grid.emit.store(held.handle, self.handle, align=self._align(size))

    def update(self, operation: str, value: Value) -> Value:
        """Apply an atomic integer "add" or "umax", and return the previous value."""
        self._align(value.dtype.itemsize)
        emit = self.grid.emit
        return value.like(emit.atomic_rmw(operation, self.handle, value.handle, "monotonic"))

    def _align(self, size: int) -> int:
        alignment = min(size, self.alignment)
        if not self.grid.is_gpu:
            self.grid.misaligned.value |= self.address & alignment - 1
        return alignment


class GridBuilder(Builder):
    """Emits a kernel whose one argument is `size` bytes of parameters.

    On a CPU it is `f(parameters, shared, first_block, last_block, scramble)`, which runs threads
    in the order of their numbers xor `scramble`, and returns whether an access was misaligned.
    `shared[n // 16]` is the address of the array that the PTX calls `shared<n>`.
    """

    def __init__(
        self, target: Target, name: str, *, threads: int, size: int, index_type: DType
    ) -> None:
        self.is_gpu = on_gpu = target.device == "cuda"
        super().__init__(
            target, name, pointers=2 - on_gpu, integers=0 if on_gpu else 3, returns=not on_gpu
        )
        self.threads, self.index_type, self._blocks = threads, index_type, ExitStack()
        self._has_begun, self._shared_bytes = False, 0
        self.arguments = Memory(self, self.pointers[0].handle, 8)
        if on_gpu:
            # The block's size is not declared: ptxas would then spill to fit more blocks in.
            self._function.calling_convention = "ptx_kernel"
            self.arguments.handle.attributes = passing = _ByValue()
            passing.size = size
            self.block = self._register("ctaid.x")
        else:
            self.misaligned = Variable(self.constant(0))
            first, last = (convert(edge, index_type) for edge in self.integers[:2])
            self.block = self._blocks.enter_context(self.loop(first, last))

    def index(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand, self.index_type)

    @contextmanager
    def phase(self) -> Iterator[Value]:
        """Emit the code between two barriers, given the thread's number. Only memory persists."""
        if self.is_gpu:
            if self._has_begun:
                operands = [self.constant(0, I32).handle]
                self.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", ir.VoidType(), operands)
            self._has_begun = True
            yield self._register("tid.x")
        else:
            with self.loop(0, self.threads) as number:
                yield number ^ convert(self.integers[2], self.index_type)

    def shared(self, size: int) -> Memory:
        """Bytes that a block's threads share. They start with arbitrary contents."""
        start, self._shared_bytes = self._shared_bytes, self._shared_bytes + size + -size % 16
        assert self._shared_bytes <= 48 << 10
        if not self.is_gpu:
            entry = Memory(self, self.pointers[1].handle, 8) + start // 16 * 8
            return self.memory_at(entry.load(I64), 16)
        array = ir.ArrayType(ir.IntType(8), size)
        memory = ir.GlobalVariable(self.module, array, f"shared{start}", _SHARED)
        memory.initializer, memory.linkage, memory.align = array(ir.Undefined), "internal", 16
        memory.type = ir.PointerType(addrspace=_SHARED)
        return Memory(self, self.emit.addrspacecast(memory, POINTER), 16)

    def memory_at(self, address: Value, alignment: int) -> Memory:
        if not self.is_gpu:
            return Memory(self, self.emit.inttoptr(address.handle, POINTER), alignment)
        handle = self.emit.inttoptr(address.handle, ir.PointerType(addrspace=_GLOBAL))
        return Memory(self, self.emit.addrspacecast(handle, POINTER), alignment)

    def close(self) -> Any:
        """Ends the kernel, and returns its module."""
        self._blocks.close()
        if self.is_gpu:
            self.emit.ret_void()
        else:
            self.finish(self.misaligned.value)
        return self.module

    def _register(self, name: str) -> Value:
        handle = self.intrinsic(f"llvm.nvvm.read.ptx.sreg.{name}", llvm_type(I32), [])
        return convert(Value(self, handle, U32), I64 if self.index_type == I64 else I32)


def high_product(first: Value, second: Value) -> Value:
    """The upper half of the unsigned product."""
    bits = first.dtype.bits
    a, b = (
        convert(value.view(integer(bits, signed=False)), integer(2 * bits, signed=False))
        for value in (first, second)
    )
    return convert(a * b >> bits, first.dtype)


def float_extremum(which: str, first: Value, second: Value, *, omits_nan: bool) -> Value:
    """The "max" or "min" of any floats. A GPU takes one instruction for a word of them."""
    builder, dtype, lanes = first.builder, first.dtype, first.lanes
    if builder.target.device == "cpu":
        a, b = (convert(value, F32 if dtype.bits == 16 else dtype) for value in (first, second))
        is_better = a > b if which == "max" else a < b
        keeps_first = unordered(b, b) if omits_nan else unordered(a, a)
        return select(is_better | keeps_first, first, second)
    name = f"llvm.{which}{'num' if omits_nan else 'imum'}"
    if dtype.bits > 16:
        return first.intrinsic(name, second)
    held, suffix = half_type(dtype, lanes), "f16" if dtype == F16 else "bf16"
    operands = [builder.emit.bitcast(value.handle, held) for value in (first, second)]
    result = builder.intrinsic(f"{name}.{f'v{lanes}' * (lanes > 1)}{suffix}", held, operands)
    return first.like(builder.emit.bitcast(result, first.type))
