"""Generates the builtins through which Python reaches native code.

`launch(job, *arrays) -> status` runs a kernel. `signature(*arrays) -> bytes` is a key for
their layouts. `may_write(*outputs, None, *inputs)` is a quick test for overlap. They read the
fields of `numpy.ndarray` that its C API inlines, which is several times quicker than the buffer
protocol.
"""

from __future__ import annotations

from typing import Any

from lanewise._core.dtypes import I32, I64
from lanewise._core.target import Target
from lanewise._ir import Builder, Pointer, Value, Variable, convert, maximum, minimum, select
from lanewise._runtime import native_pool as pool
from lanewise._runtime.abi import RAISED, JobField, ObjectLayout, Shared
from lanewise._runtime.native_pool import Round, imported, job_field

# Offsets in an ndarray and in its dtype, after their headers.
_DATA, _RANK, _SHAPE, _STRIDES, _DTYPE, _FLAGS, _ITEMSIZE = 0, 8, 16, 24, 40, 48, 24
_WRITEABLE = 0x400


def generate(objects: ObjectLayout, target: Target) -> Any:
    """Each builtin's `self` is a bytes object that holds the address of `Shared`."""
    drain = pool.emit_drain(target)
    pool.emit_worker(drain)
    pool.emit_poll(target, drain.module)
    member = pool.emit_member(drain)
    signature = Builder(target, "signature", pointers=2, integers=1, module=drain.module)
    _emit_signature(signature, objects)
    may_write = Builder(target, "may_write", pointers=2, integers=1, module=drain.module)
    _emit_may_write(may_write, objects)

    b = Builder(target, "launch", pointers=2, integers=1, module=drain.module)
    (owner, arguments), (count,) = b.pointers, b.integers
    shared = (owner + objects.bytes_content).load_pointer()
    job = arguments.load_pointer() + objects.bytes_content
    useful = job_field(job, JobField.THREADS)
    team_size = job_field(job, JobField.TEAM_SIZE)
    limit = select(team_size > 0, team_size, (shared + Shared.threads.offset).atomic_load())
    threads, addresses, scratch = pool.allocate_workspace(shared, job, limit)
    with b.when(addresses.address.equals(0), rarely=True):
        b.finish(b.call(imported(shared, "PyErr_NoMemory")))

    def start_of(number: Value) -> Pointer:
        position = select(number < 0, count + number, 1 + number)  # A program's own come last.
        return ((arguments + 8 * position).load_pointer() + objects.header + _DATA).load_pointer()

    pool.resolve_slots(job, addresses, start_of)

    status = Variable(b.constant(0))
    whole = Round(threads, job, addresses, scratch, b.constant(0), job_field(job, JobField.TASKS))
    brief, lengthy = b.branch(useful.equals(0))
    with brief:
        status.value = pool.call_kernel(*whole[1:])
    with lengthy:
        status.value = _run_rounds(drain, member, shared, whole)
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
        rank = convert((fields + _RANK).load(I32), I64)
        differences = Variable(select(index > 0, b.constant(0), 1))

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


def _emit_may_write(b: Builder, objects: ObjectLayout) -> None:
    """Whether each output is writeable, and spans no address that a later array spans."""
    (owner, arguments), (count,) = b.pointers, b.integers
    shared, ndarray = ((owner + objects.bytes_content + at).load_pointer() for at in (0, 8))

    def fields_of(index: Value) -> Pointer:
        return (arguments + 8 * index).load_pointer() + objects.header

    def is_array(index: Value) -> Value:
        return ((fields_of(index) + -8).load_pointer() - ndarray).equals(0)

    def span(fields: Pointer) -> tuple[Value, Value]:
        start, dtype = (fields + _DATA).load(I64), (fields + _DTYPE).load_pointer()
        low = Variable(start)
        high = Variable(start + (dtype + objects.header + _ITEMSIZE).load(I64))
        shape, strides = ((fields + field).load_pointer() for field in (_SHAPE, _STRIDES))
        with b.loop(0, convert((fields + _RANK).load(I32), I64)) as axis:
            reach = ((shape + 8 * axis).load(I64) - 1) * (strides + 8 * axis).load(I64)
            low.value, high.value = low.value + minimum(reach, 0), high.value + maximum(reach, 0)
        return low.value, high.value

    answer, index = Variable(b.constant(1)), Variable(b.constant(0))
    with b.repeat_while(lambda: is_array(index.value)):
        output = fields_of(index.value)
        low, high = span(output)
        answer.value = select(((output + _FLAGS).load(I32) & _WRITEABLE).equals(0), 0, answer.value)
        index.value += 1
        with b.loop(index.value, count) as other, b.when(is_array(other)):
            start, stop = span(fields_of(other))
            answer.value = select((start < high) & (low < stop), 0, answer.value)
    b.finish(b.call(imported(shared, "PyLong_FromLongLong"), answer.value))


def _run_rounds(drain: Builder, member: Builder, shared: Pointer, whole: Round) -> Value:
    """Runs the tasks without the GIL, taking it back between rounds so that Ctrl-C works."""
    b = shared.builder
    threads, job, tasks = whole.threads, whole.job, whole.last
    has_team = job_field(job, JobField.TEAM_PARALLEL).differs(0)
    done, status = Variable(b.constant(0)), Variable(b.constant(0))
    with b.repeat_while(lambda: (done.value < tasks) & status.value.equals(0)):
        first = done.value
        last = minimum(first + threads * job_field(job, JobField.TASKS_PER_ROUND), tasks)
        interpreter = b.call_for_pointer(imported(shared, "PyEval_SaveThread"))
        work = whole._replace(first=first, last=last)
        borrowed, own = b.branch(has_team & (threads > 1))
        with borrowed:
            status.value = pool.run_on_team(member, work)
        with own:
            status.value = pool.run_round(drain, shared, work)
        b.call(imported(shared, "PyEval_RestoreThread"), interpreter)
        with b.when((last < tasks) & status.value.differs(RAISED)):
            error = b.call(imported(shared, "PyErr_CheckSignals"), result=I32)
            status.value = select(error.equals(0), status.value, RAISED)
        done.value = last
    return status.value
