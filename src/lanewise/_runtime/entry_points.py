"""Loads the functions of `native_entry`, and gives them the C functions that they call."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise._runtime.abi import IMPORTS, ObjectLayout
from lanewise._runtime.host import current_target
from lanewise._runtime.loader import address_of, keep_forever
from lanewise._runtime.recipe import Recipe
from lanewise._runtime.threads import pool

_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def runtime_recipe() -> Recipe:
    return Recipe("lanewise._runtime.native_entry", ObjectLayout(), current_target())


@functools.cache
def shared_address() -> int:
    """Of the pool's `Shared`, with the C functions that native code finds there."""
    for index, symbol in enumerate(IMPORTS):
        pool.shared.imports[index] = c_function(symbol)
    return ctypes.addressof(pool.shared)


@functools.cache
def builtin(name: str) -> Callable[..., Any]:
    """One of the functions of `native_entry`."""
    label = name.encode()
    definition = _MethodDef(label, address_of(runtime_recipe(), name), _METH_FASTCALL)
    keep_forever(definition)
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    make_builtin = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    owner = struct.pack("PP", shared_address(), id(np.ndarray))
    function: Callable[..., Any] = make_builtin(ctypes.addressof(definition), owner, None)
    return function


@functools.cache
def c_function(name: str) -> int:
    """The address of a function of Python's or of the C library's."""
    libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    if sys.platform == "win32" and name == "timespec_get":
        name = "_timespec64_get"  # Microsoft's header defines the standard name inline.
    function = getattr(ctypes.pythonapi if name.startswith("Py") else libc, name)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def start_workers(at_least: int = 1) -> None:
    shared_address()  # A worker reads the clock at once.
    pool.staff(address_of(runtime_recipe(), "work"), at_least)
