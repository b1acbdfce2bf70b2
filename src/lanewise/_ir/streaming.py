"""Stores that go around the caches, and so need not read the lines that they replace."""

from __future__ import annotations

from llvmlite import ir

from lanewise._ir.builder import Builder
from lanewise._ir.memory import Pointer
from lanewise._ir.values import Value


def stream(destination: Pointer, value: Value) -> None:
    """`destination` must be a multiple of the value's size, or of 64 if that is less."""
    builder = destination.builder
    alignment = min(value.lanes * value.dtype.itemsize, 64)
    # LLVM would merge it with a plain store to the same pointer on another branch.
    store = builder.emit.store(value.handle, destination.opaque().handle, align=alignment)
    store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
    builder.emit.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


def finish_streaming(builder: Builder) -> None:
    """Orders streamed stores before later ones, which x86 does not do by itself."""
    if builder.target.arch == "x86_64":
        builder.intrinsic("llvm.x86.sse.sfence", ir.VoidType(), [])
