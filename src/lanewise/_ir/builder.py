"""One function under construction: its arguments, pointers, variables and loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from llvmlite import ir

from lanewise._core.dtypes import I32, I64, DType
from lanewise._core.target import Target
from lanewise._ir.arithmetic import minimum
from lanewise._ir.values import MASK, POINTER, Emitter, Operand, Value, hide, llvm_type

Held = TypeVar("Held", Value, "Pointer")


class _Attributes(ir.FunctionAttributes):  # type: ignore[misc]
    # Without "no-builtins", LLVM turns a loop that fills or copies into a call to libc.
    _known = frozenset(['"no-builtins"', "nounwind", "noinline"])


class _Callee(NamedTuple):
    """What llvmlite needs to call through an untyped pointer."""

    function_type: Any
    get_reference: Callable[[], str]
    type: Any = POINTER


class Variable(Generic[Held]):
    """A value that can change. LLVM keeps it in a register."""

    def __init__(self, initial: Held) -> None:
        self._model: Held = initial
        self._slot = initial.builder.allocate(initial.handle.type)
        self.value = initial

    @property
    def value(self) -> Held:
        model = self._model
        return model.like(model.builder.emit.load(self._slot, typ=model.handle.type))

    @value.setter
    def value(self, new: Held) -> None:
        assert new.handle.type == self._model.handle.type
        new.builder.emit.store(new.handle, self._slot)


class Pointer:
    """A byte address. No access assumes any alignment, except the atomic ones."""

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
        """The address as an integer, for comparisons only: LLVM assumes it reaches no memory."""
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


class Builder(Emitter):
    """Emits a function whose arguments are pointers and int64s, and whose result is one word."""

    def __init__(
        self,
        target: Target,
        name: str,
        *,
        pointers: int,
        integers: int = 0,
        module: Any = None,
        returns: bool = True,
    ) -> None:
        module = module or ir.Module(context=ir.Context())
        word = llvm_type(I64)
        arguments = [POINTER] * pointers + [word] * integers
        signature = ir.FunctionType(word if returns else ir.VoidType(), arguments)
        super().__init__(target, ir.Function(module, signature, name))
        self._function.attributes = _Attributes(sorted(_Attributes._known))
        self.pointers = [Pointer(self, handle) for handle in self._function.args[:pointers]]
        self.integers = [Value(self, handle, I64) for handle in self._function.args[pointers:]]

    @staticmethod
    def of(value: Value) -> Builder:
        """The builder that made a value."""
        assert isinstance(value.builder, Builder)
        return value.builder

    def table(self, numbers: Sequence[float], dtype: DType) -> Pointer:
        """A constant array."""
        array = ir.ArrayType(llvm_type(dtype), len(numbers))
        table = ir.GlobalVariable(self.module, array, f"table{len(self.module.globals)}")
        table.initializer = array([float(n) if dtype.is_float else int(n) for n in numbers])
        table.global_constant, table.linkage, table.align = True, "private", 64
        table.type = POINTER
        return Pointer(self, table)

    def stack(self, size: int, alignment: int = 16) -> Pointer:
        slot = self.allocate(ir.ArrayType(ir.IntType(8), size))
        slot.align = alignment
        return Pointer(self, slot)

    def call(
        self, function: Pointer | Builder, *arguments: Pointer | Operand, result: DType = I64
    ) -> Value:
        return Value(self, self._call(function, arguments, llvm_type(result)), result)

    def call_for_pointer(self, function: Pointer, *arguments: Pointer | Operand) -> Pointer:
        return Pointer(self, self._call(function, arguments, POINTER))

    def _call(
        self, function: Pointer | Builder, arguments: Sequence[Pointer | Operand], result: Any
    ) -> Any:
        handles = [(a if isinstance(a, Pointer) else self.index(a)).handle for a in arguments]
        callee = function.handle if isinstance(function, Pointer) else function._function
        signature = ir.FunctionType(result, [handle.type for handle in handles])
        return self.emit.call(_Callee(signature, callee.get_reference), handles)

    def finish(self, result: Operand) -> None:
        """Returns from the function."""
        self.emit.ret(self.index(result).handle)

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """Python's `range`, for a positive step."""
        counter = Variable(self.index(start))
        with self.repeat_while(lambda: counter.value < stop):
            current = counter.value
            yield current
            following = self.emit.add(current.handle, self.index(step).handle, flags=["nsw"])
            counter.value = current.like(following)

    @contextmanager
    def overlapping_loop(
        self,
        start: Operand,
        stop: Value,
        step: int,
        last: Value,
        on_jump: Callable[[Value], None] = lambda counter: None,
    ) -> Iterator[Value]:
        """As `loop`, but a counter past `last` moves back to it, so the last pass overlaps.

        Other passes pay nothing for this. `on_jump` runs before the first pass, and after a move
        back.
        """
        counter, direct_stop = Variable(self.index(start)), minimum(stop, last + 1)
        with self.repeat_while(lambda: counter.value < stop):
            counter.value = minimum(counter.value, last)
            on_jump(counter.value)
            with self.repeat_while(lambda: counter.value < direct_stop):
                yield counter.value
                counter.value += step

    def pause(self) -> None:
        """Tells the core that this is a spin loop."""
        if self.target.arch == "x86_64":
            self.intrinsic("llvm.x86.sse2.pause", ir.VoidType(), [])
        else:
            self.intrinsic("llvm.aarch64.hint", ir.VoidType(), [ir.IntType(32)(1)])

    @contextmanager
    def default_float_mode(self) -> Iterator[None]:
        """Rounds to nearest and keeps subnormals, whatever another library set on this thread."""
        void = ir.VoidType()
        if self.target.arch == "x86_64":
            saved, default = self.stack(4), self.stack(4)
            default.store(self.constant(0x1F80, I32))
            self.intrinsic("llvm.x86.sse.stmxcsr", void, [saved.handle])
            self.intrinsic("llvm.x86.sse.ldmxcsr", void, [default.handle])
            yield
            self.intrinsic("llvm.x86.sse.ldmxcsr", void, [saved.handle])
        else:
            control = self.intrinsic("llvm.aarch64.get.fpcr", llvm_type(I64), [])
            self.intrinsic("llvm.aarch64.set.fpcr", void, [self.constant(0).handle])
            yield
            self.intrinsic("llvm.aarch64.set.fpcr", void, [control])
