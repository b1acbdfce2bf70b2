"""Generates the check for Ctrl-C from inside a task that is too long to wait for."""

from __future__ import annotations

import ctypes

from lanewise._core.dtypes import I32, I64, U64, integer
from lanewise._core.target import Target
from lanewise._ir import Builder
from lanewise._runtime.abi import RAISED, Watch
from lanewise._runtime.native_pool import imported, nanoseconds

# Taking the GIL can cost a switch interval, which is 5 ms.
_NANOSECONDS_BETWEEN_CHECKS = 100_000_000
_THREAD_ID = integer(8 * ctypes.sizeof(ctypes.c_ulong), signed=False)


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
