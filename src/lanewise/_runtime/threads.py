"""The thread count, and the worker threads, which start when a job first needs them."""

from __future__ import annotations

import ctypes
import numbers
import operator
import os
import threading
from contextvars import ContextVar
from typing import NamedTuple

from lanewise._core.lazy import stack_size
from lanewise._runtime.abi import CACHE_LINE, MAX_THREADS, Shared
from lanewise._runtime.cores import default_thread_count
from lanewise._runtime.loader import keep_forever

_STACK_BYTES = 1 << 20

_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
# A bare OS thread: the interpreter neither lists it nor waits for it at exit.
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)


class Team(NamedTuple):
    """Another library's threads, to use in place of the pool and its limit.

    OpenMP's workers spin for milliseconds after their work, so ours would wait for the same cores.
    Without the two addresses, the pool lends `size` threads instead.
    """

    size: int
    parallel: int = 0  # GOMP_parallel
    thread_number: int = 0  # omp_get_thread_num


current_team: ContextVar[Team | None] = ContextVar("current_team", default=None)


class ThreadPool:
    def __init__(self) -> None:
        memory = ctypes.create_string_buffer(ctypes.sizeof(Shared) + CACHE_LINE)
        keep_forever(memory)
        self.shared = Shared.from_buffer(memory, -ctypes.addressof(memory) % CACHE_LINE)
        self._limit: int | None = None
        self.forget_workers()

    def forget_workers(self) -> None:
        """A forked child has only the thread that forked, whatever the others were doing."""
        ctypes.memset(ctypes.addressof(self.shared), 0, Shared.imports.offset)
        self._lock = threading.RLock()
        self._running, self._worker_loop = 1, 0
        self.is_staffed = self._is_staffing = False

    @property
    def limit(self) -> int:
        if self._limit is None:
            self._limit = min(default_thread_count(), MAX_THREADS)
        return self._limit

    @limit.setter
    def limit(self, count: int) -> None:
        with self._lock:
            self._limit = min(count, MAX_THREADS)
            self.is_staffed = False
        if self._worker_loop:  # A call from XLA runs no Python, so it could not do this later.
            self.staff(self._worker_loop)

    def staff(self, worker_loop: int, at_least: int = 1) -> None:
        """Starts workers up to the limit, or as many as the system allows."""
        with self._lock:
            if self._is_staffing:  # A signal's handler, whose call makes do with fewer threads.
                return
            try:
                self._is_staffing = True
                while self._running < max(self.limit, at_least) and self._start_worker(worker_loop):
                    self._running += 1
            finally:
                self._is_staffing = False
            self.shared.threads = min(self._running, self.limit)
            self._worker_loop, self.is_staffed = worker_loop, True

    def has(self, count: int) -> bool:
        return self._running >= count

    def _start_worker(self, worker_loop: int) -> bool:
        worker = self.shared.workers[self._running]
        if worker.number:  # Started already, by a call that Ctrl-C cut short.
            return True
        worker.shared, worker.lock = ctypes.addressof(self.shared), _allocate_lock()
        if not worker.lock or not _acquire_lock(worker.lock, 0):
            return False
        with stack_size(_STACK_BYTES):
            worker.number = self._running
            if _start_thread(worker_loop, ctypes.addressof(worker)) == -1:
                worker.number = 0
        return bool(worker.number)


pool = ThreadPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.forget_workers)


def set_num_threads(n: int) -> None:
    """Lets one call use at most `n` threads, the caller's included. The limit is 256.

    >>> lw.set_num_threads(1)
    """
    if isinstance(n, bool) or not isinstance(n, numbers.Integral):
        raise TypeError(f"n={n!r} must be an int, 1 or more")
    if n < 1:
        raise ValueError(f"n={n!r} must be 1 or more")
    pool.limit = operator.index(n)


def get_num_threads() -> int:
    """Returns the most threads that one call may use.

    >>> lw.get_num_threads() >= 1
    True
    """
    return pool.limit
