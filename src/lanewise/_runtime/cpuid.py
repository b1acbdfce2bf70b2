"""Generates the choice of a target at run time, for code that runs without Python."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from lanewise._core.dtypes import I32, I64
from lanewise._core.target import Target
from lanewise._ir import Builder, Pointer, Value, Variable, select
from lanewise._runtime.machine_code import add_machine_code

_EAX, _EBX, _ECX = 0, 4, 8
_FEATURE_BITS = {  # By leaf and register.
    (1, _ECX): {"ssse3": 9, "fma": 12, "cx16": 13, "sse4.2": 20, "movbe": 22, "popcnt": 23}
    | {"osxsave": 27, "f16c": 29},
    (7, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28}
    | {"avx512bw": 30, "avx512vl": 31},
    (0x80000001, _ECX): {"lzcnt": 5, "sse4a": 6},
}
_SAVED_STATE = {"avx2": 0x06, "avx512f": 0xE6}  # The bits of XCR0 that the system must set.

# `cpuid(leaf, registers)`. LLVM has no intrinsic for it, and assembles only for its own machine.
_SYSTEM_V_ARGUMENTS = "89f84989f0"  # mov eax, edi; mov r8, rsi
_WINDOWS_ARGUMENTS = "89c84989d0"  # mov eax, ecx; mov r8, rdx
_CPUID = (
    "4989d9"  # mov r9, rbx
    "31c9"  # xor ecx, ecx
    "0fa2"  # cpuid
    "418900"  # mov [r8], eax
    "41895804"  # mov [r8 + 4], ebx
    "41894808"  # mov [r8 + 8], ecx
    "4c89cb"  # mov rbx, r9
    "c3"  # ret
)


def chosen_target(b: Builder, targets: Sequence[Target], name: str) -> Value:
    """The position of the first that this CPU runs, or else their count.

    A hidden global of this name remembers it, since `cpuid` is slow in a virtual machine.
    """
    if b.target.arch != "x86_64":
        return b.constant(0)
    state = ir.GlobalVariable(b.module, ir.IntType(64), name)
    state.initializer, state.storage_class, state.align = ir.IntType(64)(-1), "hidden", 8
    state.type = ir.PointerType()
    with b.when(Pointer(b, state).atomic_load() < 0, rarely=True):
        has, choice = _features(b), b.constant(len(targets))
        for number, target in reversed(list(enumerate(targets))):
            suits = functools.reduce(operator.and_, (has[each] for each in target.required))
            if target.prefetches_stores:
                suits &= ~has["sse4a"]  # Only AMD's cores have it.
            choice = select(suits, b.constant(number), choice)
        Pointer(b, state).atomic("xchg", choice)
    return Pointer(b, state).atomic_load()


def add_cpuid(module: Any, context: Any) -> None:
    """Defines what `chosen_target` calls. The optimizer must not see it."""
    if module.triple.startswith("x86_64"):
        arguments = _WINDOWS_ARGUMENTS if "windows" in module.triple else _SYSTEM_V_ARGUMENTS
        add_machine_code(module, context, "cpuid", arguments + _CPUID)


def _features(b: Builder) -> dict[str, Value]:
    signature = ir.FunctionType(ir.IntType(64), [ir.IntType(64), ir.PointerType()])
    cpuid, registers = Pointer(b, ir.Function(b.module, signature, "cpuid")), b.stack(12)

    def read(leaf: int, register: int) -> Value:
        b.call(cpuid, leaf, registers)
        return (registers + register).load(I32)

    has: dict[str, Value] = {}
    last_leaf = read(0, _EAX)
    for (leaf, register), bits in _FEATURE_BITS.items():
        word = select(last_leaf >= (leaf & 0xFF), read(leaf, register), 0)
        has |= {feature: (word >> bit & 1).equals(1) for feature, bit in bits.items()}
    saved = Variable(b.constant(0))
    with b.when(has["osxsave"]):
        handle = b.intrinsic("llvm.x86.xgetbv", ir.IntType(64), [ir.IntType(32)(0)])
        saved.value = Value(b, handle, I64)
    for feature, mask in _SAVED_STATE.items():
        has[feature] &= (saved.value & mask).equals(mask)
    return has
