"""Runs public calls on a chosen kernel and target, with every buffer between unmapped pages."""

import ctypes
import mmap
import struct
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np

from lanewise._core.target import AVX2, AVX512
from lanewise._dispatch import calls, executable, registry
from lanewise._runtime import launcher
from lanewise._runtime.host import runnable_targets
from lanewise._runtime.loader import address_of
from lanewise._runtime.recipe import KERNEL_SYMBOL

_libc = None if sys.platform == "win32" else ctypes.CDLL(None)
_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)


def _targets():
    """One for each lane width. Those that the CPU lacks are compiled for the best that it has."""
    native = {target.vector_bits: target for target in runnable_targets()}
    best = runnable_targets()[0]
    if best == AVX2:
        # The code that is generated for AVX-512, masks and permutes included.
        native[512] = AVX512._replace(name="avx2x512", cpu=best.cpu, required=best.required)
    return [
        native.get(bits) or best._replace(name=f"{best.name}x{bits}", vector_bits=bits)
        for bits in (128, 256, 512)
    ]


TARGETS = _targets()


def _forbid(address, size):
    if sys.platform == "win32":
        no_access, before = 1, ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(address, size, no_access, before)
    else:
        assert _libc.mprotect(address, size, 0) == 0


def guarded_bytes(size, at_end):
    """Touching the byte just before or just after them is a segmentation fault."""
    page = mmap.PAGESIZE
    pages = -(-size // page)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * page), np.uint8)
    for guard in (0, pages + 1):
        address = ctypes.c_void_p(memory.ctypes.data + guard * page)
        _forbid(address, ctypes.c_size_t(page))
    start = (pages + 1) * page - size if at_end else page
    return memory[start : start + size]


def guarded(array, at_end):
    """A copy of a dense array, in the same memory order."""
    memory = guarded_bytes(array.nbytes, at_end)
    copy = np.ndarray(array.shape, array.dtype, memory, strides=array.strides)
    copy[...] = array
    return copy


def _load_guarded(launch, slots, single_thread):
    """Runs the tasks in three pieces, backwards, each with dirty scratch of the stated size."""
    kernel = _Kernel(address_of(launch.recipe, KERNEL_SYMBOL))
    words = launcher.linked_words(launch)
    parameters = struct.pack(f"{len(words)}q", *words)
    edges = sorted({launch.tasks * third // 3 for third in range(4)})

    def run(*arrays):
        pointers = struct.pack(
            f"{len(slots)}P", *(arrays[n].ctypes.data + offset for n, offset in slots)
        )
        status = 0
        for piece in reversed(range(len(edges) - 1)):
            scratch = guarded_bytes(launch.scratch_bytes, at_end=piece != 1)
            scratch[...] = (0, 0xFF, 0x7B)[piece]
            status |= kernel(parameters, pointers, scratch.ctypes.data, *edges[piece : piece + 2])
        return status

    return run


class DoesNotFit(Exception):
    pass


@contextmanager
def only(kernel_name, target):
    """Calls use this kernel wherever it is valid, and raise `DoesNotFit` elsewhere."""

    def select(request):
        names = [kernel.name for kernel in registry.rows(request.operation.name)]
        if kernel_name not in names and request.arguments is None:
            return select_any(request)  # A step within another operator's program.
        is_extended = kernel_name in ("pool_extended", "spread_extended")
        if (is_extended or kernel_name == "pool_columns") and request.arguments is None:
            return select_any(request)  # One of its steps.
        if not is_extended and getattr(request.operation, "extensions", ()):
            raise DoesNotFit
        for kernel in registry.rows(request.operation.name):
            takes_dtype = request.operation.inputs[0].dtype.name in kernel.dtypes
            if (
                kernel.name == kernel_name
                and takes_dtype
                and (binding := kernel.bind(request._replace(force=True)))
            ):
                return kernel, binding
        raise DoesNotFit

    select_any = registry.select
    calls.clear()
    try:
        with (
            mock.patch.object(registry, "select", select if kernel_name else select_any),
            mock.patch.object(executable, "current_target", lambda: target),
            mock.patch.object(launcher, "load_launch", _load_guarded),
        ):
            yield
    finally:
        calls.clear()


@contextmanager
def without_last_retry():
    """A call that needs its most general kernel fails, so a result proves that it did not."""
    load = launcher.load

    def shortened(program, single_thread):
        steps = [step._replace(retries=step.retries[:-1]) for step in program.steps]
        return load(program._replace(steps=steps), single_thread)

    with mock.patch.object(launcher, "load", shortened):
        yield
