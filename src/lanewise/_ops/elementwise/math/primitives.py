"""NumPy's arithmetic, comparisons and casts, with NumPy's bits. A bool is a mask here.

Operands have one dtype, which is never a 16-bit float except in a cast.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from lanewise._core.dtypes import BOOL, F16, F32, F64, I32, I64, U64, DType, integer
from lanewise._ir import (
    Value,
    Variable,
    any_lane,
    convert,
    copysign,
    either,
    fma,
    maximum,
    minimum,
    rint,
    select,
    small_float_to_int,
    sqrt,
    trunc,
    unordered,
)
from lanewise._ir.convert import round_once, truncate
from lanewise._ir.values import MASK
from lanewise._ops.elementwise.expression import working_type
from lanewise._ops.elementwise.math.floats import by_type, is_inside, smallest_normal


def cast(x: Value, dtype: DType) -> Value:
    """`astype`. A float outside an integer type gives what it does on x86, on every target."""
    if dtype == BOOL:
        x = convert(x, working_type(x.dtype))
        return x if x.dtype == MASK else ~x.equals(0)
    if x.dtype == MASK:
        one = x.builder.constant(1, working_type(dtype), x.lanes)
        return convert(select(x, one, 0), dtype)
    if not x.dtype.is_float or dtype.is_float:
        is_exact = (x.dtype, dtype) == (F64, F16) or (x.dtype in (I64, U64) and dtype == F32)
        return round_once(x, dtype) if is_exact else convert(x, dtype)
    x = convert(x, working_type(x.dtype))
    through = I32 if dtype.highest <= I32.highest else I64
    whole = convert(truncate(x, through), dtype)
    if dtype == U64:
        return select((x >= 2.0**63) & (x < 2.0**64), convert(x, U64), whole)
    return whole


def _absolute(x: Value) -> Value:
    return abs(x) if x.dtype.is_float else select(x < 0, -x, x)


def _sign(x: Value) -> Value:
    one = x.constant(1)
    if not x.dtype.is_float:
        return minimum(maximum(x, -1) if x.dtype.is_signed else x, one)
    return select(abs(x) > 0, copysign(one, x), x + 0.0)


def _extremum(is_better: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """NaN wins, and the second wins a tie."""
    better = select(is_better(a, b), a, b)
    return select(unordered(a, a), a, better.fenced()) if a.dtype.is_float else better


def divide_by_scalar(x: Value, y: Value) -> Value:
    """x / y, correctly rounded, from one reciprocal (Brisebarre, Muller and Raina, 2004).

    Where a step could overflow or underflow, or a zero would get the wrong sign, it divides.
    """
    reach, y_reach = by_type(x, 2.0**90, 2.0**900), by_type(x, 2.0**30, 2.0**100)
    is_moderate = (y > 1 / y_reach) & (y < y_reach)
    most, inverse, y = (
        each.splat(x.lanes) for each in (select(is_moderate, y.constant(reach), -1), 1 / y, y)
    )
    least = smallest_normal(x) * 2.0**-x.dtype.mantissa_bits
    is_rare = either(abs(x) > most, is_inside(abs(x), least, 1 / reach), x.dtype.bits)
    quotient = Variable(x)
    ordinary, rare = x.builder.branch(~any_lane(is_rare, x.dtype.bits), usually=True)
    with ordinary:
        rough = x * inverse
        quotient.value = fma(-fma(rough, y, -x), inverse, rough)
    with rare:
        quotient.value = x / y
    return quotient.value


def _fmod(x: Value, y: Value) -> Value:
    """C's `fmod`, which is exact: long division, with digits that a quotient holds exactly."""
    b, size, radix = x.builder, abs(y), 2.0 ** (x.dtype.mantissa_bits - 2)
    is_defined = (abs(x) < math.inf) & (size > 0)
    rest = Variable(select(is_defined, abs(x), math.nan))
    with b.repeat_while(lambda: (rest.value >= size).any()):
        scaled = Variable(size)
        with b.repeat_while(lambda: (rest.value > scaled.value * radix).any()):
            larger = scaled.value * radix
            scaled.value = select(rest.value > larger, larger, scaled.value)
        less = fma(-trunc(rest.value / scaled.value), scaled.value, rest.value)
        less = select(less < 0, less + scaled.value, less)
        rest.value = select(rest.value >= size, less, rest.value)
    return copysign(rest.value, x)


def _float_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Python's: the remainder has the divisor's sign, and the quotient follows from it."""
    rest, ratio = _fmod(x, y), x / y
    wraps = rest.differs(0) & ((y < 0) ^ (rest < 0))
    near = (x - rest) / y
    near = select(wraps, near - 1, near)
    floor = near.intrinsic("llvm.floor")
    quotient = select(
        near.equals(0), copysign(0, ratio), select(near - floor > 0.5, floor + 1, floor)
    )
    remainder = select(rest.equals(0), copysign(0, y), select(wraps, rest + y, rest))
    return select(y.equals(0), ratio, quotient), remainder


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """An integer divided by zero gives 0 and 0."""
    if x.dtype.is_float:
        return _float_divmod(x, y)
    dtype, is_zero = x.dtype, y.equals(0)
    y = select(is_zero, 1, y)
    if dtype.bits < 64:
        # No CPU divides vectors of integers, and a float quotient this narrow has the right floor.
        wide = F32 if dtype.bits < 32 else F64
        floor = (convert(x, wide) / convert(y, wide)).intrinsic("llvm.floor")
        quotient = convert(convert(floor, integer(wide.bits, signed=True)), dtype)
    else:
        found = Variable(x)
        is_huge = (_absolute(x) | _absolute(y)).view(U64) >= 1 << 62
        usual, huge = x.builder.branch(~any_lane(is_huge, 64), usually=True)
        with usual:
            found.value = _quotient_by_floats(x.view(I64), y.view(I64)).view(dtype)
        with huge:
            found.value = _quotient_by_lanes(x, y)
        quotient = found.value
    return select(is_zero, 0, quotient), x - quotient * y


def _quotient_by_floats(x: Value, y: Value) -> Value:
    """Floors x / y below 2^62. A first quotient leaves a rest whose own quotient is small."""
    inverse = 1 / convert(y, F64)
    rough = convert(convert(x, F64) * inverse, I64)
    nearest = rough + small_float_to_int(convert(x - rough * y, F64) * inverse)
    rest = x - nearest * y
    return select(rest.differs(0) & ((rest ^ y) < 0), nearest - 1, nearest)


def _quotient_by_lanes(x: Value, y: Value) -> Value:
    if not x.dtype.is_signed:
        return x // y
    size = (_absolute(x).view(U64) // _absolute(y).view(U64)).view(x.dtype)
    is_negative = (x ^ y) < 0
    quotient = select(is_negative, -size, size)
    return select(is_negative & (quotient * y).differs(x), quotient - 1, quotient)


def _integer_power(base: Value, exponent: Value) -> Value:
    """By squaring. The exponent is not negative."""
    result, square, rest = Variable(base.constant(1)), Variable(base), Variable(exponent)
    with base.builder.repeat_while(lambda: (rest.value > 0).any()):
        result.value *= select((rest.value & 1).differs(0), square.value, 1)
        square.value *= square.value
        rest.value >>= 1
    return result.value


def _shift(is_left: bool, x: Value, count: Value) -> Value:
    """A count outside the type's bits shifts them all out."""
    most = x.dtype.bits - 1
    is_within = count.view(integer(most + 1, signed=False)) <= most
    count = select(is_within, count, most)
    if is_left or not x.dtype.is_signed:
        return select(is_within, x << count if is_left else x >> count, 0)
    return x >> count


# By the names of NumPy's ufuncs, but for those that an activation has too.
PRIMITIVES: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": lambda x, y: _divmod(x, y)[0],
    "remainder": lambda x, y: _divmod(x, y)[1],
    "integer_power": _integer_power,
    "negative": operator.neg,
    "absolute": _absolute,
    "signum": _sign,
    "root": sqrt,
    "round_down": lambda x: x.intrinsic("llvm.floor"),
    "round_up": lambda x: x.intrinsic("llvm.ceil"),
    "rint": rint,
    "trunc": trunc,
    "copysign": copysign,
    "minimum": functools.partial(_extremum, operator.lt),
    "maximum": functools.partial(_extremum, operator.gt),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Value.equals,
    "not_equal": lambda x, y: ~x.equals(y),
    "isnan": lambda x: unordered(x, x),
    "isinf": lambda x: abs(x).equals(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": functools.partial(_shift, True),
    "right_shift": functools.partial(_shift, False),
    "where": select,
}
