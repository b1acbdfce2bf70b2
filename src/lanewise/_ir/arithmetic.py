"""Lane-wise operations that Python has no operator for."""

from __future__ import annotations

from lanewise._ir.values import MASK, Operand, Value, matched


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    chosen, other = matched(if_true, if_false)
    lanes = max(condition.lanes, chosen.lanes)
    chosen, other = chosen.splat(lanes), other.splat(lanes)
    return chosen.like(chosen.builder.emit.select(condition.handle, chosen.handle, other.handle))


def blend(mask: Value, if_set: Value, if_clear: Value) -> Value:
    """Selects by the bits of an integer mask, which costs one instruction against zeros."""
    bits = mask.dtype
    return (if_set.view(bits) & mask | if_clear.view(bits) & ~mask).view(if_set.dtype)


def maximum(first: Operand, second: Operand) -> Value:
    """The maximum, in one instruction on every target. Its result for NaN is unspecified."""
    return _extremum("max", *matched(first, second))


def minimum(first: Operand, second: Operand) -> Value:
    return _extremum("min", *matched(first, second))


def _extremum(which: str, first: Value, second: Value) -> Value:
    if not first.dtype.is_float:
        return first.intrinsic(f"llvm.{'s' if first.dtype.is_signed else 'u'}{which}", second)
    if first.builder.target.max_keeps_nan:
        return first.intrinsic(f"llvm.{which}imum", second)
    return select(first > second if which == "max" else first < second, first, second)


def exact_extremum(which: str, first: Value, second: Value, *, omits_nan: bool) -> Value:
    """The "max" or "min" of floats. A NaN wins; or, if it `omits_nan`, loses to any number."""
    if first.builder.target.max_keeps_nan:
        # Unlike `maxnum`, `maximumnum` passes over a signalling NaN too.
        return first.intrinsic(f"llvm.{which}imum{'num' if omits_nan else ''}", second)
    better = select(first > second if which == "max" else first < second, first, second)
    keeps_first = unordered(second, second) if omits_nan else unordered(first, first)
    return select(keeps_first, first, better)


def add_on_multiplier(first: Value, second: Value) -> Value:
    """Compute exactly `first + second` as an FMA, which on AMD leaves the adders free."""
    if not _has_spare_multipliers(first):
        return first + second
    return first.intrinsic("llvm.fma", first.constant(1).fenced(), second)


def subtract_on_multiplier(first: Value, second: Value) -> Value:
    if not _has_spare_multipliers(first):
        return first - second
    return second.intrinsic("llvm.fma", second.constant(-1).fenced(), first)


def _has_spare_multipliers(value: Value) -> bool:
    return value.builder.target.arch == "x86_64" and value.builder.target.has_fma


def unordered(first: Value, second: Value) -> Value:
    """The lanes in which either operand is NaN."""
    return first.like(first.builder.emit.fcmp_unordered("uno", first.handle, second.handle), MASK)


def sqrt(value: Value) -> Value:
    return value.intrinsic("llvm.sqrt")


def rint(value: Value) -> Value:
    return value.intrinsic("llvm.rint")


def trunc(value: Value) -> Value:
    return value.intrinsic("llvm.trunc")


def copysign(magnitude: Operand, sign: Value) -> Value:
    magnitude, sign = matched(magnitude, sign)
    return magnitude.intrinsic("llvm.copysign", sign)
