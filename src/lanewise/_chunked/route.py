"""Where a call goes when one of its arrays is Dask's or xarray's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise._core.lazy import no_fork
from lanewise._plan.calls import OPERATORS


def call(name: str, inputs: Sequence[Any], out: Any, arguments: tuple[Any, ...]) -> Any:
    keywords = dict(zip(OPERATORS[name].argument_names, arguments, strict=True))
    with no_fork:
        from lanewise._chunked import calls

    return calls.call(name, inputs, out, keywords)
