"""The roundings, the sign and the magnitude. All are exact, and keep integers."""

from __future__ import annotations

from typing import Any

from lanewise._ir import Value, rint, select
from lanewise._ops.elementwise.definition import define, gradient_of
from lanewise._ops.elementwise.math.floats import keep_nan
from lanewise._ops.elementwise.math.primitives import PRIMITIVES

_EXACT: dict[str, Any] = {
    "cost": 1,
    "ulps": 0,
    "keeps_integers": True,
    "only_selects": True,
    "second_derivative": None,
}


@define(**_EXACT)
def abs(x: Value) -> Value:
    return PRIMITIVES["absolute"](x)


@gradient_of(abs)
def abs_grad(dy: Value, x: Value) -> Value:
    return keep_nan(x, select(x > 0, dy, select(x < 0, -dy, 0)))


@define(**_EXACT)
def sign(x: Value) -> Value:
    return PRIMITIVES["signum"](x)


@define(**_EXACT)
def floor(x: Value) -> Value:
    return PRIMITIVES["round_down"](x) if x.dtype.is_float else x


@define(**_EXACT)
def ceil(x: Value) -> Value:
    return PRIMITIVES["round_up"](x) if x.dtype.is_float else x


@define(**_EXACT)
def round(x: Value) -> Value:
    return rint(x) if x.dtype.is_float else x


@gradient_of(sign, floor, ceil, round)
def step_grad(dy: Value, x: Value) -> Value:
    return keep_nan(x, dy.constant(0))
