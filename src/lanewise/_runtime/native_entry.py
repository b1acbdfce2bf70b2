"""Generates `launch(job, *arrays) -> status`, the builtin through which Python runs kernels."""

from __future__ import annotations

from typing import Any

from lanewise._core.dtypes import I32
from lanewise._core.target import Target
from lanewise._ir import Builder, Pointer, Value, Variable, maximum, minimum, select
from lanewise._runtime.abi import CACHE_LINE, MAX_ARRAYS, JobField, Shared
from lanewise._runtime.native_pool import (
    call_kernel,
    emit_drain,
    emit_worker,
    imported,
    job_field,
    run_on_pool,
)

_PY_BUFFER_BYTES = 80
_PY_BUF_STRIDES = 0x18  # Without the format flag, which NumPy cannot honour for bfloat16.
_RAISED = -1  # In place of a kernel's status: a Python exception is set.


def generate(shared_offset: int, target: Target) -> Any:
    """`shared_offset` is where the builtin's `self` object holds the address of `Shared`."""
    drain = emit_drain(target)
    emit_worker(drain)

    b = Builder(target, "launch", pointers=2, integers=1, module=drain.module)
    (owner, arguments), (count,) = b.pointers, b.integers
    shared = (owner + shared_offset).load_pointer()
    views = b.stack(_PY_BUFFER_BYTES * (1 + MAX_ARRAYS))
    addresses = b.stack(8 * (1 + MAX_ARRAYS))
    held, status = Variable(b.constant(0)), Variable(b.constant(0))

    with b.repeat_while(lambda: (held.value < count) & status.value.equals(0)):
        view = views + held.value * _PY_BUFFER_BYTES
        argument = (arguments + held.value * 8).load_pointer()
        flags = b.constant(_PY_BUF_STRIDES, I32)
        error = b.call(imported(shared, "PyObject_GetBuffer"), argument, view, flags, result=I32)
        granted, refused = b.branch(error.equals(0))
        with granted:
            (addresses + held.value * 8).store(view.load_pointer())
            held.value += 1
        with refused:
            status.value = b.constant(_RAISED)
    with b.when(status.value.equals(0)):
        status.value = _run_job(drain, shared, addresses.load_pointer(), addresses + 8)
    with b.loop(0, held.value) as index:
        b.call(imported(shared, "PyBuffer_Release"), views + index * _PY_BUFFER_BYTES)
    with b.when(status.value.equals(_RAISED), rarely=True):
        b.finish(0)
    b.finish(b.call(imported(shared, "PyLong_FromLongLong"), status.value))
    return b.module


def _run_job(drain: Builder, shared: Pointer, job: Pointer, arrays: Pointer) -> Value:
    b = shared.builder
    useful = job_field(job, JobField.THREADS)
    threads = maximum(minimum(useful, (shared + Shared.threads.offset).atomic_load()), 1)
    size = threads * job_field(job, JobField.SCRATCH_BYTES) + CACHE_LINE
    block = b.call_for_pointer(imported(shared, "PyMem_RawMalloc"), size)
    status = Variable(b.constant(_RAISED))
    allocated, exhausted = b.branch(block.address.differs(0))
    with allocated:
        scratch = block + (-block.address & CACHE_LINE - 1)
        brief, lengthy = b.branch(useful.equals(0))
        with brief:
            tasks = job_field(job, JobField.TASKS)
            status.value = call_kernel(job, arrays, scratch, b.constant(0), tasks)
        with lengthy:
            status.value = _run_rounds(drain, shared, threads, job, arrays, scratch)
        b.call(imported(shared, "PyMem_RawFree"), block)
    with exhausted:
        b.call(imported(shared, "PyErr_NoMemory"))
    return status.value


def _run_rounds(
    drain: Builder, shared: Pointer, threads: Value, job: Pointer, arrays: Pointer, scratch: Pointer
) -> Value:
    """Runs the tasks without the GIL, taking it back between rounds so that Ctrl-C works."""
    b = shared.builder
    tasks, busy = job_field(job, JobField.TASKS), shared + Shared.busy.offset
    done, status = Variable(b.constant(0)), Variable(b.constant(0))
    with b.repeat_while(lambda: (done.value < tasks) & status.value.equals(0)):
        first = done.value
        last = minimum(first + threads * job_field(job, JobField.TASKS_PER_ROUND), tasks)
        interpreter = b.call_for_pointer(imported(shared, "PyEval_SaveThread"))
        owns_pool = Variable(threads > 1)
        with b.when(owns_pool.value):
            owns_pool.value = busy.compare_and_swap(0, 1)
        together, alone = b.branch(owns_pool.value)
        with together:
            status.value = run_on_pool(drain, shared, threads, job, arrays, scratch, first, last)
            busy.atomic("xchg", 0)
        with alone:
            status.value = call_kernel(job, arrays, scratch, first, last)
        b.call(imported(shared, "PyEval_RestoreThread"), interpreter)
        with b.when(last < tasks):
            error = b.call(imported(shared, "PyErr_CheckSignals"), result=I32)
            status.value = select(error.equals(0), status.value, _RAISED)
        done.value = last
    return status.value
