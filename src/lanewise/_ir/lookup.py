"""Reading tables at an index for each lane."""

from __future__ import annotations

import functools
import operator

from lanewise._core.dtypes import I64, U8, DType
from lanewise._ir.convert import convert
from lanewise._ir.memory import Pointer
from lanewise._ir.scheduling import register_bits
from lanewise._ir.shuffle import join, pick, split
from lanewise._ir.values import Value, llvm_type

_BYTE_SHUFFLES = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}


def gather(table: Pointer, indices: Value, dtype: DType) -> Value:
    """A load for each lane, so it belongs on cold paths."""
    builder = table.builder
    entries = [
        (table + convert(index, I64) * dtype.itemsize).load(dtype) for index in split(indices, 1)
    ]
    if indices.lanes == 1:
        return entries[0]
    handle = llvm_type(dtype, indices.lanes)(None)
    for lane, entry in enumerate(entries):
        handle = builder.emit.insert_element(handle, entry.handle, builder.constant(lane).handle)
    return indices.like(handle, dtype)


def translate(table: Pointer, indices: Value) -> Value:
    """Looks up 16 or more bytes in a table of 256, by shuffles."""
    target = table.builder.target
    rows = [(table + start).load(U8, 16) for start in range(0, 256, 16)]
    if target.arch == "aarch64":
        return join([_translate_neon(rows, part) for part in split(indices, 16)])
    width = min(register_bits(target) // 8, indices.lanes)
    rows = [pick([row], [lane % 16 for lane in range(width)]) for row in rows]
    return join([_translate_x86(rows, part) for part in split(indices, width)])


def _translate_x86(rows: list[Value], indices: Value) -> Value:
    # A shuffle gives 0 for a negative index, so each index reads the rows of its half up to its
    # own. Rows are differences from the one before, so all but its own cancel.
    builder, name = indices.builder, f"llvm.x86.{_BYTE_SHUFFLES[indices.lanes]}"
    found = []
    for half, start in ((rows[:8], indices), (rows[8:], indices ^ 0x80)):
        index = start
        for number, row in enumerate(half):
            difference = row ^ half[number - 1] if number else row
            operands = [difference.handle, index.handle]
            found.append(index.like(builder.intrinsic(name, index.type, operands)))
            index = index.intrinsic("llvm.ssub.sat", index.constant(16))
    return functools.reduce(operator.xor, found)


def _translate_neon(rows: list[Value], indices: Value) -> Value:
    # Each instruction reads 64 bytes, and gives 0 for an index outside them.
    builder, found = indices.builder, []
    for first in range(0, 16, 4):
        operands = [value.handle for value in (*rows[first : first + 4], indices - 16 * first)]
        handle = builder.intrinsic("llvm.aarch64.neon.tbl4.v16i8", indices.type, operands)
        found.append(indices.like(handle))
    return functools.reduce(operator.or_, found)
