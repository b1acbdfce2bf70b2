"""Arrays on NVIDIA GPUs: where each library keeps them, its current stream, and its allocator.

Only libraries that are already imported are looked at.
"""

from __future__ import annotations

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from lanewise._arrays import dlpack, host
from lanewise._core.dtypes import U8
from lanewise._core.layout import Layout, dense

# Plain tuples, since a small call is mostly the making of these.
Queue: TypeAlias = tuple["Library", int, int]  # The device's ordinal, and a stream's handle.
View: TypeAlias = tuple[int, Hashable, Any]  # An address, a key for the layout, and what owns it.
AddressesAndKey: TypeAlias = tuple[list[int], tuple[tuple[Any, ...], ...]]
Allocate: TypeAlias = Callable[[], tuple[Any, int]]  # Gives an array and its address.

# The default stream, as DLPack spells it. The driver takes it too, and never as a thread's own.
LEGACY_STREAM = 1


class Library(ABC):
    must_wait = False  # Whether it has no stream in whose order to leave the work.
    keeps_order = True  # Whether results can have their axes in any order in memory.
    knows_graphs = False  # Whether memory that is freed during a capture is kept for the graph.

    @property
    def has_64_bits(self) -> bool:
        return True

    @abstractmethod
    def ordinal(self, array: Any) -> int | None:
        """None if it is not on an NVIDIA GPU."""

    @abstractmethod
    def stream(self, ordinal: int) -> int: ...

    @abstractmethod
    def view(self, array: Any, name: str, stream: int) -> View:
        """Work on this library's stream, or on `stream` if it has none, sees the contents."""

    @abstractmethod
    def layout(self, key: Any, name: str) -> Layout: ...

    @abstractmethod
    def allocator(self, layout: Layout, ordinal: int) -> Allocate: ...

    def cache_key(self, arrays: Sequence[Any]) -> AddressesAndKey | None:
        """The addresses, and for each array its device and all else that `view` would look at.

        It checks nothing. None means that some array needs `view`.
        """
        return None

    def prepare_to_write(self, array: Any, name: str) -> None:
        """Refuses an array that must not be written."""
        return

    def scratch(self, queue: Queue, size: int) -> tuple[Any, int]:
        return _scratch_allocator(self, queue[1], size)()


class Exchanged(Library):
    """Any producer of DLPack. It cannot be asked for memory."""

    must_wait = True

    def ordinal(self, array: Any) -> int | None:
        kind, ordinal = array.__dlpack_device__()
        return int(ordinal) if kind in dlpack.CUDA_KINDS else None

    def stream(self, ordinal: int) -> int:
        return LEGACY_STREAM

    def view(self, array: Any, name: str, stream: int) -> View:
        # PyTorch's name for it, and Paddle's.
        is_tracked = getattr(array, "requires_grad", not getattr(array, "stop_gradient", True))
        host.refuse_gradients(is_tracked, name)
        try:
            capsule = array.__dlpack__(stream=stream)
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"{name} cannot be read through DLPack: {error}") from error
        return *dlpack.describe(capsule, name), capsule

    def layout(self, key: Layout, name: str) -> Layout:
        return key

    def allocator(self, layout: Layout, ordinal: int) -> Allocate:
        raise TypeError(
            "the first array is on a GPU, and lanewise cannot allocate from its library; "
            "wrap it with torch.from_dlpack or cupy.from_dlpack"
        )


class _Torch(Library):
    knows_graphs = True

    def __init__(self) -> None:
        self.torch = torch = sys.modules["torch"]
        self._is_nvidia = not torch.version.hip  # AMD's GPUs are called "cuda" too.
        # The public way builds a Stream, which takes as long as the rest of a call.
        self._raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
            lambda ordinal: torch.cuda.current_stream(ordinal).cuda_stream
        )

    def ordinal(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda and self._is_nvidia else None

    def stream(self, ordinal: int) -> int:
        return self._raw_stream(ordinal) or LEGACY_STREAM

    def view(self, array: Any, name: str, stream: int) -> View:
        if array.requires_grad:
            host.refuse_gradients(True, name)
        if array.is_neg() or array.is_conj():
            array = array.resolve_conj().resolve_neg()
        try:
            address, key = array.data_ptr(), (array.shape, array.stride(), array.dtype)
        except RuntimeError as error:
            raise TypeError(f"{name} is not a plain strided tensor: {error}") from error
        if not address and array.numel():
            raise TypeError(f"{name} is a tensor with no memory; pass a plain one")
        return address, key, array

    def cache_key(self, arrays: Sequence[Any]) -> AddressesAndKey | None:
        kind, addresses, keys = type(arrays[0]), [], []
        try:
            for x in arrays:
                if type(x) is not kind or not x.is_cuda or x.is_neg() or x.is_conj():
                    return None
                addresses.append(x.data_ptr())
                keys.append((x.get_device(), x.shape, x.stride(), x.dtype, x.requires_grad))
        except RuntimeError:
            return None
        return (addresses, tuple(keys)) if all(addresses) else None

    def layout(self, key: Any, name: str) -> Layout:
        shape, steps, dtype = key
        element = dlpack.element_named(str(dtype).removeprefix("torch."), name)
        return Layout(tuple(shape), element, tuple(step * element.itemsize for step in steps))

    def allocator(self, layout: Layout, ordinal: int) -> Allocate:
        torch, shape = self.torch, layout.shape
        steps = tuple(stride // layout.dtype.itemsize for stride in layout.strides)
        dtype, device = getattr(torch, layout.dtype.name), torch.device("cuda", ordinal)

        def allocate() -> tuple[Any, int]:
            try:
                array = torch.empty_strided(shape, steps, dtype=dtype, device=device)
            except torch.cuda.OutOfMemoryError as error:
                raise MemoryError(str(error)) from None
            return array, array.data_ptr()

        return allocate

    def prepare_to_write(self, array: Any, name: str) -> None:
        host.prepare_torch_output(array, name)


class _CuPy(Library):
    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def ordinal(self, array: Any) -> int | None:
        ordinal: int = array.data.device_id
        return ordinal

    def stream(self, ordinal: int) -> int:
        return self.cupy.cuda.get_current_stream(ordinal).ptr or LEGACY_STREAM

    def view(self, array: Any, name: str, stream: int) -> View:
        return array.data.ptr, (array.shape, array.strides, array.dtype), array

    def cache_key(self, arrays: Sequence[Any]) -> AddressesAndKey | None:
        kind, addresses, keys = type(arrays[0]), [], []
        for x in arrays:
            if type(x) is not kind:
                return None
            addresses.append(x.data.ptr)
            keys.append((x.data.device_id, x.shape, x.strides, x.dtype))
        return addresses, tuple(keys)

    def layout(self, key: Any, name: str) -> Layout:
        shape, strides, dtype = key
        return host.layout_from(name, shape, dtype, strides)

    def allocator(self, layout: Layout, ordinal: int) -> Allocate:
        cupy, order, dtype = self.cupy, layout.order, layout.dtype.to_numpy()
        shape, axes = tuple(layout.shape[axis] for axis in order), tuple(np.argsort(order).tolist())
        is_transposed = order != tuple(sorted(order))

        def allocate() -> tuple[Any, int]:
            if cupy.cuda.runtime.getDevice() == ordinal:
                array = cupy.ndarray(shape, dtype)
            else:
                with cupy.cuda.Device(ordinal):
                    array = cupy.ndarray(shape, dtype)
            return array.transpose(axes) if is_transposed else array, array.data.ptr

        return allocate


class _Jax(Exchanged):
    """JAX lends no stream, so DLPack orders the work after JAX's, and the call waits for it."""

    keeps_order = False

    def __init__(self) -> None:
        self.jax = sys.modules["jax"]

    @property
    def has_64_bits(self) -> bool:
        return bool(self.jax.config.jax_enable_x64)

    def ordinal(self, array: Any) -> int | None:
        if isinstance(array, self.jax.core.Tracer) or len(array.devices()) > 1:
            return None
        return super().ordinal(array) if next(iter(array.devices())).platform == "gpu" else None

    def allocator(self, layout: Layout, ordinal: int) -> Allocate:
        jax, shape, dtype = self.jax, layout.shape, layout.dtype.to_numpy()
        (device,) = (d for d in jax.local_devices(backend="gpu") if d.local_hardware_id == ordinal)
        # What a compiled function returns is a buffer of its own, which nothing has yet read.
        sharding = jax.sharding.SingleDeviceSharding(device)
        zeros = jax.jit(lambda: jax.numpy.zeros(shape, dtype), out_shardings=sharding)
        compiled = functools.cache(lambda: zeros.lower().compile())

        def allocate() -> tuple[Any, int]:
            try:
                array = compiled()()
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" in str(error):
                    raise MemoryError(str(error)) from None
                raise
            return array, self.view(array, "the result", LEGACY_STREAM)[0]

        return allocate

    def prepare_to_write(self, array: Any, name: str) -> None:
        raise TypeError(f"{name} must be a writable array, not a JAX one")


EXCHANGED = Exchanged()
_LIBRARIES = (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy), ("jax", "Array", _Jax))
_instance = functools.cache(lambda library: library())


def library_of(value: Any) -> Library | None:
    for module, name, library in _LIBRARIES:
        if host.is_instance(value, module, name):
            found: Library = _instance(library)
            return found
    return EXCHANGED if hasattr(value, "__dlpack_device__") else None


def layout_of(array: Any, name: str) -> Layout:
    library = library_of(array)
    assert library
    stream = library.stream(library.ordinal(array) or 0)
    return library.layout(library.view(array, name, stream)[1], name)


def placeholder(address: int, layout: Layout) -> host.Array:
    """For NumPy's overlap tests, which look only at addresses. Its elements must never be read."""
    interface = {
        "version": 3,
        "data": (address, True),
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": f"|V{layout.dtype.itemsize}",
        "descr": [("", f"|V{layout.dtype.itemsize}")],  # The default. NumPy 2.1.0 crashes without.
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


@functools.lru_cache(maxsize=256)
def _scratch_allocator(library: Library, ordinal: int, size: int) -> Allocate:
    return library.allocator(dense((size,), U8, (0,)), ordinal)
