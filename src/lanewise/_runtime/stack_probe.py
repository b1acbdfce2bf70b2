"""Gives code for Windows the `__chkstk` that a linker would have taken from the C library.

Windows grows a stack a page at a time, so a function with a larger frame first calls that routine
to touch each page in turn. It has a calling convention of its own, which IR cannot express, and
llvmlite assembles only for the machine that it runs on. Hence the machine code.
"""

from __future__ import annotations

from typing import Any

from lanewise._runtime.machine_code import add_machine_code

_ROUTINES = {
    # The frame is rax bytes. Only r10 and r11 may change.
    "x86_64": (
        "4989e2"  # mov r10, rsp
        "4989c3"  # mov r11, rax
        "4981ea00100000"  # next: sub r10, 4096
        "4d8512"  # test [r10], r10
        "4981eb00100000"  # sub r11, 4096
        "7fed"  # jg next
        "c3"  # ret
    ),
    # The frame is 16 * x15 bytes. Only x16 and x17 may change.
    "aarch64": (
        "f1030091"  # mov x17, sp
        "f0ed7cd3"  # lsl x16, x15, 4
        "310640d1"  # next: sub x17, x17, 4096
        "3f0240f9"  # ldr xzr, [x17]
        "100640f1"  # subs x16, x16, 4096
        "acffff54"  # b.gt next
        "c0035fd6"  # ret
    ),
}


def add_stack_probe(module: Any, context: Any) -> None:
    """Leaves a module for any other system as it is."""
    if "windows" in module.triple:
        name = "___chkstk_ms" if module.triple.endswith("gnu") else "__chkstk"
        add_machine_code(module, context, name, _ROUTINES[module.triple.split("-")[0]])
