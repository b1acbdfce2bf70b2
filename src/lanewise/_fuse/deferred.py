"""A fused function on Dask or xarray objects. Neither library needs the other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise._arrays.host import is_deferred
from lanewise._chunked.route import is_labelled
from lanewise._core.lazy import imported
from lanewise._fuse.operation import Fused


def call(fused: Fused, arrays: Sequence[Any], out: Any, run: Callable[..., Any]) -> Any:
    """`run(arrays, out)` takes arrays that are neither. Returns a list of the results."""
    if any(map(is_labelled, arrays)):
        labels = imported("lanewise._fuse.labels").of_outputs(fused.graph, arrays)
        targets = list(map(_data, out)) if isinstance(out, tuple | list) else _data(out)
        results = call(fused, list(map(_data, arrays)), targets, run)
        if out is not None:
            return out
        return [label(result) for label, result in zip(labels, results, strict=True)]
    if not any(map(is_deferred, arrays)):
        return run(arrays, out)
    return imported("lanewise._fuse.chunks").results(fused, arrays, out)


def _data(value: Any) -> Any:
    return value.data if is_labelled(value) else value
