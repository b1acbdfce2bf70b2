"""Sizes the elementwise kernel: the arrays as contiguous lines, and the lines as tasks."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.activation import Activation, traits_of, working_type
from lanewise._core.counting import pieces
from lanewise._core.dtypes import F64, DType
from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._runtime.recipe import Launch, Recipe

OUTER_AXES = 3
TASK_ELEMENTS = 16 << 10
TABLE = "table"  # In place of a function's name: the parameters are 256 bytes to look up.
STREAM_BYTES = 32 << 20  # A smaller result may still be in the cache when it is next read.
_SHORTEST_LINE = 32  # Shorter lines are mostly tails, so copying them together is faster.


class Spec(NamedTuple):
    name: str
    sources: tuple[DType, ...]
    result: DType
    parameter_count: int
    streams: bool = False


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # In bytes: of each input, then of the result.


def arrange(inputs: Sequence[Layout], result: Layout) -> list[Axis] | None:
    """The outer axes and then a contiguous line, or None if the arrays do not lie that way."""
    layouts = (*inputs, result)
    if any(layout.is_swapped for layout in layouts):
        return None
    axes = [Axis(1, tuple(layout.dtype.itemsize for layout in layouts))]
    for axis in reversed(result.order):
        length, strides = result.shape[axis], tuple(layout.strides[axis] for layout in layouts)
        inner = axes[0]
        if strides == tuple(stride * inner.length for stride in inner.strides):
            axes[0] = inner._replace(length=inner.length * length)
        elif length > 1:
            axes.insert(0, Axis(length, strides))
    *outer, line = axes
    if len(outer) > OUTER_AXES or (outer and line.length < _SHORTEST_LINE):
        return None
    return [Axis(1, (0,) * len(layouts))] * (OUTER_AXES - len(outer)) + axes


def formula_launch(activation: Activation, axes: Sequence[Axis], target: Target) -> Launch:
    sources, result = tuple(layout.dtype for layout in activation.inputs), activation.result
    words = [_word(number, working_type(result)) for number in activation.parameters]
    spec = Spec(activation.name, sources, result, len(words))
    return _launch(spec, axes, words, traits_of(activation.name).cost, target)


def table_launch(dtype: DType, table: bytes, axes: Sequence[Axis], target: Target) -> Launch:
    return _launch(Spec(TABLE, (dtype,), dtype, 0), axes, struct.unpack("32q", table), 4, target)


def _launch(
    spec: Spec, axes: Sequence[Axis], words: Sequence[int], cost: int, target: Target
) -> Launch:
    *outer, line = axes
    lines = math.prod(axis.length for axis in outer)
    streams = lines * line.length * spec.result.itemsize >= STREAM_BYTES
    geometry = [number for axis in outer for number in (axis.length, *axis.strides)]
    return Launch(
        Recipe("lanewise._cpu.activations.generator", spec._replace(streams=streams), target),
        (line.length, *geometry, *words),
        tasks=lines * pieces(line.length, TASK_ELEMENTS),
        scratch_bytes=0,
        work=lines * line.length * sum(line.strides) * cost,
    )


def _word(number: float, dtype: DType) -> int:
    """A parameter's bits. It must be representable."""
    if not dtype.is_float:
        return (int(number) + (1 << 63)) % (1 << 64) - (1 << 63)
    return int(struct.unpack("q", struct.pack("d" if dtype == F64 else "f4x", number))[0])
