"""Generates the two builtins through which Python reaches native code.

`launch(job, *arrays) -> status` runs a kernel. `signature(*arrays) -> bytes` is a key for
their layouts. Both read the fields of `numpy.ndarray` that its C API inlines, which is
several times quicker than the buffer protocol.
"""

from __future__ import annotations

from typing import Any

from lanewise._core.dtypes import I32, I64
from lanewise._core.target import Target
from lanewise._ir import Builder, Pointer, Value, Variable, convert, minimum, select
from lanewise._runtime.abi import RAISED, JobField, ObjectLayout, Shared
from lanewise._runtime.native_pool import (
    Round,
    allocate_workspace,
    call_kernel,
    emit_drain,
    emit_member,
    emit_worker,
    imported,
    job_field,
    run_on_team,
    run_round,
)
from lanewise._runtime.native_watch import emit_poll

_DATA, _RANK, _SHAPE, _STRIDES, _DTYPE = 0, 8, 16, 24, 40  # In an ndarray, after its header.


def generate(objects: ObjectLayout, target: Target) -> Any:
    """Each builtin's `self` is a bytes object that holds the address of `Shared`."""
    drain = emit_drain(target)
    emit_worker(drain)
    emit_poll(target, drain.module)
    member = emit_member(drain)
    _emit_signature(
        Builder(target, "signature", pointers=2, integers=1, module=drain.module), objects
    )

    b = Builder(target, "launch", pointers=2, integers=1, module=drain.module)
    (owner, arguments), (count,) = b.pointers, b.integers
    shared = (owner + objects.bytes_content).load_pointer()
    job = arguments.load_pointer() + objects.bytes_content
    useful = job_field(job, JobField.THREADS)
    team_size = job_field(job, JobField.TEAM_SIZE)
    limit = select(team_size > 0, team_size, (shared + Shared.threads.offset).atomic_load())
    threads, addresses, scratch = allocate_workspace(shared, job, limit, count)
    with b.when(addresses.address.equals(0), rarely=True):
        b.finish(b.call(imported(shared, "PyErr_NoMemory")))
    with b.loop(0, count - 1) as index:
        array = (arguments + 8 + 8 * index).load_pointer() + objects.header
        (addresses + 8 * index).store((array + _DATA).load_pointer())

    status = Variable(b.constant(0))
    brief, lengthy = b.branch(useful.equals(0))
    with brief:
        status.value = call_kernel(
            job, addresses, scratch, b.constant(0), job_field(job, JobField.TASKS)
        )
    with lengthy:
        status.value = _run_rounds(drain, member, shared, threads, job, addresses, scratch)
    b.call(imported(shared, "PyMem_RawFree"), addresses)
    with b.when(status.value.equals(RAISED), rarely=True):
        b.finish(0)
    b.finish(b.call(imported(shared, "PyLong_FromLongLong"), status.value))
    return b.module


def _emit_signature(b: Builder, objects: ObjectLayout) -> None:
    """Empty unless all are exactly ndarrays. Equal neighbours are written once, and counted."""
    (owner, arguments), (count,) = b.pointers, b.integers
    shared = (owner + objects.bytes_content).load_pointer()
    ndarray = (owner + objects.bytes_content + 8).load_pointer()
    words = Variable(b.constant(0))
    with b.loop(0, count) as index:
        fields = (arguments + 8 * index).load_pointer() + objects.header
        with b.when(((fields + -8).load_pointer() - ndarray).differs(0), rarely=True):
            b.finish(b.call(imported(shared, "PyBytes_FromStringAndSize"), owner, 0))
        words.value += 3 + 2 * convert((fields + _RANK).load(I32), I64)
    start = b.call_for_pointer(imported(shared, "PyMem_RawMalloc"), 8 * words.value + 8)
    with b.when(start.address.equals(0), rarely=True):
        b.finish(b.call(imported(shared, "PyErr_NoMemory")))
    previous, end = Variable(start), Variable(start)
    with b.loop(0, count) as index:
        fields = (arguments + 8 * index).load_pointer() + objects.header
        rank, differences = (
            convert((fields + _RANK).load(I32), I64),
            Variable(select(index > 0, b.constant(0), 1)),
        )

        def write(offset: Value | int, word: Value) -> None:
            (end.value + offset).store(word)
            differences.value |= (previous.value + offset).load(I64) ^ word

        end.value.store(b.constant(1))
        write(8, rank)
        write(16, (fields + _DTYPE).load(I64))
        with b.loop(0, rank) as axis:
            for offset, field in ((24, _SHAPE), (32, _STRIDES)):
                write(16 * axis + offset, ((fields + field).load_pointer() + 8 * axis).load(I64))
        repeats, is_new = b.branch(differences.value.equals(0))
        with repeats:
            previous.value.store(previous.value.load(I64) + 1)
        with is_new:
            previous.value, end.value = end.value, end.value + (24 + 16 * rank)
    key = b.call(imported(shared, "PyBytes_FromStringAndSize"), start, end.value - start)
    b.call(imported(shared, "PyMem_RawFree"), start)
    b.finish(key)


def _run_rounds(
    drain: Builder,
    member: Builder,
    shared: Pointer,
    threads: Value,
    job: Pointer,
    arrays: Pointer,
    scratch: Pointer,
) -> Value:
    """Runs the tasks without the GIL, taking it back between rounds so that Ctrl-C works."""
    b = shared.builder
    tasks = job_field(job, JobField.TASKS)
    has_team = job_field(job, JobField.TEAM_PARALLEL).differs(0)
    done, status = Variable(b.constant(0)), Variable(b.constant(0))
    with b.repeat_while(lambda: (done.value < tasks) & status.value.equals(0)):
        first = done.value
        last = minimum(first + threads * job_field(job, JobField.TASKS_PER_ROUND), tasks)
        interpreter = b.call_for_pointer(imported(shared, "PyEval_SaveThread"))
        work = Round(threads, job, arrays, scratch, first, last)
        borrowed, own = b.branch(has_team & (threads > 1))
        with borrowed:
            status.value = run_on_team(member, work)
        with own:
            status.value = run_round(drain, shared, work)
        b.call(imported(shared, "PyEval_RestoreThread"), interpreter)
        with b.when((last < tasks) & status.value.differs(RAISED)):
            error = b.call(imported(shared, "PyErr_CheckSignals"), result=I32)
            status.value = select(error.equals(0), status.value, RAISED)
        done.value = last
    return status.value
