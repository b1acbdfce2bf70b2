"""The kernels of one object, each compiled for its own target."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise._core.lazy import isolated
from lanewise._runtime import compiler
from lanewise._runtime.recipe import KERNEL_SYMBOL, Recipe


class Kernels:
    def __init__(self, triple: str, context: Any) -> None:
        self._triple, self._context = triple, context
        self._names: dict[Recipe, str] = {}
        self._names_by_text: dict[str, str] = {}
        self.modules: list[Any] = []  # Optimized, with one function that is not internal.

    def name_of(self, recipe: Recipe) -> str:
        """Compiles the kernel, unless another recipe gave the same code."""
        if recipe not in self._names:
            self._names[recipe] = isolated(self._add, recipe)
        return self._names[recipe]

    def _add(self, recipe: Recipe) -> str:
        target = recipe.target
        machine, source = compiler.target_machine(target, self._triple), compiler.source_of(recipe)
        mark_functions(source, target.cpu, lambda name: name == KERNEL_SYMBOL)
        text = compiler.text_of(source, machine)
        if text not in self._names_by_text:
            name = f"{recipe.generator.rpartition('.')[2]}.{target.name}.{len(self.modules)}"
            self.modules.append(compiler.optimise(text, machine, self._context))
            self.modules[-1].get_function(KERNEL_SYMBOL).name = self._names_by_text[text] = name
        if "llvm.prefetch" not in text:  # So the other tuning need not even be generated.
            plain = recipe._replace(target=target._replace(prefetches_stores=False))
            self._names[plain] = self._names_by_text[text]
        return self._names_by_text[text]


def mark_functions(source: Any, cpu: str, is_public: Callable[[str], bool]) -> None:
    """Gives each its instruction set, and unwind tables for debuggers and profilers."""
    for function in source.functions:
        if not function.is_declaration:
            # llvmlite's own `add` refuses attributes that it does not know.
            set.update(function.attributes, [f'"target-cpu"="{cpu}"', "uwtable"])
            function.linkage = "" if is_public(function.name) else "internal"
