"""Runs public calls on a chosen kernel and target, with every buffer between unmapped pages."""

import ctypes
import mmap
import struct
from contextlib import contextmanager
from unittest import mock

import numpy as np

from lanewise._core.target import AVX2, AVX512
from lanewise._plan import calls, executable, registry
from lanewise._runtime import launcher
from lanewise._runtime.host import runnable_targets
from lanewise._runtime.loader import address_of
from lanewise._runtime.recipe import KERNEL_SYMBOL

_libc = ctypes.CDLL(None)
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


def guarded_bytes(size, at_end):
    """Touching the byte just before or just after them is a segmentation fault."""
    page = mmap.PAGESIZE
    pages = -(-size // page)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * page), np.uint8)
    for guard in (0, pages + 1):
        address = ctypes.c_void_p(memory.ctypes.data + guard * page)
        assert _libc.mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = (pages + 1) * page - size if at_end else page
    return memory[start : start + size]


def guarded(array, at_end):
    """A copy of a dense array, in the same memory order."""
    memory = guarded_bytes(array.nbytes, at_end)
    copy = np.ndarray(array.shape, array.dtype, memory, strides=array.strides)
    copy[...] = array
    return copy


def _prepare_guarded(launch, alone=False):
    """Runs the tasks in three pieces, backwards, each with dirty scratch of the stated size."""
    kernel = _Kernel(address_of(launch.recipe, KERNEL_SYMBOL))
    parameters = struct.pack(f"{len(launch.parameters)}q", *launch.parameters)
    edges = sorted({launch.tasks * third // 3 for third in range(4)})

    def run(*arrays):
        pointers = struct.pack(f"{len(arrays)}P", *(array.ctypes.data for array in arrays))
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
        for kernel in registry.rows(request.operation.name):
            if kernel.name == kernel_name and (
                binding := kernel.bind(request._replace(insists=True))
            ):
                return kernel, binding
        raise DoesNotFit

    calls.clear()
    try:
        with (
            mock.patch.object(registry, "select", select if kernel_name else registry.select),
            mock.patch.object(executable, "current_target", lambda: target),
            mock.patch.object(launcher, "prepare", _prepare_guarded),
        ):
            yield
    finally:
        calls.clear()
