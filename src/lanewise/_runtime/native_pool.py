"""Generates the thread pool: the workers' loop, the caller's side of a job, and its Ctrl-C check.

A job is cut into chunks, which threads claim from one atomic word. The caller claims too, and
waits only for chunks that were claimed, so a job ends even if no worker ever turns up. A job
that names an OpenMP team is drained by that team's threads in the same way.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise._core.dtypes import I32, I64, U64, integer
from lanewise._core.target import Target
from lanewise._ir import (
    Builder,
    Operand,
    Pointer,
    Value,
    Variable,
    convert,
    maximum,
    minimum,
    select,
)
from lanewise._runtime.abi import CACHE_LINE, IMPORTS, RAISED, JobField, Shared, Watch, Worker

# Taking the GIL can cost a switch interval, which is 5 ms.
_NANOSECONDS_BETWEEN_CHECKS = 100_000_000
_THREAD_ID = integer(8 * ctypes.sizeof(ctypes.c_ulong), signed=False)
_CHUNKS_PER_THREAD = 8
_SPIN_NANOSECONDS = 100_000  # A few times the cost of parking and waking.
_FIELD_BITS = 16  # `unclaimed` is threads << 32 | front << 16 | back.
_FIELD = (1 << _FIELD_BITS) - 1


class Round(NamedTuple):
    """Tasks `first` to `last` of a job, for so many threads."""

    threads: Value
    job: Pointer
    arrays: Pointer
    scratch: Pointer
    first: Value
    last: Value


def imported(shared: Pointer, name: str) -> Pointer:
    return (shared + (Shared.imports.offset + 8 * IMPORTS.index(name))).load_pointer()


def job_field(job: Pointer, field: JobField) -> Value:
    return (job + 8 * field).load(I64)


def call_kernel(
    job: Pointer, arrays: Pointer, scratch: Pointer, first: Value, last: Value
) -> Value:
    b = job.builder
    kernel, parameters = (job + 8 * JobField.KERNEL).load_pointer(), job + 8 * len(JobField)
    with b.default_float_mode():
        return_value = b.call(kernel, parameters, arrays, scratch, first, last)
    return return_value


def allocate_workspace(
    shared: Pointer, job: Pointer, limit: Value
) -> tuple[Value, Pointer, Pointer]:
    """The job's threads, room for its arrays' addresses (null if there is none), and scratch."""
    threads = maximum(minimum(job_field(job, JobField.THREADS), limit), 1)
    arrays = job_field(job, JobField.SLOT_COUNT)
    size = 8 * arrays + CACHE_LINE + threads * job_field(job, JobField.SCRATCH_BYTES)
    addresses = job.builder.call_for_pointer(imported(shared, "PyMem_RawMalloc"), size)
    scratch = addresses + 8 * arrays
    return threads, addresses, scratch + (-scratch.address & CACHE_LINE - 1)


def resolve_slots(job: Pointer, addresses: Pointer, start_of: Callable[[Value], Pointer]) -> None:
    """Fills in a kernel's addresses. `start_of` gives an array's own, from its number."""
    slots = job + job_field(job, JobField.SLOTS)
    with job.builder.loop(0, job_field(job, JobField.SLOT_COUNT)) as index:
        number, offset = ((slots + 16 * index + field).load(I64) for field in (0, 8))
        (addresses + 8 * index).store(start_of(number) + offset)


def poll(job: Pointer) -> Value:
    """`RAISED` if a signal's handler has ended the job, else 0."""
    b, watch = job.builder, (job + 8 * JobField.WATCH).load_pointer()
    status = Variable(b.constant(0))
    with b.when(watch.address.differs(0)):
        status.value = b.call((watch + Watch.poll.offset).load_pointer(), watch)
    return status.value


def emit_poll(target: Target, module: object) -> None:
    """`poll(watch)` runs signal handlers on the caller's thread. Others only learn the outcome."""
    b = Builder(target, "poll", pointers=1, module=module)
    (watch,) = b.pointers
    shared = (watch + Watch.shared.offset).load_pointer()
    status, checked_at = watch + Watch.status.offset, watch + Watch.checked_at.offset
    thread = b.call(imported(shared, "PyThread_get_thread_ident"), result=_THREAD_ID)
    is_caller = thread.equals((watch + Watch.caller.offset).load(_THREAD_ID))
    with b.when(is_caller & status.atomic_load().equals(0)):
        waited = (nanoseconds(shared) - checked_at.load(I64)).view(U64)
        with b.when(waited >= _NANOSECONDS_BETWEEN_CHECKS, rarely=True):
            with b.default_float_mode():  # Undoes whatever a handler sets.
                state = b.call(imported(shared, "PyGILState_Ensure"), result=I32)
                error = b.call(imported(shared, "PyErr_CheckSignals"), result=I32)
                b.call(imported(shared, "PyGILState_Release"), state)
            with b.when(error.differs(0)):
                status.atomic("xchg", RAISED)
            checked_at.store(nanoseconds(shared))
    b.finish(status.atomic_load())


def _has_work(unclaimed: Value, thread: Operand) -> Value:
    front, back = (unclaimed >> _FIELD_BITS) & _FIELD, unclaimed & _FIELD
    return (front < back) & (unclaimed >> 2 * _FIELD_BITS > thread)


def emit_drain(target: Target) -> Builder:
    """`drain(shared, thread)` runs chunks until none is left to claim."""
    b = Builder(target, "drain", pointers=1, integers=1)
    (shared,), (thread,) = b.pointers, b.integers
    word = shared + Shared.unclaimed.offset
    seen = Variable(word.atomic_load())
    with b.repeat_while(lambda: _has_work(seen.value, thread)):
        # Working from both ends keeps a thread on the same memory from one call to the next.
        from_front = (thread & 1).equals(0)
        chunk = select(from_front, seen.value >> _FIELD_BITS, seen.value - 1) & _FIELD
        rest = select(from_front, seen.value + (1 << _FIELD_BITS), seen.value - 1)
        with b.when(word.compare_and_swap(seen.value, rest)):
            # The job cannot end before this chunk does, so only now are its fields safe to read.
            with b.when((shared + Shared.status.offset).atomic_load().equals(0)):
                _run_chunk(shared, thread, chunk)
            (shared + Shared.finished.offset).atomic("add", 1)
        seen.value = word.atomic_load()
    b.finish(0)
    return b


def _run_chunk(shared: Pointer, thread: Value, chunk: Value) -> None:
    job, arrays, scratch = (
        (shared + field.offset).load_pointer()
        for field in (Shared.job, Shared.arrays, Shared.scratch)
    )
    first, tasks, chunks = (
        (shared + field.offset).load(I64)
        for field in (Shared.first_task, Shared.task_count, Shared.chunk_count)
    )
    own_scratch = scratch + thread * job_field(job, JobField.SCRATCH_BYTES)
    start, stop = (first + tasks * edge // chunks for edge in (chunk, chunk + 1))
    status = call_kernel(job, arrays, own_scratch, start, stop)
    with shared.builder.when(status.differs(0), rarely=True):
        (shared + Shared.status.offset).atomic("or", status)


def emit_worker(drain: Builder) -> None:
    """`work(worker)` is the whole life of a worker thread. It never touches the interpreter."""
    b = Builder(drain.target, "work", pointers=1, module=drain.module)
    (worker,) = b.pointers
    shared = (worker + Worker.shared.offset).load_pointer()
    thread = (worker + Worker.number.offset).load(I64)
    parked = worker + Worker.parked.offset

    def idle() -> Value:
        return ~_has_work((shared + Shared.unclaimed.offset).atomic_load(), thread)

    with b.repeat_while(lambda: thread > 0):
        b.call(drain, shared, thread)
        since = nanoseconds(shared)
        # Unsigned, so that a clock set back ends the spin too.
        with b.repeat_while(
            lambda: idle() & ((nanoseconds(shared) - since).view(U64) < _SPIN_NANOSECONDS)
        ):
            b.pause()
        with b.when(idle()):
            parked.atomic("xchg", 1)
            # A job may have come meanwhile. Whoever clears the flag decides: if that was the
            # caller, it releases the lock, and the release must be consumed.
            must_wait = Variable(idle())
            with b.when(~must_wait.value):
                must_wait.value = parked.atomic("xchg", 0).equals(0)
            with b.when(must_wait.value):
                lock = (worker + Worker.lock.offset).load_pointer()
                b.call(imported(shared, "PyThread_acquire_lock"), lock, b.constant(1, I32))
    b.finish(0)


def nanoseconds(shared: Pointer) -> Value:
    b = shared.builder
    timespec = b.stack(16)
    b.call(imported(shared, "timespec_get"), timespec, b.constant(1, I32))
    return timespec.load(I64) * 10**9 + convert((timespec + 8).load(I32), I64)


def emit_member(drain: Builder) -> Builder:
    """`member(board)` is what each thread of an OpenMP team does with a job."""
    b = Builder(drain.target, "member", pointers=1, module=drain.module)
    (board,) = b.pointers
    job = (board + Shared.job.offset).load_pointer()
    thread = b.call((job + 8 * JobField.TEAM_THREAD_NUMBER).load_pointer(), result=I32)
    b.call(drain, board, convert(thread, I64))
    # The caller could not poll in the team's own barrier.
    with b.when(thread.equals(0) & job_field(job, JobField.WATCH).differs(0)):
        _wait_for_chunks(board, job)
    b.finish(0)
    return b


def open_board(work: Round) -> Pointer:
    """Publishes a round for borrowed threads. Each caller has its own, so it is on the stack."""
    board = work.job.builder.stack(Shared.workers.offset, CACHE_LINE)
    _publish(board, work)
    return board


def run_on_team(member: Builder, work: Round) -> Value:
    """Runs a round as an OpenMP parallel region, and returns its status."""
    b = work.job.builder
    board = open_board(work)
    # Always the whole team, whose spare threads find no work: libgomp ends those left out.
    whole_team = no_flags = b.constant(0, I32)
    parallel = (work.job + 8 * JobField.TEAM_PARALLEL).load_pointer()
    b.call(parallel, Pointer(b, member.module.get_global("member")), board, whole_team, no_flags)
    return (board + Shared.status.offset).atomic_load()


def run_round(drain: Builder, shared: Pointer, work: Round) -> Value:
    """On the pool, or alone if another call has that. Returns the round's status."""
    b, busy = shared.builder, shared + Shared.busy.offset
    owns_pool, status = Variable(work.threads > 1), Variable(b.constant(0))
    with b.when(owns_pool.value):
        owns_pool.value = busy.compare_and_swap(0, 1)
    together, alone = b.branch(owns_pool.value)
    with together:
        status.value = _run_on_pool(drain, shared, work)
        busy.atomic("xchg", 0)
    with alone:
        status.value = call_kernel(*work[1:])
    return status.value


def _run_on_pool(drain: Builder, shared: Pointer, work: Round) -> Value:
    b = shared.builder
    _publish(shared, work)
    with b.loop(1, work.threads) as thread:
        worker = shared + Shared.workers.offset + thread * ctypes.sizeof(Worker)
        with b.when((worker + Worker.parked.offset).compare_and_swap(1, 0)):
            lock = (worker + Worker.lock.offset).load_pointer()
            b.call(imported(shared, "PyThread_release_lock"), lock)
    b.call(drain, shared, 0)
    _wait_for_chunks(shared, work.job)
    return (shared + Shared.status.offset).atomic_load()


def _wait_for_chunks(shared: Pointer, job: Pointer) -> None:
    b, chunks = shared.builder, (shared + Shared.chunk_count.offset).load(I64)
    with b.repeat_while(lambda: (shared + Shared.finished.offset).atomic_load() < chunks):
        with b.when((status := poll(job)).differs(0), rarely=True):
            (shared + Shared.status.offset).atomic("or", status)
        b.pause()


def _publish(shared: Pointer, work: Round) -> None:
    """Opens the round's chunks to claims."""
    b = shared.builder
    chunks = minimum(work.last - work.first, work.threads * _CHUNKS_PER_THREAD)
    published: list[tuple[Any, Value | Pointer]] = [
        (Shared.job, work.job),
        (Shared.arrays, work.arrays),
        (Shared.scratch, work.scratch),
        (Shared.first_task, work.first),
        (Shared.task_count, work.last - work.first),
        (Shared.chunk_count, chunks),
        (Shared.finished, b.constant(0)),
        (Shared.status, b.constant(0)),
    ]
    for field, value in published:
        (shared + field.offset).store(value)
    (shared + Shared.unclaimed.offset).atomic("xchg", work.threads << 2 * _FIELD_BITS | chunks)
