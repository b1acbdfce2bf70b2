"""The memory layouts that Python and the native runtime share."""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import NamedTuple

MAX_THREADS = 256
CACHE_LINE = 64
RAISED = -1  # The status of a job that set a Python exception. Its bits cover any other's.

# The C functions that the runtime calls. It finds them in `Shared.imports`, so that no object
# file has a symbol for the loader to resolve.
IMPORTS = (
    "PyBytes_FromStringAndSize",
    "PyErr_CheckSignals",
    "PyErr_NoMemory",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyLong_FromLongLong",
    "PyMem_RawFree",
    "PyMem_RawMalloc",
    "PyThread_acquire_lock",
    "PyThread_get_thread_ident",
    "PyThread_release_lock",
    "timespec_get",
)


class ObjectLayout(NamedTuple):
    """Offsets into this interpreter's objects."""

    header: int = object.__basicsize__  # Whose last word is the type.
    bytes_content: int = bytes.__basicsize__ - 1


class JobField(IntEnum):
    """The words at the head of a job. The kernel's parameters follow them."""

    KERNEL = 0
    TASKS = 1
    TASKS_PER_ROUND = 2  # Signals are checked between rounds.
    SCRATCH_BYTES = 3
    THREADS = 4  # The most that can help; 0 is a job too short to release the GIL for.
    # The next three are those of a `threads.Team`, or 0 for the pool's own settings.
    TEAM_SIZE = 5
    TEAM_PARALLEL = 6
    TEAM_THREAD_NUMBER = 7
    WATCH = 8  # The address of a `Watch`, or 0.
    SLOT_COUNT = 9
    SLOTS = 10  # Where in the job they start. Each is an array's number and an offset.


class Watch(ctypes.Structure):
    """What the threads of one call poll, if its tasks are too long for Ctrl-C to wait for."""

    _fields_ = (
        ("poll", ctypes.c_void_p),
        ("shared", ctypes.c_void_p),
        ("caller", ctypes.c_ulong),  # The identifier of its thread.
        ("status", ctypes.c_int64),
        ("checked_at", ctypes.c_int64),
    )


class Worker(ctypes.Structure):
    _fields_ = (
        ("shared", ctypes.c_void_p),
        ("lock", ctypes.c_void_p),  # Always held, except to wake the worker.
        ("number", ctypes.c_int64),  # The caller is thread 0.
        ("parked", ctypes.c_int64),
        ("_padding", ctypes.c_int64 * 4),
    )


class Shared(ctypes.Structure):
    """The thread pool. The words that threads fight over each have a cache line."""

    _fields_ = (
        ("unclaimed", ctypes.c_int64),  # The thread count, and a range of chunks.
        ("_padding_1", ctypes.c_int64 * 7),
        ("finished", ctypes.c_int64),
        ("status", ctypes.c_int64),
        ("_padding_2", ctypes.c_int64 * 6),
        ("busy", ctypes.c_int64),
        ("job", ctypes.c_void_p),
        ("arrays", ctypes.c_void_p),
        ("scratch", ctypes.c_void_p),
        ("first_task", ctypes.c_int64),
        ("task_count", ctypes.c_int64),
        ("chunk_count", ctypes.c_int64),
        ("threads", ctypes.c_int64),  # The limit, and never more than are running.
        ("workers", Worker * MAX_THREADS),
        ("imports", ctypes.c_void_p * len(IMPORTS)),
    )
