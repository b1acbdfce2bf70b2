"""Work that is put off until first use, in ways that survive forks, signals and small stacks."""

from __future__ import annotations

import contextlib
import functools
import importlib
import mmap
import os
import sys
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")

_STACK_BYTES = 8 << 20
_SPARE_BYTES = 32 << 20

# A fork waits for both locks, since the child would inherit Python's import locks or LLVM's, held
# by a thread that it lacks. `no_fork` is for brief work, and is never taken inside `isolated`.
no_fork, _isolation = threading.RLock(), threading.RLock()
if hasattr(os, "register_at_fork"):
    for _lock in (_isolation, no_fork):  # A fork takes them in reverse.
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )
_this_thread = threading.local()


def isolated(function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a function that imports or compiles, one at a time, on a thread of its own.

    The caller's stack may be too small for LLVM. And a signal's handler, which runs on the main
    thread, may call the package: it then waits for this work, and never finds it half done.
    """
    if getattr(_this_thread, "is_isolated", False) or sys.is_finalizing():
        return function(*arguments)
    require_memory(_STACK_BYTES)
    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def work() -> None:
        with _isolation:
            try:
                _this_thread.is_isolated = True
                outcomes.put((function(*arguments), None))
            except BaseException as error:
                outcomes.put((None, error))
            finally:
                _this_thread.is_isolated = False

    # No daemon: after Ctrl-C, an exit would destroy LLVM's globals while they are in use.
    thread = threading.Thread(target=work, name="lanewise compiler", daemon=False)
    try:
        with stack_size(_STACK_BYTES):
            thread.start()
    except RuntimeError:  # The process is at its limit of threads, or is exiting.
        work()
    result: Result
    result, error = outcomes.get()  # An interrupted `join` would mark the thread as ended.
    if thread.ident:
        thread.join()
    if error:
        raise error
    return result


@functools.cache
def imported(module: str) -> Any:
    """Imports a module at first use."""
    return isolated(importlib.import_module, module)


@contextlib.contextmanager
def stack_size(size: int) -> Iterator[None]:
    """Sizes the stacks of the threads started within, whatever the program chose for its own."""
    with no_fork:
        chosen = threading.stack_size(size)
        try:
            yield
        finally:
            threading.stack_size(chosen)


def require_memory(size: int) -> None:
    """Raises `MemoryError` now, since LLVM and the dynamic linker abort when memory runs out."""
    size += _SPARE_BYTES
    try:
        # It is never touched, and unlike an array's it does not show in a memory profile.
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except OSError:
        raise MemoryError(
            f"lanewise needs {size >> 20} MiB free to compile or load a kernel; "
            "free some memory, or raise the process's limit (ulimit -v, ulimit -d)"
        ) from None


class cached(Generic[Result]):
    """`functools.cached_property` without the lock that Python 3.11 shares among all instances."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        if instance is None:
            return self  # type: ignore[return-value]
        name = self._compute.__name__
        result: Result = instance.__dict__.setdefault(name, self._compute(instance))
        return result
