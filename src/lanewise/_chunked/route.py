"""Where a call goes when one of its arrays is Dask's or xarray's. Neither needs the other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._core.arrays import XARRAY_TYPES, is_instance
from lanewise._core.lazy import no_fork
from lanewise._plan.calls import OPERATORS


def call(name: str, inputs: Sequence[Any], out: Any, arguments: tuple[Any, ...]) -> Any:
    keywords = dict(zip(OPERATORS[name].argument_names, arguments, strict=True))
    if any(map(is_labelled, inputs)):
        with no_fork:
            from lanewise._chunked import labelled

        return labelled.call(name, inputs, out, keywords)
    with no_fork:
        from lanewise._chunked import lazy

    return lazy.call(name, inputs, out, keywords)


def is_labelled(value: object) -> bool:
    return any(is_instance(value, *place) for place in XARRAY_TYPES)
