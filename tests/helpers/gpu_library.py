"""Puts the stand-in driver behind a `libcuda.so.1`, so that NVIDIA's real bindings call it.

The signatures are those of `cuda.h`. A process can do this only once.
"""

import ctypes
import subprocess
from ctypes import c_char_p, c_int, c_size_t, c_uint

_SOURCE = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **address, int version, long flags, int *status) {
    *address = find(name);
    return 0;
}
"""
_INT, _HANDLE = ctypes.POINTER(c_int), ctypes.POINTER(c_size_t)
# Where each function puts its result, if it has one, and then its arguments.
_PLAIN = {
    "cuInit": (None, c_uint),
    "cuDeviceGetCount": (_INT,),
    "cuDeviceGet": (_INT, c_int),
    "cuDeviceGetAttribute": (_INT, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_HANDLE, c_int),
    "cuCtxGetCurrent": (_HANDLE,),
    "cuCtxPushCurrent": (None, c_size_t),
    "cuCtxPopCurrent": (_HANDLE,),
    "cuModuleGetFunction": (_HANDLE, c_size_t, c_char_p),
    "cuMemsetD8Async": (None, c_size_t, ctypes.c_ubyte, c_size_t, c_size_t),
    "cuMemcpyHtoDAsync": (None, *[c_size_t] * 4),
    "cuStreamSynchronize": (None, c_size_t),
}
_held = {}


def _export(*types):
    def export(function):
        def guarded(*arguments):
            try:
                return function(*arguments)
            except Exception as error:  # Which ctypes would print, and then return anything.
                print(repr(error))
                return 999

        _held[function.__name__] = ctypes.CFUNCTYPE(c_int, *types)(guarded)

    return export


def _export_plain(driver, name, result, *types):
    def function(*arguments):
        status, *value = getattr(driver, name)(*arguments[bool(result) :])
        if result:
            arguments[0][0] = value[0]
        return status

    function.__name__ = name
    _export(*filter(None, (result, *types)))(function)


def install(driver, folder):
    for name, types in _PLAIN.items():
        _export_plain(driver, name, *types)

    @_export(c_size_t, c_int, c_int)
    def cuDeviceGetName(name, length, device):
        ctypes.memmove(name, driver.cuDeviceGetName(length, device)[1], length)
        return 0

    @_export(_HANDLE, c_char_p)
    def cuModuleLoadData(module, image):
        status, module[0] = driver.cuModuleLoadData(image + b"\0")
        return status

    @_export(c_size_t, *[c_uint] * 7, *[c_size_t] * 3)
    def cuLaunchKernel(*arguments):
        *rest, pointers, extra = arguments
        return driver.cuLaunchKernel(*rest, ctypes.string_at(pointers, 8), extra)[0]

    @_export(*[c_size_t] * 4)
    def cuMemcpyDtoHAsync(content, address, size, stream):
        content = memoryview((ctypes.c_ubyte * size).from_address(content)).cast("B")
        return driver.cuMemcpyDtoHAsync(content, address, size, stream)[0]

    @_export(c_size_t, _INT)
    def cuStreamIsCapturing(stream, is_capturing):
        status, is_capturing[0] = driver.cuStreamIsCapturing(stream)
        return status

    @_export(_INT)
    def cuDriverGetVersion(version):
        version[0] = 13000
        return 0

    path = f"{folder}/libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, "-xc", "-"]
    subprocess.run(command, input=_SOURCE, text=True, check=True)
    addresses = {name.encode(): ctypes.cast(f, ctypes.c_void_p).value for name, f in _held.items()}
    library = ctypes.CDLL(path)
    # Version 12 of the bindings asks it for its own address, and goes on with the answer.
    addresses[b"cuGetProcAddress"] = ctypes.cast(library.cuGetProcAddress_v2, ctypes.c_void_p).value
    find = _held["find"] = ctypes.CFUNCTYPE(ctypes.c_void_p, c_char_p)(addresses.get)
    ctypes.c_void_p.in_dll(library, "find").value = ctypes.cast(find, ctypes.c_void_p).value
