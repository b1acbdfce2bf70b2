"""One function under construction: its arguments, constants, variables and control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from llvmlite import ir

from lanewise._core.dtypes import F32, F64, I32, I64, DType
from lanewise._core.target import Target
from lanewise._ir.arithmetic import minimum
from lanewise._ir.memory import POINTER, Pointer
from lanewise._ir.values import Operand, Value, llvm_type

Held = TypeVar("Held", Value, Pointer)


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


class Builder:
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
        self.target = target
        self.module = module or ir.Module(context=ir.Context())
        word = llvm_type(I64)
        arguments = [POINTER] * pointers + [word] * integers
        signature = ir.FunctionType(word if returns else ir.VoidType(), arguments)
        self._function = ir.Function(self.module, signature, name)
        self._function.attributes = _Attributes(sorted(_Attributes._known))
        self._prologue = ir.IRBuilder(self._function.append_basic_block())
        self.emit = ir.IRBuilder(self._function.append_basic_block())
        self._prologue.position_before(self._prologue.branch(self.emit.block))
        self.pointers = [Pointer(self, handle) for handle in self._function.args[:pointers]]
        self.integers = [Value(self, handle, I64) for handle in self._function.args[pointers:]]

    def constant(self, number: float, dtype: DType = I64, lanes: int = 1) -> Value:
        return self.vector([number] * lanes, dtype)

    def vector(self, numbers: Sequence[float], dtype: DType) -> Value:
        assert dtype in (F32, F64) or not dtype.is_float, "16-bit floats have no constants"
        literals = [float(n) if dtype.is_float else int(n) for n in numbers]
        handle = llvm_type(dtype, len(numbers))(literals if len(numbers) > 1 else literals[0])
        return Value(self, handle, dtype, len(numbers))

    def iota(self, dtype: DType, lanes: int) -> Value:
        return self.vector(range(lanes), dtype)

    def table(self, numbers: Sequence[float], dtype: DType) -> Pointer:
        """A constant array."""
        array = ir.ArrayType(llvm_type(dtype), len(numbers))
        table = ir.GlobalVariable(self.module, array, f"table{len(self.module.globals)}")
        table.initializer = array([float(n) if dtype.is_float else int(n) for n in numbers])
        table.global_constant, table.linkage, table.align = True, "private", 64
        table.type = POINTER
        return Pointer(self, table)

    def index(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand)

    def variable(self, initial: Held) -> Variable[Held]:
        return Variable(initial)

    def allocate(self, llvm: Any) -> Any:
        slot = self._prologue.alloca(llvm)
        slot.type = POINTER
        return slot

    def stack(self, size: int, alignment: int = 16) -> Pointer:
        slot = self.allocate(ir.ArrayType(ir.IntType(8), size))
        slot.align = alignment
        return Pointer(self, slot)

    def intrinsic(self, name: str, result: Any, operands: Sequence[Any]) -> Any:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.emit.call(function, operands)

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
        return self._block(taken, then=after, resume=after), self._block(
            not_taken, then=after, resume=after
        )

    def repeat_while(self, condition: Callable[[], Value]) -> AbstractContextManager[None]:
        test, body, after = (self._function.append_basic_block() for _ in range(3))
        self.emit.branch(test)
        self.emit.position_at_end(test)
        self.emit.cbranch(condition().handle, body, after)
        return self._block(body, then=test, resume=after)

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
        """As `loop`, but steps back to `last` where it would pass it. Other steps pay nothing.

        `on_jump` comes before the first pass, and before one that has stepped back.
        """
        counter, direct_stop = Variable(self.index(start)), minimum(stop, last + 1)
        with self.repeat_while(lambda: counter.value < stop):
            counter.value = minimum(counter.value, last)
            on_jump(counter.value)
            with self.repeat_while(lambda: counter.value < direct_stop):
                yield counter.value
                counter.value += step

    @contextmanager
    def _block(self, block: Any, *, then: Any, resume: Any) -> Iterator[None]:
        self.emit.position_at_end(block)
        yield
        if not self.emit.block.is_terminated:
            self.emit.branch(then)
        self.emit.position_at_end(resume)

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
