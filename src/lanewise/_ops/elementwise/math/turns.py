"""Payne and Hanek's reduction of a large angle: an exact product with the bits of 1 / pi."""

from __future__ import annotations

from lanewise._core.dtypes import F64, I64, U32, U64
from lanewise._ir import Builder, Value, convert, fma, gather, maximum, small_int_to_float
from lanewise._ops.elementwise.math.coefficients import INVERSE_PI, PI
from lanewise._ops.elementwise.math.floats import bits_of
from lanewise._ops.elementwise.math.pairs import Pair, exact_sum

_WORDS = 6  # No float64 is within 2^-62 of a multiple of pi / 2, so this leaves 64 good bits.
_WORD = (1 << 32) - 1
_LEADING_ZEROS = 2  # Words before the binary point, for angles below 2^53.


def reduce_large(size: Value, *, quarters: bool, between: bool = False) -> tuple[Value, Pair]:
    """Finds `size = n * step + r`, for a step of pi or, with `quarters`, of pi / 2.

    With `between`, n - 1/2 stands in place of n. Returns n's parity as a sign bit, and r.
    """
    top, *lower = _fraction_of_a_turn(convert(size, F64))
    point = 30 if quarters else 31
    half = 1 << point - 1
    top += 2 * half if between else half
    parity = convert(top >> point & 1, bits_of(size).dtype) << size.dtype.bits - 1

    start = small_int_to_float((top & 2 * half - 1).view(I64) - half)
    total = exact_sum(start, small_int_to_float(lower[0]) * 2.0**-32)
    for place in (1, 2):
        part = exact_sum(total.high, small_int_to_float(lower[place]) * 2.0 ** (-32 * (place + 1)))
        total = Pair(part.high, part.low + total.low)
    pi_high, pi_low, _ = (part * 2.0**-31 for part in PI[F64])
    angle = total * start.constant(pi_high)
    angle = exact_sum(angle.high, fma(total.high, pi_low, angle.low))

    high = convert(angle.high, size.dtype)
    low = convert(angle.high - convert(high, F64) + angle.low, size.dtype)
    return parity, Pair(high + (size - size), low)  # An infinity becomes NaN.


def _fraction_of_a_turn(size: Value) -> list[Value]:
    """The words of `size / (2 pi) mod 1`, most significant first."""
    bits = size.view(U64)
    mantissa = bits & (1 << 52) - 1 | 1 << 52
    # Earlier bits of 1 / pi only add whole turns. The floor keeps small angles inside the table.
    skipped = maximum(bits >> 52 & 0x7FF, 1023) - (1075 + 1 - 32 * _LEADING_ZEROS)
    table = Builder.of(size).table([*[0] * _LEADING_ZEROS, *INVERSE_PI], U32)
    read = [convert(gather(table + 4 * i, skipped >> 5, U32), U64) for i in range(_WORDS + 1)]
    window = [
        (read[i] << 32 | read[i + 1]) << (skipped & 31) >> 32 for i in reversed(range(_WORDS))
    ]
    product = [bits.constant(0)] * _WORDS
    for place, digit in enumerate((mantissa & _WORD, mantissa >> 32)):
        carry = bits.constant(0)
        for i in range(place, _WORDS):
            total = digit * window[i - place] + product[i] + carry
            product[i], carry = total & _WORD, total >> 32
    return product[::-1]
