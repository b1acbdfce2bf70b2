"""Draws awkward variants of the tests' call of every operator."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lanewise._core.lazy import imported
from lanewise._dispatch import calls
from lanewise._dispatch.operators import OPERATORS

Array = np.ndarray[Any, Any]
ELEMENTS = 1 << 20
GEOMETRIES = [
    ((1, 3, 60, 400), (2, 3)),
    ((1, 60, 400, 3), (1, 2)),
    ((1, 40, 40, 32), (1, 2)),
    ((1, 40, 400, 4), (2, 3)),  # A short pooled axis.
]


class Variant(NamedTuple):
    name: str
    awkward: Callable[[], Any]
    plain: Callable[[], Any]
    nbytes: int  # Read and written.


def _padded(x: Array, repeats: int, extra: int) -> Array:
    """Equal to `x`, with room between the elements or the lines of its last axis."""
    room = np.zeros((*x.shape[:-1], repeats * x.shape[-1] + extra), x.dtype)
    view = room[..., : repeats * x.shape[-1] : repeats]
    view[...] = x
    return view


def _reversed(x: Array, axis: int) -> Array:
    axis %= x.ndim
    return np.flip(np.flip(x, axis).copy(), axis)


def _scaled(x: Array, factor: float) -> Array:
    return (x * factor).astype(x.dtype) if x.dtype.kind == "f" else x


VIEWS: dict[str, Callable[[Array], Array]] = {
    **{f"axis {axis} reversed": partial(_reversed, axis=axis) for axis in (-1, -2, -3)},
    "stepped": partial(_padded, repeats=2, extra=0),
    "gapped": partial(_padded, repeats=1, extra=1),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "Fortran": np.asfortranarray,
    "last axis outermost": lambda x: np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1),
}
VALUES: dict[str, Callable[[Array], Array]] = {
    f"times {factor}": partial(_scaled, factor=factor) for factor in (1e-40, 1e-20, 1e30, np.nan)
}
WINDOWS: dict[str, dict[str, Any]] = {
    "long windows": {"size": 31, "stride": 1, "padding": "same"},
    "dilated windows": {"size": 5, "stride": 1, "dilation": 3, "padding": "same"},
    "long strides": {"size": 2, "stride": 7, "padding": 0},
}


def samples() -> dict[str, list[Any]]:
    """Small calls, by operator."""
    found: dict[str, list[Any]] = {}
    for geometry in GEOMETRIES:
        for sample in imported("tests.helpers.samples")._samples(*geometry).values():
            if "tensor" not in sample.arguments.values():  # Repeated indices would be wrong.
                found.setdefault(sample.op, []).append(sample)
    for sample in imported("tests.helpers.target_calls").CALLS.values():
        if sample.op not in found:
            if all(x.ndim == 1 for x in sample.inputs) and not sample.arguments:
                shapes = (shape for shape, _ in GEOMETRIES)
                ordinary = (
                    np.linspace(0.1, 0.9, np.prod(s), dtype="f4").reshape(s) for s in shapes
                )
                found[sample.op] = [
                    sample._replace(inputs=[x] * len(sample.inputs)) for x in ordinary
                ]
            else:
                found[sample.op] = [sample]
    return found


def variants(seed: int, elements: int = ELEMENTS) -> Iterator[Variant]:
    """Without end. Those that the library refuses are left out."""
    rng, by_operator = np.random.default_rng(seed), samples()
    # The activations are many and alike, so each family of operators gets an equal share.
    families: dict[str, list[str]] = {}
    for op in by_operator:
        families.setdefault(OPERATORS[op].function.__module__, []).append(op)
    for ops in itertools.cycle(families.values()):
        choices = by_operator[ops[rng.integers(len(ops))]]
        sample = _enlarged(choices[rng.integers(len(choices))], elements)
        try:
            variant = _varied(sample, rng)
            variant.awkward()
        except (TypeError, ValueError, IndexError):
            continue
        yield variant


def _enlarged(sample: Any, elements: int) -> Any:
    """Repeated along its first axis."""
    shape, length = sample.arguments.get("shape"), len(sample.inputs[0])
    size = np.prod(shape) if shape else sum(x.size for x in sample.inputs)
    repeats = max(elements // int(size), 1)
    rank = sample.inputs[0].ndim
    inputs = [
        np.concatenate([x] * repeats) if x.ndim == rank and len(x) == length else x
        for x in sample.inputs
    ]
    larger = {"shape": (shape[0] * repeats, *shape[1:])} if shape else {}
    return sample._replace(inputs=inputs, arguments=sample.arguments | larger)


def _varied(sample: Any, rng: np.random.Generator) -> Variant:
    helpers, inputs = imported("tests.helpers.samples"), list(sample.inputs)
    result, number = sample.call(), int(rng.integers(len(inputs)))
    kind = str(rng.choice([*VIEWS, *VIEWS, *VALUES, *WINDOWS, "uncached"]))
    if kind == "uncached":

        def awkward() -> Any:
            calls.clear()
            return sample.call()

    elif kind in WINDOWS:
        arguments = sample.arguments | WINDOWS[kind]
        if "shape" in arguments and "size" in sample.arguments:
            inputs = [np.resize(inputs[0], arguments["shape"])]
        awkward = partial(sample._replace(arguments=arguments).call, inputs)
    elif kind in VIEWS and rng.random() < 0.3:
        awkward, kind = partial(sample.call, out=helpers.mapped(VIEWS[kind], result)), f"out {kind}"
    else:
        inputs[number] = (VIEWS | VALUES)[kind](inputs[number])
        awkward, kind = partial(sample.call, inputs), f"input {number} {kind}"
    x, arrays = inputs[0], [*inputs, *helpers.parts(result)]
    shown = {k: v for k, v in sample.arguments.items() if k in ("size", "axes", "axis")}
    name = f"{sample.op} {x.shape} {x.dtype.name} {shown}: {kind}"
    return Variant(name, awkward, sample.call, sum(array.nbytes for array in arrays))
