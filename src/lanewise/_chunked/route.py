"""Routes and checks a call on Dask's or xarray's arrays. Neither library needs the other."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from lanewise._arrays.host import XARRAY_TYPES, element_type, is_instance
from lanewise._core.layout import dense
from lanewise._core.lazy import imported
from lanewise._core.operation import Operation
from lanewise._dispatch.operators import OPERATORS, prepare


def call(name: str, inputs: Sequence[Any], out: Any, arguments: tuple[Any, ...]) -> Any:
    keywords = OPERATORS[name].keywords(arguments)
    module = "labelled" if any(map(is_labelled, inputs)) else "lazy"
    return imported(f"lanewise._chunked.{module}").call(name, inputs, out, keywords)


def is_labelled(value: object) -> bool:
    return any(is_instance(value, *place) for place in XARRAY_TYPES)


def describe(name: str, inputs: Sequence[Any], keywords: dict[str, Any]) -> Operation:
    """The strides are nominal: each chunk's own are known only when it is computed."""
    named = zip(inputs, map(OPERATORS[name].array_name, itertools.count()), strict=False)
    layouts = [dense(known_shape(x, n), element_type(x.dtype, n), range(x.ndim)) for x, n in named]
    return prepare(name, layouts, keywords)


def known_shape(array: Any, name: str) -> tuple[int, ...]:
    if any(map(math.isnan, array.shape)):
        raise ValueError(
            f"{name} has shape {array.shape}, with chunks of unknown size; "
            "call compute_chunk_sizes() on the Dask array first"
        )
    return tuple(map(int, array.shape))
