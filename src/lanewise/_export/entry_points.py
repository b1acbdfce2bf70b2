"""Generates the functions that the header declares. Each plan's are calls of shared ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from lanewise._core.dtypes import I32, I64, U64
from lanewise._core.target import Target
from lanewise._export.tables import (
    NULL_POINTER,
    OLD_CPU,
    SUCCESS,
    UNKNOWN_STATUS,
    Attempt,
    Exported,
    Record,
    Spec,
    Tables,
)
from lanewise._ir import Builder, Pointer, Value, Variable, convert, maximum, minimum, select
from lanewise._runtime import cpuid, native_pool as pool
from lanewise._runtime.abi import CACHE_LINE, JobField, Shared
from lanewise._runtime.program import CONSTANTS, SCRATCH

_Fields = TypeVar("_Fields", Attempt, Record, Spec)
_POOL, _RUN = 8, 16  # Offsets in an `lw_threads`, which starts with its count.
_SPEC_BYTES = 8 * len(Spec._fields)


class EntryPoints:
    def __init__(self, name: str, targets: Sequence[Target]) -> None:
        self._name, self._targets = name, targets
        drain = pool.emit_drain(targets[-1])
        self.module = drain.module
        work = self._function("work", pointers=1, integers=1)
        work.finish(work.call(drain, work.pointers[0], _c_int(work.integers[0])))
        self._run, self._compare = self._emit_run(), self._emit_compare()

    def add(self, stem: str, plan: Exported, input_count: int, output_count: int) -> None:
        b = self._function(f"{stem}_run", pointers=4)
        b.finish(b.call(self._run, Pointer(b, plan.record), *b.pointers))

        b = self._function(f"{stem}_scratch_bytes", integers=1)
        threads, most = maximum(_c_int(b.integers[0]), 1), b.constant(0)
        for useful, size in plan.thread_bytes:
            most = maximum(most, minimum(threads, useful) * size)
        b.finish(most + plan.shared_bytes)

        b = self._function(f"{stem}_validate", pointers=2)
        (inputs, outputs), first = b.pointers, plan.first_mismatch
        status = b.call(self._compare, inputs, Pointer(b, plan.inputs), input_count, first)
        _fail_if(status.differs(SUCCESS), status)
        first += input_count
        b.finish(b.call(self._compare, outputs, Pointer(b, plan.outputs), output_count, first))

    def add_messages(self, tables: Tables) -> None:
        b = self._function(f"{self._name}_message", integers=1)
        texts = tables.words([tables.data(f"{text}\0".encode()) for text in tables.messages])
        status = _c_int(b.integers[0])
        known = select(status.view(U64) < len(tables.messages), status, UNKNOWN_STATUS)
        b.finish((Pointer(b, texts) + 8 * known).load(I64))

    def _function(self, name: str, pointers: int = 0, integers: int = 0) -> Builder:
        target = self._targets[-1]
        return Builder(target, name, pointers=pointers, integers=integers, module=self.module)

    def _emit_run(self) -> Builder:
        b = self._function("run", pointers=5)
        record, inputs, outputs, memory, threads = b.pointers
        plan = _fields(record, Record)
        input_count = plan.input_count.load(I64)

        def array(number: Value) -> Pointer:
            as_output = outputs + 8 * (number - input_count)
            return (inputs + 8 * number).if_else(number < input_count, as_output).load_pointer()

        _fail_if(_is_null(inputs) | _is_null(outputs) | _is_null(memory), NULL_POINTER)
        required = Variable(plan.required.load_pointer())
        with b.repeat_while(lambda: required.value.load(I64) >= 0):
            _fail_if(_is_null(array(required.value.load(I64))), NULL_POINTER)
            required.value += 8
        limit = Variable(b.constant(1))
        with b.when(~_is_null(threads)):
            limit.value = convert(threads.load(I32), I64)
            _fail_if((limit.value > 1) & _is_null((threads + _RUN).load_pointer()), NULL_POINTER)
        choice = cpuid.chosen_target(b, self._targets, f"{self._name}_target")
        _fail_if(choice.equals(len(self._targets)), OLD_CPU)

        scratch = memory + (-memory.address & CACHE_LINE - 1)
        addresses, own = (scratch + at.load(I64) for at in (plan.addresses, plan.kernel_scratch))
        at = Variable((plan.programs.load_pointer() + 8 * choice).load_pointer())
        status = Variable(b.constant(0))
        with b.repeat_while(lambda: at.value.load(I64).differs(0)):
            attempt = _fields(at.value, Attempt)

            def start_of(number: Value) -> Pointer:
                start = array(maximum(number, 0)).if_else(number.differs(SCRATCH), scratch)
                return start.if_else(number.differs(CONSTANTS), attempt.constants.load_pointer())

            with b.when(attempt.is_retry.load(I64).equals(0) | status.value.differs(0)):
                job, fault = attempt.job.load_pointer(), attempt.fault.load(I64)
                pool.resolve_slots(job, addresses, start_of)
                count = minimum(pool.job_field(job, JobField.THREADS), limit.value)
                tasks = b.constant(0), pool.job_field(job, JobField.TASKS)
                status.value = _launch(threads, pool.Round(count, job, addresses, own, *tasks))
                _fail_if(status.value.differs(0) & fault.differs(SUCCESS), fault)
            at.value += 8 * len(attempt)
        b.finish(SUCCESS)
        return b

    def _emit_compare(self) -> Builder:
        """As `Layout.is_like`, for each of `count` specs."""
        b = self._function("compare", pointers=2, integers=2)
        count, first_mismatch = b.integers
        _fail_if(_is_null(b.pointers[0]), NULL_POINTER)
        with b.loop(0, count) as number:
            given, planned = (_fields(specs + _SPEC_BYTES * number, Spec) for specs in b.pointers)
            kind, mismatch = planned.dtype_and_rank.load(I64), first_mismatch + number
            _fail_if(given.dtype_and_rank.load(I64).differs(kind), mismatch)
            size, wrong_strides = Variable(b.constant(1)), Variable(b.constant(0))
            with b.loop(0, kind >> 32) as axis:
                rows = [x.load_pointer() for spec in (given, planned) for x in spec[1:]]
                _fail_if(_is_null(rows[0]) | _is_null(rows[1]), NULL_POINTER)
                length, stride, our_length, our_stride = ((x + 8 * axis).load(I64) for x in rows)
                _fail_if(length.differs(our_length), mismatch)
                wrong_strides.value |= select(length > 1, stride ^ our_stride, 0)
                size.value *= length
            _fail_if(wrong_strides.value.differs(0) & (size.value > 0), mismatch)
        b.finish(SUCCESS)
        return b


def _launch(threads: Pointer, work: pool.Round) -> Value:
    """The caller's threads claim chunks as our own would, so they may start late or in turn."""
    b = threads.builder
    status = Variable(b.constant(0))
    together, alone = b.branch(work.threads > 1)
    with together:
        board = pool.open_board(work)
        run, owner = ((threads + field).load_pointer() for field in (_RUN, _POOL))
        b.call(run, owner, Pointer(b, b.module.get_global("work")), board)
        status.value = (board + Shared.status.offset).atomic_load()
    with alone:
        status.value = pool.call_kernel(*work[1:])
    return status.value


def _fields(record: Pointer, kind: type[_Fields]) -> _Fields:
    """The address of each field."""
    return kind._make(record + 8 * number for number in range(len(kind._fields)))


def _c_int(register: Value) -> Value:
    """An `int` argument leaves the upper half of its register undefined."""
    return register << 32 >> 32


def _is_null(pointer: Pointer) -> Value:
    return pointer.address.equals(0)


def _fail_if(condition: Value, status: Any) -> None:
    b = Builder.of(condition)
    with b.when(condition, rarely=True):
        b.finish(status)
