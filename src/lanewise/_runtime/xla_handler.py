"""Generates the function that XLA calls: it finds a call's program, and runs it on the pool.

It runs on XLA's threads, without the GIL. An executable names its program and holds no address,
so one from a persistent cache or from another process is as safe as a fresh one.
"""

from __future__ import annotations

import ctypes
from typing import Any

from lanewise._core.dtypes import I32, I64, U8, U64
from lanewise._core.target import Target
from lanewise._ir import Builder, Pointer, Value, Variable, maximum
from lanewise._runtime import native_pool as pool, xla_abi as xla
from lanewise._runtime.abi import CACHE_LINE, JobField, Shared
from lanewise._runtime.native_pool import Round, imported, job_field
from lanewise._runtime.xla_abi import Buffers, CallFrame, NativeProgram, NativeStep, Programs

_GOLDEN_RATIO = -0x61C8864680B583EB  # Times 2**64: it carries every bit of a key to the top ones.


def generate(spec: None, target: Target) -> Any:
    drain = pool.emit_drain(target)

    # XLA passes a handler no context, so `attach(programs)` leaves it in a global.
    b = Builder(target, "attach", pointers=1, module=drain.module)
    context = b.table([0], I64)
    context.handle.global_constant = False
    context.store(b.pointers[0])
    b.finish(0)

    _emit_enter(drain)
    b = Builder(target, "handle", pointers=1, module=drain.module)
    (frame,) = b.pointers
    _answer_version_query(frame)
    programs = Pointer(b, context.handle).load_pointer()
    _run(frame, _pointer(programs, Programs.shared), _program_for(frame, programs), drain)
    return b.module


def _word(record: Pointer, field: Any) -> Value:
    return (record + int(field.offset)).load(I64)


def _pointer(record: Pointer, field: Any) -> Pointer:
    return (record + int(field.offset)).load_pointer()


def _bucket(programs: Pointer, key: Pointer) -> Pointer:
    spread = (key.load(I64) * _GOLDEN_RATIO).view(U64)
    number = spread >> 65 - xla.BUCKETS.bit_length()
    return programs + Programs.buckets.offset + 8 * number.view(I64)


def _emit_enter(drain: Builder) -> None:
    """`enter(programs, program)` publishes a program. Calls of it must not overlap."""
    b = Builder(drain.target, "enter", pointers=2, module=drain.module)
    programs, program = b.pointers
    bucket = _bucket(programs, program + NativeProgram.key.offset)
    (program + NativeProgram.next.offset).store(bucket.load_pointer())
    bucket.atomic("xchg", program.address)
    b.finish(0)


def _find(programs: Pointer, key: Pointer) -> Pointer:
    """Null if there is no such program."""
    b = programs.builder
    # The word passes through memory, since there is no atomic load of a pointer.
    first = b.stack(8)
    first.store(_bucket(programs, key).atomic_load())
    program = Variable(first.load_pointer())

    def is_another() -> Value:
        differs = Variable(program.value.address.differs(0))
        with b.when(differs.value):
            words = xla.KEY_BYTES // 8
            held = (program.value + NativeProgram.key.offset).load(I64, words)
            differs.value = held.differs(key.load(I64, words)).any()
        return differs.value

    with b.repeat_while(is_another):
        program.value = _pointer(program.value, NativeProgram.next)
    return program.value


def _answer_version_query(frame: Pointer) -> None:
    """XLA calls a handler once with no buffers, when it is registered."""
    b, extension = frame.builder, _pointer(frame, CallFrame.extension)
    with b.when(extension.address.differs(0), rarely=True):
        kind = (extension + xla.Extension.type.offset).load(I32)
        with b.when(kind.equals(xla.METADATA_EXTENSION)):
            metadata = _pointer(extension, xla.Extension.metadata)
            major = metadata + (xla.Metadata.version.offset + xla.Version.major.offset)
            major.store(b.vector(xla.API_VERSION, I32))
            b.finish(0)


def _program_for(frame: Pointer, programs: Pointer) -> Pointer:
    """Only an executable that another process lowered can miss, and only once."""
    b, attributes = frame.builder, frame + CallFrame.attributes.offset
    span = _pointer(attributes, xla.Attributes.items).load_pointer()
    text = _pointer(span, xla.Span.start)
    program = Variable(_find(programs, text))
    with b.when(program.value.address.equals(0), rarely=True):
        load = _pointer(programs, Programs.load)
        message = b.call_for_pointer(load, text, _word(span, xla.Span.length))
        program.value = _find(programs, text)
        with b.when(program.value.address.equals(0)):
            _fail(frame, xla.FAILED_PRECONDITION, message)
    return program.value


def _run(frame: Pointer, shared: Pointer, program: Pointer, drain: Builder) -> None:
    b, steps = frame.builder, _pointer(program, NativeProgram.steps)
    size = _word(program, NativeProgram.scratch_bytes)
    memory = b.call_for_pointer(imported(shared, "PyMem_RawMalloc"), size + CACHE_LINE)

    def fail_if(has_failed: Value, code: int, message: Pointer) -> None:
        with b.when(has_failed, rarely=True):
            b.call(imported(shared, "PyMem_RawFree"), memory)
            _fail(frame, code, message)

    def start_of(number: Value) -> Pointer:
        aligned = memory + (-memory.address & CACHE_LINE - 1)
        return aligned.if_else(number < 0, _data(frame, maximum(number, 0)))

    no_memory = xla.RESOURCE_EXHAUSTED, b.table(b"lanewise is out of memory\0", U8)
    fail_if(memory.address.equals(0), *no_memory)
    status = Variable(b.constant(0))
    with b.loop(0, _word(program, NativeProgram.step_count)) as number:
        step = steps + number * ctypes.sizeof(NativeStep)
        with b.when(_word(step, NativeStep.is_retry).equals(0) | status.value.differs(0)):
            job, fault = _pointer(step, NativeStep.job), _pointer(step, NativeStep.fault)
            limit = (shared + Shared.threads.offset).atomic_load()
            threads, addresses, scratch = pool.allocate_workspace(shared, job, limit)
            fail_if(addresses.address.equals(0), *no_memory)
            pool.resolve_slots(job, addresses, start_of)
            tasks = b.constant(0), job_field(job, JobField.TASKS)
            status.value = pool.run_round(
                drain, shared, Round(threads, job, addresses, scratch, *tasks)
            )
            b.call(imported(shared, "PyMem_RawFree"), addresses)
            fail_if(status.value.differs(0) & fault.address.differs(0), xla.INVALID_ARGUMENT, fault)
    b.call(imported(shared, "PyMem_RawFree"), memory)
    b.finish(0)


def _data(frame: Pointer, number: Value) -> Pointer:
    """The outputs are numbered after the inputs."""
    inputs, outputs = frame + CallFrame.inputs.offset, frame + CallFrame.outputs.offset
    input_count = _word(inputs, Buffers.count)
    as_input = _pointer(inputs, Buffers.items) + 8 * number
    as_output = _pointer(outputs, Buffers.items) + 8 * (number - input_count)
    buffer = as_input.if_else(number < input_count, as_output).load_pointer()
    return _pointer(buffer, xla.Buffer.data)


def _fail(frame: Pointer, code: int, message: Pointer) -> None:
    b, size = frame.builder, ctypes.sizeof(xla.ErrorArguments)
    arguments = b.stack(size)
    arguments.store(b.vector([xla.ErrorArguments.code.offset + 4, 0], I64))
    (arguments + xla.ErrorArguments.message.offset).store(message)
    (arguments + xla.ErrorArguments.code.offset).store(b.constant(code, I32))
    b.finish(b.call(_pointer(_pointer(frame, CallFrame.api), xla.Api.create_error), arguments))
