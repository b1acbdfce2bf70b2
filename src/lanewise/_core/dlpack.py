"""Passes bfloat16 through DLPack, which NumPy cannot, by labelling it uint16 on the way."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from lanewise._core.dtypes import BF16

CPU = 1
_UINT, _BFLOAT = 1, 4
_TYPE_CODE_OFFSET = 20  # In a DLTensor, after the data pointer, the device and the rank.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelled:
    def __init__(self, producer: Any, old: int, new: int) -> None:
        self._producer, self._old, self._new = producer, old, new
        self.changed = False

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        name = _capsule_name(capsule)
        tensor = _capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name]
        code = ctypes.c_uint8.from_address(tensor + _TYPE_CODE_OFFSET)
        if code.value == self._old:
            code.value, self.changed = self._new, True
        return capsule


def to_numpy(producer: Any) -> np.ndarray[Any, Any]:
    relabelled = _Relabelled(producer, _BFLOAT, _UINT)
    array = np.from_dlpack(relabelled)
    return array.view(BF16.to_numpy()) if relabelled.changed else array


def as_producer(array: np.ndarray[Any, Any]) -> Any:
    is_bfloat16 = array.dtype.kind == "V"
    return _Relabelled(array.view(np.uint16), _UINT, _BFLOAT) if is_bfloat16 else array
