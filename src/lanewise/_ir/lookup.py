"""Reading tables at an index for each lane."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Sequence

from lanewise._core.dtypes import F32, F64, I64, U8, U32, U64, DType
from lanewise._ir.builder import Builder, Pointer
from lanewise._ir.convert import convert
from lanewise._ir.scheduling import register_bits
from lanewise._ir.shuffle import join, pack, pick, split
from lanewise._ir.values import Value

_BYTE_SHUFFLES = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}


def gather(table: Pointer, indices: Value, dtype: DType) -> Value:
    """Read a table at each lane's index. It takes a load per lane, so keep it to cold paths."""
    offsets = (convert(index, I64) * dtype.itemsize for index in split(indices, 1))
    return pack([(table + offset).load(dtype) for offset in offsets])


def choose(numbers: Sequence[float], indices: Value) -> Value:
    """One of eight floats, by the low three bits of each index. The floats are as wide as those."""
    builder, lanes, bits = Builder.of(indices), indices.lanes, indices.dtype.bits
    dtype, width = F32 if bits == 32 else F64, register_bits(builder.target) // bits
    if lanes == 1 or builder.target.device != "cpu":
        return gather(builder.table(numbers, dtype), indices & 7, dtype)
    if lanes < width:
        return split(choose(numbers, join([indices] * (width // lanes))), lanes)[0]
    words = struct.unpack(f"{bits // 4}I", struct.pack(f"8{'f' if bits == 32 else 'd'}", *numbers))
    permute = _permute_words if bits == 32 else _permute_pairs
    return join([permute(words, part).view(dtype) for part in split(indices, width)])


def _permute_words(words: Sequence[int], indices: Value) -> Value:
    builder, lanes = indices.builder, indices.lanes
    if lanes > 4:
        table = builder.vector([*words] * (lanes // 8), U32)
        name = "avx2.permd" if lanes == 8 else "avx512.permvar.si.512"
        return _call(f"x86.{name}", table, indices)
    low, high = (builder.vector(half, U32).view(U8) for half in (words[:4], words[4:]))
    places = ((indices & 7) * 0x04040404 + 0x03020100).view(U8)
    if builder.target.arch == "aarch64":
        return _call("aarch64.neon.tbl2.v16i8", low, high, places).view(U32)
    name = f"x86.{_BYTE_SHUFFLES[16]}"  # It gives 0 for a negative index.
    return (_call(name, low, places + 0x70) | _call(name, high, places - 16)).view(U32)


def _permute_pairs(words: Sequence[int], indices: Value) -> Value:
    """Only AVX-512 holds eight doubles in a register. Elsewhere their halves are read apart."""
    if indices.lanes == 8:
        table = indices.builder.vector(words, U32).view(U64)
        return _call("x86.avx512.permvar.di.512", table, indices)
    count = 2 * indices.lanes
    twice = pick([indices.view(U32)], [lane & -2 for lane in range(count)]).fenced()
    halves = [_permute_words(words[half::2], twice).fenced() for half in (0, 1)]
    return pick(halves, [lane + lane % 2 * count for lane in range(count)])


def _call(name: str, *operands: Value) -> Value:
    """Calls an intrinsic whose result has the type of its last operand."""
    last, handles = operands[-1], [operand.handle for operand in operands]
    return last.like(last.builder.intrinsic(f"llvm.{name}", last.type, handles))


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
    name, found = f"x86.{_BYTE_SHUFFLES[indices.lanes]}", []
    for half, start in ((rows[:8], indices), (rows[8:], indices ^ 0x80)):
        index = start
        for number, row in enumerate(half):
            difference = row ^ half[number - 1] if number else row
            found.append(_call(name, difference, index))
            index = index.intrinsic("llvm.ssub.sat", index.constant(16))
    return functools.reduce(operator.xor, found)


def _translate_neon(rows: list[Value], indices: Value) -> Value:
    # Each instruction reads 64 bytes, and gives 0 for an index outside them.
    found = (
        _call("aarch64.neon.tbl4.v16i8", *rows[first : first + 4], indices - 16 * first)
        for first in range(0, 16, 4)
    )
    return functools.reduce(operator.or_, found)
