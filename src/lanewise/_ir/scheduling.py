"""Control over the order of instructions, where LLVM's own choice is a poor one."""

from __future__ import annotations

from llvmlite import ir

from lanewise._core.target import Target
from lanewise._ir.shuffle import join, split
from lanewise._ir.values import Value


def in_step(value: Value) -> Value:
    """The same value, with all of its registers computed before any is used.

    LLVM otherwise finishes one register's chain of dependent steps before it starts the next,
    and the core cannot look far enough ahead to overlap them.
    """
    target = value.builder.target
    if target.arch != "x86_64":
        return value
    parts = split(value, register_bits(target) // value.dtype.bits)
    if len(parts) == 1:
        return value
    types, emit = [part.type for part in parts], value.builder.emit
    constraints = ",".join(["=v"] * len(parts) + [str(n) for n in range(len(parts))])
    barrier = ir.InlineAsm(ir.FunctionType(ir.LiteralStructType(types), types), "", constraints)
    tied = emit.call(barrier, [part.handle for part in parts], attrs=("readnone", "nounwind"))
    return join([part.like(emit.extract_value(tied, n)) for n, part in enumerate(parts)])


def register_bits(target: Target) -> int:
    """The CPU's register width, which may be less than a kernel's `vector_bits`."""
    return 512 if "avx512f" in target.required else 256 if "avx2" in target.required else 128
