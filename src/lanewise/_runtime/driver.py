"""Every call to NVIDIA's driver. Kernels run in the primary context, which all frameworks share."""

from __future__ import annotations

import functools
import struct
from typing import Any

from lanewise._core import extras
from lanewise._core.lazy import isolated
from lanewise._core.target import SM_80, SM_90
from lanewise._runtime import loader
from lanewise._runtime.abi import ObjectLayout
from lanewise._runtime.grid import THREADS
from lanewise._runtime.recipe import Recipe, entry_name

_CONTENT, _pointer = ObjectLayout().bytes_content, struct.Struct("P").pack


@functools.cache
def bindings() -> Any:
    driver = isolated(extras.require, "cuda.bindings.driver", "cuda", "an array on a GPU")
    try:
        _checked(driver, driver.cuInit(0))
    except (RuntimeError, OSError) as error:
        raise RuntimeError(f"no NVIDIA GPU can be used; check its driver: {error}") from None
    return driver


def describe_gpus() -> str:
    """Their names, or why there is none. It creates no context."""
    try:
        driver = bindings()
        names = []
        for ordinal in range(_checked(driver, driver.cuDeviceGetCount())):
            handle = _checked(driver, driver.cuDeviceGet(ordinal))
            name = _checked(driver, driver.cuDeviceGetName(256, handle)).split(b"\0")[0].decode()
            names.append(f"{name} (sm_{_capability(driver, handle)})")
    except (ImportError, RuntimeError) as error:
        return f"none: {error}"
    return ", ".join(names) or "none: the driver lists no GPU"


class Gpu:
    """One device. All methods but `enter` need its context to be current."""

    def __init__(self, ordinal: int) -> None:
        self._driver = driver = bindings()
        self._check = functools.partial(_checked, driver)
        handle = self._check(driver.cuDeviceGet(ordinal))
        if (capability := _capability(driver, handle)) < 80:
            raise RuntimeError(
                f"cuda:{ordinal} is an sm_{capability} GPU, and lanewise needs sm_80 or later; "
                "use a newer one, or move the arrays to the CPU"
            )
        self.target = SM_90 if capability >= 90 else SM_80
        self._context = self._check(driver.cuDevicePrimaryCtxRetain(handle))
        self._context_address = int(self._context)
        self._functions: dict[Recipe, Any] = {}
        # The bindings take ints too, but convert them again for every call.
        self._stream = functools.lru_cache(maxsize=256)(driver.CUstream)

    def enter(self) -> bool:
        """Makes the context current on this thread. Returns whether `leave` must undo that."""
        status, current = self._driver.cuCtxGetCurrent()
        if not status and int(current) == self._context_address:
            return False
        self._check(self._driver.cuCtxPushCurrent(self._context))
        return True

    def leave(self) -> None:
        self._check(self._driver.cuCtxPopCurrent())

    def function(self, recipe: Recipe) -> Any:
        """Its module stays loaded, since a launch may be in flight or captured in a graph."""
        if recipe not in self._functions:
            driver, name = self._driver, entry_name(recipe).encode()
            module = self._check(driver.cuModuleLoadData(loader.ptx_of(recipe) + b"\0"))
            function = self._check(driver.cuModuleGetFunction(module, name))
            self._functions.setdefault(recipe, function)
        return self._functions[recipe]

    def launch(self, function: Any, blocks: int, argument: bytes, stream: int) -> None:
        """The driver takes a list of pointers to arguments, and copies them before it returns."""
        pointers = _pointer(id(argument) + _CONTENT)
        reply = self._driver.cuLaunchKernel(
            function, blocks, 1, 1, THREADS, 1, 1, 0, self._stream(stream), pointers, 0
        )
        if reply[0]:
            self._check(reply)

    def is_capturing(self, stream: int) -> bool:
        """Whether the stream's work is being recorded in a graph, and not run."""
        return bool(self._check(self._driver.cuStreamIsCapturing(self._stream(stream))))

    def clear(self, address: int, size: int, stream: int) -> None:
        self._check(self._driver.cuMemsetD8Async(address, 0, size, self._stream(stream)))

    def upload(self, address: int, content: bytes, stream: int) -> None:
        """The driver stages pageable memory before it returns, so `content` may then go."""
        queue = self._stream(stream)
        self._check(self._driver.cuMemcpyHtoDAsync(address, content, len(content), queue))

    def download(self, address: int, size: int, stream: int) -> bytearray:
        content = bytearray(size)
        self._check(self._driver.cuMemcpyDtoHAsync(content, address, size, self._stream(stream)))
        self.synchronize(stream)
        return content

    def synchronize(self, stream: int) -> None:
        self._check(self._driver.cuStreamSynchronize(self._stream(stream)))


gpu = functools.cache(Gpu)


def _capability(driver: Any, handle: Any) -> int:
    attributes = driver.CUdevice_attribute
    major = attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    minor = attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
    parts = [_checked(driver, driver.cuDeviceGetAttribute(part, handle)) for part in (major, minor)]
    return 10 * int(parts[0]) + int(parts[1])


def _checked(driver: Any, reply: tuple[Any, ...]) -> Any:
    """A call's result, if it has one."""
    if status := reply[0]:
        is_memory = status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        raise (MemoryError if is_memory else RuntimeError)(f"the CUDA driver reports {status.name}")
    return reply[-1]
