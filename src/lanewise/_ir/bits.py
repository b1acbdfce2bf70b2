"""Counting and finding the set bits of an int64."""

from __future__ import annotations

from lanewise._core.dtypes import I64, U8, U64
from lanewise._ir.builder import Builder
from lanewise._ir.convert import convert
from lanewise._ir.values import MASK, Value

_BYTES = 0x0101010101010101


def count_ones(word: Value) -> Value:
    return word.intrinsic("llvm.ctpop")


def bit_length(word: Value) -> Value:
    """As Python's, of the word read as unsigned."""
    return 64 - word.intrinsic("llvm.ctlz", word.builder.constant(0, MASK))


def lowest_one(word: Value) -> Value:
    """The position of the lowest set bit. There must be one."""
    return word.intrinsic("llvm.cttz", word.builder.constant(1, MASK))


def nth_one(word: Value, number: Value) -> Value:
    """The position of the set bit that has `number` set bits below it. It must exist."""
    builder = Builder.of(word)
    if "bmi2" in builder.target.required:
        operands = [(word.constant(1) << number).handle, word.handle]
        deposited = builder.intrinsic("llvm.x86.bmi.pdep.64", word.type, operands)
        return lowest_one(word.like(deposited))
    # Running counts of the bytes find the bit's byte, and a table finds it there.
    bits, wanted = word.view(U64), number.view(U64)
    counts = bits - (bits >> 1 & 0x55 * _BYTES)
    counts = (counts & 0x33 * _BYTES) + (counts >> 2 & 0x33 * _BYTES)
    running = (counts + (counts >> 4) & 0x0F * _BYTES) * _BYTES
    passed = ((wanted | 0x80) * _BYTES - running) >> 7 & _BYTES
    start = (passed * _BYTES >> 56) * 8
    entry = (bits >> start & 0xFF) * 8 + wanted - (running << 8 >> start & 0xFF)
    ones = ([bit for bit in range(8) if byte >> bit & 1] for byte in range(256))
    table = builder.table([bit for each in ones for bit in [*each, *[0] * 8][:8]], U8)
    return start.view(I64) + convert((table + entry.view(I64)).load(U8), I64)
