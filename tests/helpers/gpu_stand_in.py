"""A stand-in for NVIDIA's driver and for the GPU libraries, whose memory is the host's.

A launch runs the kernel's own body, compiled for this CPU, over the real grid and the real packed
arguments. Loading a module assembles its PTX. What a GPU would refuse is an error here too: a
misaligned access, the wrong context, another device's function, or too many bytes of arguments.
Memory is dirty when it is allocated, and is spoilt when it is freed. Each array of shared memory
has the size that the PTX declares, and lies against an unmapped page.
"""

import ctypes
import enum
import re
import sys
import threading
import types
import weakref
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lanewise._arrays import dlpack, gpu
from lanewise._dispatch import calls
from lanewise._runtime import driver, loader
from lanewise._runtime.host import current_target
from lanewise._runtime.recipe import entry_name
from tests.helpers import ptxas
from tests.helpers.harness import guarded_bytes

_Body = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p, *[ctypes.c_int64] * 3)
_ptx_of = loader.ptx_of
_recipes = {}  # By their PTX.


class CUresult(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NO_DEVICE = 100
    CUDA_ERROR_LAUNCH_FAILED = 719
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900


OK = CUresult.CUDA_SUCCESS


class Event(NamedTuple):
    what: str
    device: int
    stream: int
    recipe: object = None


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.streams, self.device = [], {}, 0


class Driver:
    """Has the names of `cuda.bindings.driver`. Device `n` has context `100 + n`."""

    CUresult, CUstream = CUresult, int
    CUdevice_attribute = types.SimpleNamespace(
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=75,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=76,
    )
    capabilities = ((9, 0), (8, 6), (7, 5))

    def __init__(self):
        self.events, self.thread, self.failure = [], _Thread(), OK
        self.scramble, self.capturing, self._modules = 0, set(), [None]

    def cuInit(self, flags):
        return (self.failure,)

    def cuDeviceGetCount(self):
        return OK, len(self.capabilities)

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDeviceGetName(self, length, device):
        return OK, f"Stand-in {device}\0".encode().ljust(length)

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, self.capabilities[device][attribute - 75]

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, 100 + device

    def cuCtxGetCurrent(self):
        return OK, self.thread.contexts[-1] if self.thread.contexts else 0

    def cuCtxPushCurrent(self, context):
        self.thread.contexts.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.thread.contexts.pop()

    def cuModuleLoadData(self, image):
        assert image.endswith(b"\0")
        recipe = _recipes[image[:-1]]
        assert int(recipe.target.name[3]) == self.capabilities[self._device][0]
        self._note("load", 0, recipe)
        self._modules.append((self._device, recipe, image))
        return OK, len(self._modules) - 1

    def cuModuleGetFunction(self, module, name):
        assert b".entry %s(" % name in self._modules[module][2]
        return OK, module

    def cuLaunchKernel(self, function, *sizes_and_rest):
        (blocks, *sizes), (stream, pointers, extra) = sizes_and_rest[:7], sizes_and_rest[7:]
        device, recipe, image = self._modules[function]
        assert device == self._device and 0 < blocks < 1 << 31
        assert (sizes, extra) == ([1, 1, 256, 1, 1, 0], 0) and recipe.spec.size <= 4096
        if self.failure:
            return (self.failure,)
        self._note("launch", stream, recipe)
        argument = ctypes.string_at(int.from_bytes(pointers, "little"), recipe.spec.size or 8)
        if stream not in self.capturing:
            on_host = recipe._replace(target=current_target())
            body = _Body(loader.address_of(on_host, entry_name(recipe)))
            # Threads and blocks run in another order each time, so that a race shows.
            self.scramble = (self.scramble + 0x5D) % 256
            for edges in [(blocks // 2, blocks), (0, blocks // 2)][:: self.scramble % 2 * 2 - 1]:
                with shared_memory(image, at_end=edges[1] == blocks) as table:
                    assert not body(argument, table, *edges, self.scramble), "misaligned"
        return (OK,)

    def cuMemsetD8Async(self, address, byte, size, stream):
        self._note("clear", stream)
        ctypes.memset(address, byte, size)
        return (OK,)

    def cuMemcpyHtoDAsync(self, address, content, size, stream):
        self._note("upload", stream)
        ctypes.memmove(address, content, size)
        return (OK,)

    def cuMemcpyDtoHAsync(self, content, address, size, stream):
        self._note("download", stream)
        content[:] = ctypes.string_at(address, size)
        return (OK,)

    def cuStreamIsCapturing(self, stream):
        return OK, int(stream in self.capturing)

    def cuStreamSynchronize(self, stream):
        if stream in self.capturing:
            return (CUresult.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,)
        self._note("wait", stream)
        return (OK,)

    def since(self, action):
        """What the driver is asked to do while `action` runs, loading aside."""
        start = len(self.events)
        action()
        return [event for event in self.events[start:] if event.what != "load"]

    @property
    def _device(self):
        return self.thread.contexts[-1] - 100

    def _note(self, what, stream, recipe=None):
        self.events.append(Event(what, self._device, stream, recipe))


@contextmanager
def shared_memory(ptx, at_end):
    """Gives the address of the table in which a kernel's body finds its shared arrays."""
    table, arrays = np.zeros((48 << 10) // 16, np.uint64), []
    for start, size in re.findall(rb"\.shared .* shared(\d+)\[(\d+)\]", ptx):
        memory = guarded_bytes(int(size) + -int(size) % 16, at_end)
        memory[...], table[int(start) // 16] = 0x7B, memory.ctypes.data
        arrays.append((memory, int(size)))
    yield table.ctypes.data
    assert all((memory[size:] == 0x7B).all() for memory, size in arrays), "shared memory overrun"


def device_bytes(size):
    """Dirty, aligned as a GPU's allocators align, and with an unmapped page just after."""
    memory = guarded_bytes(size + -size % 16, at_end=True)
    memory[...] = 0xA5
    return memory[:size]


def spanned_bytes(array):
    """A copy of all that it spans, from a multiple of 16, and where its first element is there."""
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    memory = device_bytes(max(high - low + low % 16 + -high % 16, 16))
    ctypes.memmove(memory.ctypes.data + low % 16, low, high - low)
    return memory, array.ctypes.data - low + low % 16


def device_copy(array):
    """With the same strides, and the same address modulo 16."""
    return np.ndarray(array.shape, array.dtype, *spanned_bytes(array), array.strides)


class Producer:
    """An array on a GPU, of a library that is known only by DLPack."""

    def __init__(self, host, ordinal=0):
        self.host, self.ordinal, self.streams = host, ordinal, []
        self.shape, self.strides, self.dtype = host.shape, host.strides, host.dtype

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, *, stream=None):
        assert stream, "DLPack forbids 0, and None would not order the work"
        self.streams.append(stream)
        return dlpack.as_producer(self.host).__dlpack__()


def _cupy(thread):
    class ndarray(Producer):
        def __init__(self, shape, dtype, host=None, ordinal=None):
            if host is None:
                size = int(np.prod(shape)) * dtype.itemsize
                host = np.ndarray(shape, dtype, memory := device_bytes(size))
                weakref.finalize(host, memory.fill, 0xDD)
            super().__init__(host, thread.device if ordinal is None else ordinal)
            self.data = types.SimpleNamespace(ptr=host.ctypes.data, device_id=self.ordinal)

        def __dlpack__(self, *, stream=None):
            raise AssertionError("CuPy would order the current device's stream, not the array's")

        def transpose(self, axes):
            return self.viewing(self.host.transpose(axes))

        def __getitem__(self, index):
            return self.viewing(self.host[index])

        def viewing(self, host):
            view = ndarray(None, None, host, self.ordinal)
            view.base = self
            return view

    @contextmanager
    def Device(ordinal):
        before, thread.device = thread.device, ordinal
        yield
        thread.device = before

    cuda = types.SimpleNamespace(
        Device=Device,
        get_current_stream=lambda ordinal: types.SimpleNamespace(
            ptr=thread.streams.get(ordinal, 0)
        ),
        runtime=types.SimpleNamespace(getDevice=lambda: thread.device),
    )
    return types.SimpleNamespace(ndarray=ndarray, cuda=cuda)


def _forget():
    for cached in (
        driver.bindings,
        driver.gpu,
        gpu._instance,
        gpu._scratch_allocator,
    ):
        cached.cache_clear()
    calls._gpu_types.clear()
    calls.clear()


def _image(recipe, assembles):
    if assembles:
        ptxas.require_sound(recipe)
    _recipes[image := _ptx_of(recipe)] = recipe
    assert not ptxas.faults(image.decode()), recipe
    return image


class StandIn:
    """Makes arrays of a library that looks like CuPy."""

    def __init__(self):
        self.driver = Driver()
        self.cupy = _cupy(self.driver.thread)

    def put(self, array, ordinal=0):
        return self.cupy.ndarray(None, None, device_copy(array), ordinal)

    def get(self, array):
        assert type(array) is self.cupy.ndarray
        return array.host.copy(order="K")


@contextmanager
def stand_in(with_bindings=True, assembles=True):
    """Without the bindings, NVIDIA's own must be led to the driver, as `gpu_library` does."""
    gpu = StandIn()
    modules = {"cupy": gpu.cupy}
    if with_bindings:
        modules["cuda.bindings.driver"] = gpu.driver
    before = {name: sys.modules[name] for name in modules if name in sys.modules}
    _forget()
    sys.modules.update(modules)
    try:
        with mock.patch.object(loader, "ptx_of", lambda recipe: _image(recipe, assembles)):
            yield gpu
        assert gpu.driver.thread.contexts == []
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(before)
        _forget()
