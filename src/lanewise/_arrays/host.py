"""Views any caller's array as a NumPy one, and gives results back in the caller's kind.

Only frameworks that are already imported are looked at: otherwise no array can be theirs.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise._arrays import dlpack, recycling
from lanewise._core.dtypes import BY_NAME, DType
from lanewise._core.layout import Layout, Region, dense

Array: TypeAlias = np.ndarray[Any, Any]
_BYTE = np.dtype(np.uint8)
XARRAY_TYPES = (("xarray", "DataArray"), ("xarray", "Dataset"), ("xarray", "Variable"))
_DEFERRED_TYPES = (("dask.array", "Array"), *XARRAY_TYPES)
_CACHE_LINE, _ALIGNED_FROM = 64, 64 << 10
# Reading an ndarray's first field is several times quicker than any other way to its address.
_word_at, _DATA_POINTER = ctypes.c_size_t.from_address, object.__basicsize__


class Kind(NamedTuple):
    """How results go back to one library."""

    wrap: Callable[[Array], Any]
    has_64_bits: bool = True


NUMPY = Kind(lambda array: array)


class Placeholder:
    """Stands for an array while a fused function is traced. It passes for an `ndarray`."""

    __slots__ = ()

    def call(self, name: str, inputs: Sequence[Any], out: Any, arguments: tuple[Any, ...]) -> Any:
        """Records a call of a public function, in which it is one of the inputs."""
        raise NotImplementedError


class Deferred(TypeError):
    """A Dask, xarray or traced array, which the functions take by another route."""


class Masked(TypeError):
    """A masked array, which the poolings take by another route."""


class OnGpu(ValueError):
    """An array on an NVIDIA GPU, which the functions take by another route if it comes first."""


def view(value: Any, name: str) -> tuple[Array, Kind]:
    """Shares the memory of `value`, unless it is a list."""
    if type(value) is np.ndarray:
        return value, NUMPY
    if "numpy.ma" in sys.modules and _holds_masks(value):
        raise (Masked if isinstance(value, np.ndarray) else TypeError)(
            f"{name} is or holds a masked array, whose mask would be lost; pass its .filled(...), "
            'for instance with NaN and nan_policy="omit"'
        )
    if isinstance(value, np.ndarray):
        if isinstance(value, Placeholder):
            raise Deferred(f"{name} is an array of a fused function, and has no data")
        return np.asarray(value), NUMPY
    if is_instance(value, "torch", "Tensor"):
        return _view_torch(value, name), _TORCH
    if is_instance(value, "jax", "Array"):
        return _view_jax(value, name)
    if is_instance(value, "paddle", "Tensor"):
        refuse_gradients(not value.stop_gradient, name)
        return _view_dlpack(value, name), _PADDLE
    if is_deferred(value):
        raise Deferred(f"{name} is a Dask or xarray object; pass np.asarray({name}) here")
    if hasattr(value, "__dlpack__"):
        return _view_dlpack(value, name), NUMPY
    try:
        return np.asarray(value), NUMPY
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be an array or a rectangular nested list: {error}") from None


def is_deferred(value: Any) -> bool:
    return any(is_instance(value, *place) for place in _DEFERRED_TYPES)


def view_writable(value: Any, name: str) -> Array:
    if not hasattr(value, "__dlpack__") or is_instance(value, "jax", "Array"):
        raise TypeError(f"{name} must be a writable array, not {type(value).__name__}")
    if is_instance(value, "torch", "Tensor"):
        array = _view_torch(value, name)
        prepare_torch_output(value, name)
        return array
    array = view(value, name)[0]
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only; pass a writable array")
    return array


def prepare_torch_output(tensor: Any, name: str) -> None:
    refuse_gradients(tensor.requires_grad, name)
    if tensor.is_neg() or tensor.is_conj():
        raise ValueError(f"{name} is a lazily negated or conjugated view; pass a plain tensor")
    sys.modules["torch"].autograd.graph.increment_version(tensor)


def element_type(dtype: np.dtype[Any], name: str) -> DType:
    return BY_NAME.get(_name_of(dtype)) or dlpack.element_named(str(dtype), name)


@functools.lru_cache(maxsize=64)  # NumPy builds it in Python, on each use.
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


def layout_of(array: Any, name: str) -> Layout:
    """Of anything with NumPy's `shape`, `dtype` and `strides`."""
    return layout_from(name, array.shape, array.dtype, array.strides)


def layout_from(name: str, shape: Any, dtype: np.dtype[Any], strides: Any) -> Layout:
    return Layout(shape, element_type(dtype, name), strides, not dtype.isnative)


def allocator(layout: Layout) -> Callable[[], Array]:
    """Makes dense arrays. Large ones start on a cache line, so that no store straddles two."""
    shape, dtype, size = layout.shape, layout.dtype.to_numpy(), layout.nbytes
    # JAX copies what is not aligned, and bfloat16 is promised to reach it with no copy.
    if size < _ALIGNED_FROM and layout.dtype.name != "bfloat16":
        if layout.is_like(dense(shape, layout.dtype, range(len(shape)))):
            return functools.partial(np.empty, shape, dtype)
        create: Callable[..., Array] = np.ndarray
        return functools.partial(create, shape, dtype, None, 0, layout.strides)

    new_memory: Callable[[], Array] = functools.partial(np.empty, size + _CACHE_LINE, _BYTE)
    if size >= recycling.LEAST_BYTES:
        new_memory = functools.partial(recycling.memory, size + _CACHE_LINE)

    def allocate_aligned() -> Array:
        memory = new_memory()
        skip = -_word_at(id(memory) + _DATA_POINTER).value % _CACHE_LINE
        return np.ndarray(shape, dtype, memory, skip, layout.strides)

    return allocate_aligned


def allocate(layout: Layout) -> Array:
    return allocator(layout)()


def crop(array: Array, region: Region) -> Array:
    """A view, even of an array with no axes."""
    return array[region] if region else array


def _holds_masks(value: Any, depth: int = 64) -> bool:
    if isinstance(value, list | tuple) and depth:
        is_nested = bool(value) and not np.isscalar(value[0])
        return is_nested and any(_holds_masks(entry, depth - 1) for entry in value)
    return is_instance(value, "numpy.ma", "MaskedArray")


def is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def refuse_gradients(requires_grad: bool, name: str) -> None:
    if requires_grad:
        raise ValueError(f"{name} requires grad, which would be lost; pass {name}.detach()")


def _refuse_device(device: object, name: str, is_gpu: bool) -> ValueError:
    if is_gpu:
        return OnGpu(
            f"{name} is on a GPU, but this call runs on the CPU; "
            "lanewise moves no data, so put all the arrays on one device"
        )
    return ValueError(f"{name} is on device {device}; move it to the CPU, or to one NVIDIA GPU")


def _view_dlpack(value: Any, name: str) -> Array:
    if (device := value.__dlpack_device__())[0] != dlpack.CPU:
        raise _refuse_device(device, name, device[0] in dlpack.CUDA_KINDS)
    try:
        return dlpack.to_numpy(value)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be read through DLPack: {error}") from error


def _view_torch(tensor: Any, name: str) -> Array:
    refuse_gradients(tensor.requires_grad, name)
    if not tensor.is_cpu:
        is_gpu = tensor.is_cuda and not sys.modules["torch"].version.hip
        raise _refuse_device(tensor.device, name, is_gpu)
    if tensor.is_neg() or tensor.is_conj():
        tensor = tensor.resolve_conj().resolve_neg()
    if tensor.dtype == sys.modules["torch"].bfloat16:
        return _view_dlpack(tensor, name)
    try:
        array: Array = tensor.numpy()  # Several times quicker than DLPack.
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"{name} is not a plain strided tensor: {error}") from error
    return array


def _view_jax(value: Any, name: str) -> tuple[Array, Kind]:
    jax = sys.modules["jax"]
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{name} is being traced by JAX; use lanewise.jax under jit, grad and vmap")
    device, *others = value.devices()
    if others or device.platform != "cpu":
        is_gpu = not others and device.platform == "gpu"
        is_gpu = is_gpu and value.__dlpack_device__()[0] in dlpack.CUDA_KINDS
        raise _refuse_device(value.devices(), name, is_gpu)
    kind = Kind(lambda array: jax.device_put(array, device), jax.config.jax_enable_x64)
    return np.asarray(value), kind


def _to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _to_paddle(array: Array) -> Any:
    if array.dtype == np.uint16:
        raise TypeError("Paddle would take a result of dtype uint16 for bfloat16; ask for int32")
    return sys.modules["paddle"].from_dlpack(dlpack.as_producer(array))


_TORCH = Kind(_to_torch)
_PADDLE = Kind(_to_paddle)
