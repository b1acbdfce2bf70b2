"""The memory layouts that the handler shares with XLA (`xla/ffi/api/c_api.h`) and with Python."""

from __future__ import annotations

import ctypes

API_VERSION = (0, 1)  # The oldest that has every field used here.
METADATA_EXTENSION = 1
INVALID_ARGUMENT, FAILED_PRECONDITION, RESOURCE_EXHAUSTED = 3, 9, 8
KEY_BYTES = 16  # A call's attribute starts with so many hexadecimal digits, which identify it.
BUCKETS = 1 << 12

_Word, _Address, _Enum = ctypes.c_int64, ctypes.c_void_p, ctypes.c_int32
_HEAD = (("struct_size", _Word), ("extension", _Address))


class _Version(ctypes.Structure):
    _fields_ = (*_HEAD, ("major", _Enum), ("minor", _Enum))


class Metadata(ctypes.Structure):
    _fields_ = (("struct_size", _Word), *_HEAD, ("major", _Enum), ("minor", _Enum))


class Extension(ctypes.Structure):
    _fields_ = (("struct_size", _Word), ("type", _Enum), ("next", _Address), ("metadata", _Address))


class Api(ctypes.Structure):
    _fields_ = (*_HEAD, ("version", _Version), ("internal", _Address), ("create_error", _Address))


class ErrorArguments(ctypes.Structure):
    _fields_ = (*_HEAD, ("message", _Address), ("code", _Enum))


class Buffer(ctypes.Structure):
    _fields_ = (*_HEAD, ("dtype", _Enum), ("data", _Address))


class Span(ctypes.Structure):
    _fields_ = (("start", _Address), ("length", _Word))


class Buffers(ctypes.Structure):
    _fields_ = (*_HEAD, ("count", _Word), ("types", _Address), ("items", _Address))


class Attributes(ctypes.Structure):
    _fields_ = (
        *_HEAD,
        ("count", _Word),
        ("types", _Address),
        ("names", _Address),
        ("items", _Address),
    )


class CallFrame(ctypes.Structure):
    _fields_ = (
        *_HEAD,
        ("api", _Address),
        ("context", _Address),
        ("stage", _Enum),
        ("inputs", Buffers),
        ("outputs", Buffers),
        ("attributes", Attributes),
    )


class NativeStep(ctypes.Structure):
    _fields_ = (
        ("job", ctypes.c_char_p),
        ("array_count", _Word),
        ("arrays", ctypes.POINTER(_Word)),
        ("is_retry", _Word),
        ("fault", ctypes.c_char_p),
    )


class Program(ctypes.Structure):
    _fields_ = (
        ("key", ctypes.c_char * KEY_BYTES),
        ("next", _Address),  # In the same bucket.
        ("step_count", _Word),
        ("steps", ctypes.POINTER(NativeStep)),
    )


# `load(attribute, length)` enters a missing program, or returns the message why it cannot.
Loader = ctypes.CFUNCTYPE(_Address, _Address, _Word)


class Programs(ctypes.Structure):
    """A hash table that only grows, so the handler reads it without a lock."""

    _fields_ = (("shared", _Address), ("load", Loader), ("buckets", _Address * BUCKETS))
