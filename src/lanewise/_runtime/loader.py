"""Makes a recipe callable: from memory, else from the disk cache, else by compiling it."""

from __future__ import annotations

import ctypes
from typing import Any

from lanewise._core.lazy import no_fork
from lanewise._runtime import cache
from lanewise._runtime.recipe import Recipe

_engines: dict[Recipe, Any] = {}


def address_of(recipe: Recipe, symbol: str) -> int:
    with no_fork:
        if recipe not in _engines:
            _engines[recipe] = _load(recipe)
        address: int = _engines[recipe].get_function_address(symbol)
    if not address:
        raise RuntimeError(f"lanewise bug: {recipe} does not define {symbol}")
    return address


def assembly_of(*recipes: Recipe) -> str:
    with no_fork:
        from lanewise._runtime import compiler

        if recipes[0].target.device == "cuda":
            return compiler.ptx(list(dict.fromkeys(recipes)))
        return "\n".join(map(compiler.assembly, recipes))


def ptx_of(recipe: Recipe) -> bytes:
    with no_fork:
        import llvmlite.binding as llvm

        description = repr((recipe, llvm.llvm_version_info))
        if (code := cache.read(description)) is None:
            code = assembly_of(recipe).encode()
            cache.write(description, code)
        return code


def keep_forever(owner: object) -> None:
    """Other threads may still use its memory while the interpreter tears modules down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


def _load(recipe: Recipe) -> Any:
    import llvmlite.binding as llvm

    from lanewise._runtime import compiler

    description = repr((recipe, llvm.llvm_version_info, compiler.triple_for(recipe.target)))
    code = cache.read(description)
    if code is None:
        code = compiler.object_code(recipe)
        cache.write(description, code)
    empty = llvm.parse_assembly("", llvm.create_context())
    # llvmlite's memory manager puts code and constants in one mapping, as the code model needs.
    engine = llvm.create_mcjit_compiler(empty, compiler.target_machine(recipe.target), use_lmm=True)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    keep_forever(engine)
    return engine
