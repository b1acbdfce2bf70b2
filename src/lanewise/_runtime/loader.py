"""Makes a recipe callable: from memory, else from the disk cache, else by compiling it."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from lanewise._core.lazy import isolated
from lanewise._runtime import cache
from lanewise._runtime.host import llvm_binding
from lanewise._runtime.recipe import Recipe

_engines: dict[Recipe, Any] = {}


class NotCachedError(RuntimeError):
    """A kernel is needed that `LANEWISE_COMPILE=0` forbids compiling."""


@functools.cache
def address_of(recipe: Recipe, symbol: str) -> int:
    """Takes no lock once the symbol is known, so it never waits for another thread's compiling."""
    address: int = isolated(lambda: _engine(recipe).get_function_address(symbol))
    if not address:
        raise RuntimeError(f"lanewise bug: {recipe} does not define {symbol}")
    return address


@functools.cache
def precompile(recipe: Recipe) -> None:
    """Puts it in the disk cache, and does not load it."""
    isolated(_object_code, recipe)


def assembly_of(*recipes: Recipe) -> str:
    def assemble() -> str:
        if recipes[0].target.device == "cuda":
            return str(_compiler().ptx(list(dict.fromkeys(recipes))))
        return "\n".join(map(_compiler().assembly, recipes))

    return isolated(assemble)


def ptx_of(recipe: Recipe) -> bytes:
    return isolated(_cached, recipe, lambda: assembly_of(recipe).encode())


def keep_forever(owner: object) -> None:
    """Other threads may still use its memory while the interpreter tears modules down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


def _compiler() -> Any:
    llvm_binding()
    from lanewise._runtime import compiler

    return compiler


def _cached(recipe: Recipe, build: Callable[[], bytes]) -> bytes:
    triple = _compiler().triple_for(recipe.target)
    description = repr((recipe, llvm_binding().llvm_version_info, triple))
    if (code := cache.read(description)) is None:
        _require_permission_to_compile(recipe)
        code = build()
        cache.write(description, code)
        _trim_heap()
    return code


def _object_code(recipe: Recipe) -> bytes:
    return _cached(recipe, lambda: _compiler().object_code(recipe))


def _require_permission_to_compile(recipe: Recipe) -> None:
    setting = os.environ.get("LANEWISE_COMPILE", "").strip()
    if setting == "0":
        raise NotCachedError(
            f"the code of {recipe.generator.removeprefix('lanewise._')} for {recipe.target.name} "
            f"is not in {cache.folder()}, and LANEWISE_COMPILE=0 forbids compiling it; first make "
            f"the same call with LANEWISE_WARM=all. The cache is {cache.status()}"
        )
    if setting not in ("", "1"):
        raise ValueError(f"LANEWISE_COMPILE={setting!r} must be 0 or 1")


def _trim_heap() -> None:
    """glibc would keep what LLVM has freed, since live blocks lie among it."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(ctypes.c_size_t(0))


def _engine(recipe: Recipe) -> Any:
    if recipe in _engines:
        return _engines[recipe]
    llvm, compiler = llvm_binding(), _compiler()
    _require_executable_memory()
    code = _object_code(recipe)
    empty = llvm.parse_assembly("", llvm.create_context())
    # llvmlite's memory manager puts code and constants in one mapping, as the code model needs.
    engine = llvm.create_mcjit_compiler(empty, compiler.target_machine(recipe.target), use_lmm=True)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    keep_forever(engine)
    _engines[recipe] = engine
    return engine


def _require_executable_memory() -> None:
    """The engine ignores a refusal, and the first call would crash. A policy can come any time."""
    try:
        llvm_binding().check_jit_execution()
    except OSError as error:
        raise OSError(
            error.errno,
            "lanewise cannot load a kernel, since this process may not make memory executable; "
            "lift the policy that forbids it, such as systemd's MemoryDenyWriteExecute, "
            "PR_SET_MDWE or SELinux's execmem",
        ) from None
