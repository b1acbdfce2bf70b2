"""Turns a generator's module into object code or assembly, for any target."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from lanewise._core.lazy import require_memory
from lanewise._core.target import Target
from lanewise._runtime.recipe import Recipe, entry_name
from lanewise._runtime.stack_probe import add_stack_probe
from lanewise._runtime.symbols import undefined_symbols

_FOREIGN_TRIPLES = {
    "x86_64": "x86_64-unknown-linux-gnu",
    "aarch64": "aarch64-unknown-linux-gnu",
    "nvptx64": "nvptx64-nvidia-cuda",
}
_HEAP_BYTES = 96 << 20  # glibc reserves a thread's heap 64 MiB at a time, and aligns it.
_BYTES_PER_CHARACTER = 200  # Of the IR's text. A window with twelve axes took 150.


@functools.cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


def triple_for(target: Target) -> str:
    own: str = llvm.get_process_triple()
    if not own.replace("arm64", "aarch64").startswith(target.arch):
        return _FOREIGN_TRIPLES[target.arch]
    # MCJIT loads ELF more reliably than COFF; the calling convention stays Windows'.
    return f"{own}-elf" if "windows" in own else own


def target_machine(target: Target, triple: str | None = None) -> Any:
    initialize()
    # The small code model reaches constants in one instruction; the loader keeps them near.
    return llvm.Target.from_triple(triple or triple_for(target)).create_target_machine(
        cpu=target.cpu, opt=2, reloc="pic", codemodel="small"
    )


def object_code(recipe: Recipe, triple: str | None = None) -> bytes:
    machine = target_machine(recipe.target, triple)
    context = llvm.create_context()
    module = _optimised(recipe, machine, context)
    add_stack_probe(module, context)
    code: bytes = machine.emit_object(module)
    if missing := undefined_symbols(code):
        # The loader would leave a null address there, and the first call would crash.
        raise RuntimeError(f"lanewise bug: {recipe} calls outside itself: {missing}")
    return code


def assembly(recipe: Recipe) -> str:
    machine = target_machine(recipe.target)
    text: str = machine.emit_assembly(_optimised(recipe, machine))
    return text


def ptx(recipes: Sequence[Recipe]) -> str:
    """One module, with an entry for each recipe. LLVM picks the oldest ISA that the target has."""
    machine, context = target_machine(recipes[0].target), llvm.create_context()
    module, *others = (_optimised(recipe, machine, context) for recipe in recipes)
    for number, (other, recipe) in enumerate(zip(others, recipes[1:], strict=True), 2):
        other.get_function(entry_name(recipe)).name = f"{entry_name(recipe)}_{number}"
        module.link_in(other)
    text: str = machine.emit_assembly(module)
    return text


def source_of(recipe: Recipe) -> Any:
    return importlib.import_module(recipe.generator).generate(recipe.spec, recipe.target)


def text_of(source: Any, machine: Any) -> str:
    """The source cannot be used afterwards."""
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    text = str(source)
    _dismantle(source)
    return text


def optimise(text: str, machine: Any, context: Any = None) -> Any:
    require_memory(_HEAP_BYTES + _BYTES_PER_CHARACTER * len(text))
    # A context of our own, since Numba may be using LLVM's global one.
    module = llvm.parse_assembly(text, context or llvm.create_context())
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # Generators choose their own lanes and unrolling.
    options.loop_unrolling = options.loop_interleaving = False
    options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    manager = passes.getModulePassManager()
    manager.run(module, passes)
    # llvmlite 0.50 would leak it: an empty `_dispose` comes first among the class's bases.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
    return module


def _optimised(recipe: Recipe, machine: Any, context: Any = None) -> Any:
    return optimise(text_of(source_of(recipe), machine), machine, context)


def _dismantle(source: Any) -> None:
    """Frees llvmlite's instructions now. They form cycles, which pile up between collections."""
    for function in source.functions:
        for block in function.blocks:
            for instruction in block.instructions:
                vars(instruction).clear()
            vars(block).clear()
        vars(function).clear()
