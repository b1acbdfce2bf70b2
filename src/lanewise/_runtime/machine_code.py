"""Links a routine that is given as bytes into a module, for what IR cannot express."""

from __future__ import annotations

from typing import Any

import llvmlite.binding as llvm


def add_machine_code(module: Any, context: Any, name: str, digits: str) -> None:
    """`digits` are the routine's bytes, in hexadecimal."""
    code = bytes.fromhex(digits)
    data = f"[{len(code)} x i8] [{', '.join(f'i8 {byte}' for byte in code)}]"
    source = f"define hidden void @{name}() naked nounwind prologue {data} {{ unreachable }}"
    routine = llvm.parse_assembly(source, context)
    routine.triple, routine.data_layout = module.triple, module.data_layout
    module.link_in(routine)
