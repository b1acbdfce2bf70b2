"""Checks a call from its arrays' shapes and dtypes alone."""

from __future__ import annotations

import itertools
import math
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
        dense(known_shape(x, label), element_type(x.dtype, label), range(x.ndim))
        for x, label in zip(inputs, map(entry.array_name, itertools.count()), strict=False)
    )
    return entry.describe(Call(name, layouts), **keywords)


def known_shape(array: Any, name: str) -> tuple[int, ...]:
    if any(map(math.isnan, array.shape)):
        raise ValueError(
            f"{name} has shape {array.shape}, with chunks of unknown size; "
            "call compute_chunk_sizes() on the Dask array first"
        )
    return tuple(map(int, array.shape))
