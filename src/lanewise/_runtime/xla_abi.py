"""The memory layouts that the handler shares with XLA (`xla/ffi/api/c_api.h`) and with Python."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

API_VERSION = (0, 3)  # That of our oldest JAX. XLA refuses a newer one, and drops old ones.
METADATA_EXTENSION = 1
INVALID_ARGUMENT, FAILED_PRECONDITION, RESOURCE_EXHAUSTED = 3, 9, 8
KEY_BYTES = 16  # A call's attribute starts with so many hexadecimal digits, which identify it.
BUCKETS = 1 << 12

_Word, _Address, _Enum = ctypes.c_int64, ctypes.c_void_p, ctypes.c_int32


def _record(**fields: Any) -> Any:
    return type("Record", (ctypes.Structure,), {"_fields_": list(fields.items())})


_headed = functools.partial(_record, struct_size=_Word, extension=_Address)  # As most of XLA's are.
Version = _headed(major=_Enum, minor=_Enum)
Metadata = _record(struct_size=_Word, version=Version)
Extension = _record(struct_size=_Word, type=_Enum, next=_Address, metadata=_Address)
Api = _headed(version=Version, internal=_Address, create_error=_Address)
ErrorArguments = _headed(message=_Address, code=_Enum)
Buffer = _headed(dtype=_Enum, data=_Address)
Span = _record(start=_Address, length=_Word)
Buffers = _headed(count=_Word, types=_Address, items=_Address)
Attributes = _headed(count=_Word, types=_Address, names=_Address, items=_Address)
CallFrame = _headed(
    api=_Address,
    context=_Address,
    stage=_Enum,
    inputs=Buffers,
    outputs=Buffers,
    attributes=Attributes,
)


class NativeStep(ctypes.Structure):
    _fields_ = (
        ("job", ctypes.c_char_p),
        ("is_retry", _Word),  # Whether it runs only if the step before returned a status.
        ("fault", ctypes.c_char_p),
    )


class NativeProgram(ctypes.Structure):
    _fields_ = (
        ("key", ctypes.c_char * KEY_BYTES),
        ("next", _Address),  # In the same bucket.
        ("scratch_bytes", _Word),
        ("step_count", _Word),
        ("steps", ctypes.POINTER(NativeStep)),
    )


# `load(attribute, length)` enters a missing program, or returns the message why it cannot.
Loader = ctypes.CFUNCTYPE(_Address, _Address, _Word)


class Programs(ctypes.Structure):
    """A hash table that only grows, so the handler reads it without a lock."""

    _fields_ = (("shared", _Address), ("load", Loader), ("buckets", _Address * BUCKETS))
