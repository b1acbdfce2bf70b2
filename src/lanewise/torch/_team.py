"""Finds PyTorch's OpenMP threads, so that our kernels run on them instead of beside them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os

import torch

from lanewise._runtime.threads import Team


def _find_openmp() -> tuple[int, ...]:
    """The entry points that PyTorch's own calls resolve to, if it has them."""
    if os.name != "posix" or "backend: OpenMP" not in torch.__config__.parallel_info():
        return ()
    # The linker's order: a preloaded runtime wins over the one that PyTorch ships.
    for path in (None, torch._C.__file__):
        with contextlib.suppress(OSError, AttributeError):
            library = ctypes.CDLL(path)
            functions = (library.GOMP_parallel, library.omp_get_thread_num)
            return tuple(ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions)
    return ()


_openmp = _find_openmp()


@functools.cache
def team_of(size: int) -> Team:
    return Team(size, *_openmp)


def _forget_openmp() -> None:
    """In a forked child, libgomp would wait for ever for its parent's threads."""
    global _openmp
    _openmp = ()
    team_of.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_openmp)
