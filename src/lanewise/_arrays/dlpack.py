"""What NumPy cannot take through DLPack: GPU arrays, and bfloat16, which it is shown as uint16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from lanewise._core.dtypes import BF16, BY_NAME, DType
from lanewise._core.layout import Layout, dense

CPU = 1
CUDA_KINDS = (2, 13)  # Device memory, and managed memory.
_TYPE_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_UINT, _BFLOAT = 1, 4
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("steps", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _tensor_in(capsule: Any) -> _Tensor:
    name = _capsule_name(capsule)
    return _Tensor.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])


class _Relabelled:
    def __init__(self, producer: Any, old: int, new: int) -> None:
        self._producer, self._old, self._new = producer, old, new
        self.changed = False

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        tensor = _tensor_in(capsule)
        if tensor.code == self._old:
            tensor.code, self.changed = self._new, True
        return capsule


def to_numpy(producer: Any) -> np.ndarray[Any, Any]:
    relabelled = _Relabelled(producer, _BFLOAT, _UINT)
    array = np.from_dlpack(relabelled)
    return array.view(BF16.to_numpy()) if relabelled.changed else array


def as_producer(array: np.ndarray[Any, Any]) -> Any:
    is_bfloat16 = array.dtype.kind == "V"
    return _Relabelled(array.view(np.uint16), _UINT, _BFLOAT) if is_bfloat16 else array


def describe(capsule: Any, name: str) -> tuple[int, Layout]:
    """The address and layout. The capsule is not consumed, so it frees its tensor when it goes."""
    tensor = _tensor_in(capsule)
    spelled = _TYPE_NAMES.get(tensor.code, f"of DLPack code {tensor.code}").format(tensor.bits)
    dtype = element_named(spelled if tensor.lanes == 1 else f"{spelled}x{tensor.lanes}", name)
    axes = range(tensor.rank)
    layout = dense([tensor.shape[axis] for axis in axes], dtype, axes)
    if tensor.steps:
        layout = layout._replace(strides=tuple(tensor.steps[a] * dtype.itemsize for a in axes))
    return tensor.data + tensor.byte_offset, layout


def element_named(dtype: str, name: str) -> DType:
    if dtype not in BY_NAME:
        raise TypeError(f"{name} has dtype {dtype}; convert it to one of: {', '.join(BY_NAME)}")
    return BY_NAME[dtype]
