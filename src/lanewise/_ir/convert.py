"""Conversions between element types that stay in vector registers on every target."""

from __future__ import annotations

from llvmlite import ir

from lanewise._core.dtypes import BF16, F16, F32, F64, I32, I64, U16, U32, DType
from lanewise._ir.arithmetic import maximum, minimum, select, unordered
from lanewise._ir.scheduling import register_bits
from lanewise._ir.shuffle import join, split
from lanewise._ir.values import Value, llvm_type

# Adding this to a float64 below 2^51 leaves that number in the low bits of the sum.
_INTEGER_SHIFTER = 1.5 * 2.0**52
_TRUNCATIONS = {
    (F32, 4): "sse2.cvttps2dq",
    (F32, 8): "avx.cvtt.ps2dq.256",
    (F32, 16): "avx512.mask.cvttps2dq.512",
    (F64, 4): "avx.cvtt.pd2dq.256",
    (F64, 8): "avx512.mask.cvttpd2dq.512",
}


def convert(value: Value, dtype: DType) -> Value:
    """C's conversion: integers wrap, floats round to nearest, float to integer truncates."""
    source = value.dtype
    if source == dtype:
        return value
    if source in (F16, BF16):
        return convert(_widen_half(value), dtype)
    if dtype in (F16, BF16):
        return _narrow_to_half(convert(value, F32), dtype)
    if source.is_float and dtype.is_float:
        return _cast(value, "fpext" if dtype.bits > source.bits else "fptrunc", dtype)
    if source.is_float:
        if dtype.bits < 32:
            return convert(convert(value, I32), dtype)
        return _cast(value, "fptosi" if dtype.is_signed else "fptoui", dtype)
    if dtype.is_float:
        return _int_to_float(value, dtype)
    if dtype.bits > source.bits:
        return _cast(value, "sext" if source.is_signed else "zext", dtype)
    return _cast(value, "trunc", dtype)


def round_once(value: Value, dtype: DType) -> Value:
    """Converts float64 to float16, or a 64-bit integer to float32, where `convert` rounds twice."""
    if not value.dtype.is_float:
        return _cast(value, "sitofp" if value.dtype.is_signed else "uitofp", dtype)
    # Bits that float32 would drop are kept as one low bit, which decides a tie.
    bits, dropped = value.view(I64), (1 << F64.mantissa_bits - F32.mantissa_bits) - 1
    sticky = (bits | (bits & dropped) + dropped) & ~dropped
    return convert(sticky.view(F64), dtype)


def truncate(value: Value, dtype: DType) -> Value:
    """Converts floats to int32 or int64. Any that do not fit give its lowest number, as on x86."""
    registers = split(value, max(register_bits(value.builder.target) // value.dtype.bits, 1))
    name = _TRUNCATIONS.get((value.dtype, registers[0].lanes))
    if not (name and dtype == I32 and value.builder.target.arch == "x86_64"):
        return select(abs(value) < 2.0 ** (dtype.bits - 1), convert(value, dtype), dtype.lowest)
    # LLVM's own conversion is undefined there, although it is the same instruction.
    builder, zero = value.builder, value.builder.constant(0, I32, registers[0].lanes)
    rest = [zero.handle, ir.IntType(zero.lanes)(-1), ir.IntType(32)(4)] if "mask" in name else []
    calls = (builder.intrinsic(f"llvm.x86.{name}", zero.type, [r.handle, *rest]) for r in registers)
    return join(list(map(zero.like, calls)))


def saturate(value: Value, dtype: DType) -> Value:
    """Converts whole numbers, held in any type, to the nearest value of an integer type."""
    source = value.dtype
    if source.is_float and dtype.bits > source.mantissa_bits:
        if source == F32:
            return saturate(convert(value, F64), dtype)
        result = value.builder.constant(0, dtype, value.lanes)
        name = f"llvm.fpto{'s' if dtype.is_signed else 'u'}i.sat.{result.suffix}.{value.suffix}"
        return result.like(value.builder.intrinsic(name, result.type, [value.handle]))
    if dtype.lowest > source.lowest:
        value = maximum(value, dtype.lowest)
    if dtype.highest < source.highest:
        value = minimum(value, dtype.highest)
    return convert(small_float_to_int(value) if source == F64 and dtype == U32 else value, dtype)


def widen_apart(value: Value) -> tuple[Value, Value]:
    """The even and the odd lanes of bfloat16, as float32: one instruction each."""
    both = value.view(U32)
    return (both << 16).view(F32), (both & 0xFFFF0000).view(F32)


def narrow_together(even: Value, odd: Value) -> Value:
    """Undo `widen_apart`. Any NaN must have come from there, or from arithmetic on it."""
    low, high = (_biased_to_nearest_even(half.view(U32), 16) for half in (even, odd))
    return (low >> 16 | high & 0xFFFF0000).view(BF16)


def small_int_to_float(value: Value) -> Value:
    """int64 to float64 in two instructions, for magnitudes below 2^51."""
    shifter = value.builder.constant(_INTEGER_SHIFTER, F64, value.lanes)
    return (value.view(I64) + shifter.view(I64)).view(F64) - shifter


def small_float_to_int(value: Value) -> Value:
    """float64 to the nearest int64 in two instructions, for magnitudes below 2^51."""
    shifter = value.constant(_INTEGER_SHIFTER)
    return (value + shifter).view(I64) - shifter.view(I64)


def _cast(value: Value, instruction: str, dtype: DType) -> Value:
    cast = getattr(value.builder.emit, instruction)
    return value.like(cast(value.handle, llvm_type(dtype, value.lanes)), dtype)


def _int_to_float(value: Value, dtype: DType) -> Value:
    if value.dtype.bits < 32:
        value = convert(value, I32)
    native = value.lanes == 1 or value.builder.target.has_int64_conversion
    if value.dtype.bits == 64 and not native:
        high, low = small_int_to_float(value >> 32), small_int_to_float(value & 0xFFFFFFFF)
        return convert(high * 2.0**32 + low, dtype)
    return _cast(value, "sitofp" if value.dtype.is_signed else "uitofp", dtype)


class _Spelled(ir.Type):  # type: ignore[misc]
    """A type that llvmlite has no class for."""

    def __init__(self, text: str) -> None:
        self._text = text

    def _to_string(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return str(other) == self._text

    def __hash__(self) -> int:
        return hash(self._text)


def half_type(dtype: DType, lanes: int) -> ir.Type:
    """LLVM's own type for 16-bit floats, which are otherwise carried as integers."""
    element = "half" if dtype == F16 else "bfloat"
    return _Spelled(element if lanes == 1 else f"<{lanes} x {element}>")


def _widen_half(value: Value) -> Value:
    emit = value.builder.emit
    if value.dtype == F16 and value.builder.target.has_half_conversion:
        half = emit.bitcast(value.handle, half_type(F16, value.lanes))
        return value.like(emit.fpext(half, llvm_type(F32, value.lanes)), F32)
    bits = convert(value.view(U16), U32)
    if value.dtype == BF16:
        return (bits << 16).view(F32)
    # Multiplying moves the exponent to float32's bias and normalises subnormals in one step.
    shifted = (bits & 0x7FFF) << 13
    finite = (shifted.view(F32) * 2.0**112).view(U32)
    magnitude = select(shifted >= 0x7C00 << 13, shifted | 0x7F800000, finite)
    return (magnitude | (bits & 0x8000) << 16).view(F32)


def _narrow_to_half(value: Value, dtype: DType) -> Value:
    emit, target = value.builder.emit, value.builder.target
    if target.has_half_conversion and (dtype == F16 or target.device == "cuda"):
        half = emit.fptrunc(value.handle, half_type(dtype, value.lanes))
        return value.like(emit.bitcast(half, llvm_type(dtype, value.lanes)), dtype)
    is_nan = unordered(value, value)
    if dtype == BF16:
        narrow = select(is_nan, 0x7FC0, _shift_to_nearest_even(value.view(U32), 16))
        return convert(narrow, U16).view(BF16)
    magnitude = minimum(abs(value), 65536.0)  # 65536 rounds to the bits of infinity.
    normal = _shift_to_nearest_even(magnitude.view(U32) - (112 << 23), 13)
    # A float32 near 0.5 has float16's subnormal spacing, so the adder does the rounding.
    subnormal = (magnitude + 0.5).view(U32) - 0x3F000000
    narrow = select(is_nan, 0x7E00, select(magnitude < 2.0**-14, subnormal, normal))
    return convert(narrow | (value.view(U32) >> 16) & 0x8000, U16).view(F16)


def _shift_to_nearest_even(bits: Value, shift: int) -> Value:
    return _biased_to_nearest_even(bits, shift) >> shift


def _biased_to_nearest_even(bits: Value, shift: int) -> Value:
    return bits + ((1 << shift - 1) - 1) + ((bits >> shift) & 1)
