"""Sums of neighbouring lanes, in a type twice as wide, without a shuffle."""

from __future__ import annotations

from lanewise._core.dtypes import BF16, I8, I16, U8, U16, DType, integer
from lanewise._ir.convert import widen_apart
from lanewise._ir.scheduling import register_bits
from lanewise._ir.shuffle import join, split
from lanewise._ir.values import Value, llvm_type

_MULTIPLY_AND_ADD = {
    (8, 128): "ssse3.pmadd.ub.sw.128",
    (8, 256): "avx2.pmadd.ub.sw",
    (8, 512): "avx512.pmaddubs.w.512",
    (16, 128): "sse2.pmadd.wd",
    (16, 256): "avx2.pmadd.wd",
    (16, 512): "avx512.pmaddw.d.512",
}


def add_pairs(cells: Value) -> Value:
    """Add neighbouring lanes, widening. It takes 128 bits or more of 8- or 16-bit cells."""
    if cells.dtype == BF16:
        even, odd = widen_apart(cells)
        return even + odd
    registers = split(cells, register_bits(cells.builder.target) // cells.dtype.bits)
    return join([_add_integer_pairs(register) for register in registers])


def _add_integer_pairs(cells: Value) -> Value:
    builder, dtype = cells.builder, cells.dtype
    wide = integer(2 * dtype.bits, signed=dtype.is_signed)
    if builder.target.arch == "aarch64":
        name = f"{'s' if dtype.is_signed else 'u'}addlp.{cells.view(wide).suffix}.{cells.suffix}"
        return _halving(f"llvm.aarch64.neon.{name}", wide, cells)
    # x86 multiplies unsigned bytes by signed ones, and only signed words.
    name, ones = _MULTIPLY_AND_ADD[dtype.bits, cells.lanes * dtype.bits], cells.constant(1)
    operands = {U8: (cells, ones), I8: (ones, cells), I16: (cells, ones)}
    if dtype == U16:
        return _halving(f"llvm.x86.{name}", wide, cells ^ 0x8000, ones) + 0x10000
    return _halving(f"llvm.x86.{name}", wide, *operands[dtype])


def _halving(intrinsic: str, wide: DType, *operands: Value) -> Value:
    builder, lanes = operands[0].builder, operands[0].lanes // 2
    handles = [operand.handle for operand in operands]
    handle = builder.intrinsic(intrinsic, llvm_type(wide, lanes), handles)
    return Value(builder, handle, wide, lanes)
