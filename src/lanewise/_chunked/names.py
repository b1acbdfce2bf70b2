"""Turns arguments that name xarray's dimensions into ones that number axes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from lanewise._core.checks import is_sequence

# The arguments with an entry for each pooled axis, and the entry for one that a dict leaves out.
_PER_AXIS = {
    "size": 1,
    "factor": 1,
    "output_size": None,
    "stride": 1,
    "padding": 0,
    "dilation": 1,
    "padding_mode": None,
}
_NAMING_AXES = ("size", "factor", "output_size")


def numbered(keywords: Mapping[str, Any], sizes: Mapping[Hashable, int]) -> dict[str, Any]:
    """`sizes` are the lengths of the array's dimensions, in order."""
    result, dims = dict(keywords), list(sizes)

    def position(dim: Hashable, name: str) -> int:
        if dim not in dims:
            raise _unknown(name, keywords[name], dim, f"the dimensions are {tuple(dims)}")
        return dims.index(dim)

    def number(entry: Any, name: str) -> Any:
        return position(entry, name) if isinstance(entry, str) else entry

    if "axis" in keywords:
        result["axis"] = number(keywords["axis"], "axis")
    if isinstance(shape := keywords.get("shape"), Mapping):
        given = {position(dim, "shape"): length for dim, length in shape.items()}
        result["shape"] = tuple(given.get(axis, sizes[dim]) for axis, dim in enumerate(dims))
    if (axes := keywords.get("axes")) is not None:
        result["axes"] = [number(a, "axes") for a in (axes if is_sequence(axes) else [axes])]

    dicts = [name for name in _PER_AXIS if isinstance(keywords.get(name), Mapping)]
    if dicts and keywords["layout"] is not None:
        raise ValueError(
            f"layout={keywords['layout']!r} cannot go with {dicts[0]}={keywords[dicts[0]]!r}, "
            "which names dimensions; drop layout, or name them in axes"
        )
    if dicts and axes is None and dicts[0] in _NAMING_AXES:
        result["axes"] = [position(dim, dicts[0]) for dim in keywords[dicts[0]]]
    for name in dicts:
        pooled = range(len(dims)) if result["axes"] is None else result["axes"]
        pooled = [a + len(dims) if isinstance(a, int) and a < 0 else a for a in pooled]
        entries = dict(zip(pooled, _defaults(name, result, len(pooled)), strict=False))
        for dim, entry in keywords[name].items():
            if (axis := position(dim, name)) not in entries:
                raise _unknown(name, keywords[name], dim, "it is not among the pooled dimensions")
            entries[axis] = entry
        result[name] = list(entries.values())
    return result


def for_variable(
    keywords: Mapping[str, Any], sizes: Mapping[Hashable, int], dims: Sequence[Hashable]
) -> dict[str, Any]:
    """A Dataset's arguments for one variable, which may have only some of the pooled dimensions."""
    if "axis" in keywords:
        if not isinstance(dim := keywords["axis"], str) or dim not in sizes:
            raise ValueError(
                f"axis={dim!r} must name one of a Dataset's dimensions, {tuple(sizes)}"
            )
        return {**keywords, "axis": dims.index(dim) if dim in dims else None}
    if "axes" not in keywords:
        return dict(keywords)
    naming = next((keywords[n] for n in _NAMING_AXES if isinstance(keywords.get(n), Mapping)), None)
    axes: Any = naming if keywords["axes"] is None else keywords["axes"]
    pooled = list(axes) if is_sequence(axes) or isinstance(axes, Mapping) else [axes]
    if not (pooled and all(isinstance(dim, str) for dim in pooled)):
        raise ValueError(
            f"axes={keywords['axes']!r}, but a Dataset's dimensions {tuple(sizes)} have no order; "
            "name the pooled ones in axes, or as the keys of a dict of sizes"
        )
    result = numbered(keywords, sizes)
    present = [number for number, dim in enumerate(pooled) if dim in dims]
    for name in _PER_AXIS:
        if is_sequence(entries := result.get(name, ())) and name in result:
            if len(entries) != len(pooled):
                raise ValueError(f"{name}={entries!r} must have one entry for each of {pooled}")
            result[name] = [entries[number] for number in present]
    return result | {"axes": [dims.index(pooled[number]) for number in present]}


def _defaults(name: str, keywords: Mapping[str, Any], count: int) -> Sequence[Any]:
    default: Any = keywords["size"] if name == "stride" else _PER_AXIS[name]
    return default if is_sequence(default) and len(default) == count else [default] * count


def _unknown(name: str, value: Any, dim: Hashable, reason: str) -> ValueError:
    return ValueError(f"{name}={value!r} names {dim!r}, but {reason}")
