"""Joins the entry points, their tables and the kernels in one module, and emits its object."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import llvmlite.binding as llvm

from lanewise._core.lazy import isolated
from lanewise._dispatch.plans import Plan
from lanewise._export.entry_points import EntryPoints
from lanewise._export.kernels import Kernels, mark_functions
from lanewise._export.systems import System
from lanewise._export.tables import Tables
from lanewise._runtime import compiler
from lanewise._runtime.cpuid import add_cpuid
from lanewise._runtime.stack_probe import add_stack_probe
from lanewise._runtime.symbols import undefined_symbols

_FROM_LIBC = {"memcpy", "memset"}


def build(plans: Mapping[str, Plan], name: str, system: System) -> bytes:
    context = isolated(llvm.create_context)
    kernels, entry_points = Kernels(system.triple, context), EntryPoints(name, system.targets)
    tables = Tables(entry_points.module, kernels)
    for key, plan in plans.items():
        exported = tables.add(f"{name}_{key}", plan, system.targets)
        entry_points.add(f"{name}_{key}", exported, len(plan.inputs), len(plan.outputs))
    entry_points.add_messages(tables)
    return isolated(_link, entry_points.module, kernels, f"{name}_", system, context)


def _link(source: Any, kernels: Kernels, prefix: str, system: System, context: Any) -> bytes:
    machine = compiler.target_machine(system.targets[-1]._replace(cpu=system.cpu), system.triple)
    mark_functions(source, system.cpu, lambda name: name.startswith(prefix))
    public = {f.name for f in source.functions if not (f.is_declaration or f.linkage)}
    module = compiler.optimise(compiler.text_of(source, machine), machine, context)
    for kernel in kernels.modules:
        module.link_in(kernel)
    add_cpuid(module, context)
    add_stack_probe(module, context)
    # Only now, since linking drops what is internal and not yet used.
    for function in module.functions:
        if not (function.is_declaration or function.name in public):
            function.linkage = "internal"
    code: bytes = machine.emit_object(module)
    if missing := {name.lstrip("_") for name in undefined_symbols(code)} - _FROM_LIBC:
        raise RuntimeError(f"lanewise bug: the object calls outside itself: {sorted(missing)}")
    return code
