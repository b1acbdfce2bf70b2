"""Checks a call from its arrays' shapes and dtypes alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._core.arrays import element_type
from lanewise._core.layout import dense
from lanewise._core.operation import Operation
from lanewise._plan.calls import OPERATORS, Call


def describe(name: str, inputs: Sequence[Any], keywords: dict[str, Any]) -> Operation:
    """The strides are nominal: each chunk's own are known only when it is computed."""
    entry = OPERATORS[name]
    layouts = tuple(
        dense(
            [int(length) for length in x.shape],
            element_type(x.dtype, entry.array_name(number)),
            range(x.ndim),
        )
        for number, x in enumerate(inputs)
    )
    return entry.describe(Call(name, layouts), **keywords)
