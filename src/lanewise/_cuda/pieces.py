"""Sizes concat and split: one launch, in which each thread looks up the piece of its bytes."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.layout import Layout, Region
from lanewise._core.pieces import Pieces
from lanewise._cuda.buffers import GENERATORS, Buffer, buffers_of, merged, pieces
from lanewise._cuda.walk import Stride
from lanewise._runtime.grid import (
    THREADS,
    WIDEST,
    Divisor,
    Fixed,
    GridLaunch,
    Parameter,
    Work,
    grid_launch,
)


class Spec(NamedTuple):
    is_split: bool
    unit: int  # Bytes in one access.
    alignment: int  # Of the pieces.
    along: int  # Which axis is cut.
    unroll: int
    has_gaps: bool  # Whether some piece is skipped.


class Parameters(NamedTuple):
    """The table has a row for each piece: where it starts and stops, its offset and its strides."""

    whole: Parameter
    axes: tuple[Stride, ...]
    items: Parameter
    count: Parameter
    first_jump: Parameter  # Of the binary search.


def configure(operation: Pieces, outputs: Sequence[Layout | None], region: Region) -> Work:
    inputs, results = buffers_of(operation, outputs)
    (whole,), parts = (inputs, results) if operation.is_split else (results, inputs)
    cuts = (operation.output_regions if operation.is_split else operation.input_regions)(region)
    whole, starts, at = whole.crop(region), [], 0
    for cut in cuts:
        starts.append(at)
        at += cut[operation.axis].stop - cut[operation.axis].start
    first_slot = int(operation.is_split)
    parts = [part.crop(cuts[part.slot - first_slot]) for part in parts]
    parts = [part for part in parts if part.layout.size]
    if not parts:
        return Work([])

    # Bytes are one more axis, which joins those of the dense ones outside it.
    layouts = list(dict.fromkeys([whole.layout, *(part.layout for part in parts)]))
    shape = (*whole.layout.shape, whole.dtype.itemsize)
    strides = [(*layout.strides, 1) for layout in layouts]
    order = [*whole.layout.order, len(shape) - 1]
    position = order.index(operation.axis)
    outer, inner = (merged(shape, strides, o) for o in (order[:position], order[position + 1 :]))
    outer = [axis for axis in outer if axis.length > 1]
    steps, scale = [each[operation.axis] for each in strides], 1
    if inner[-1].strides != (1,) * len(layouts):
        inner = [
            *(a for a in inner if a.length > 1),
            inner[-1]._replace(length=1, strides=(1,) * len(layouts)),
        ]
    if all(
        layout.shape[operation.axis] == 1 or step == inner[0].length * stride
        for layout, step, stride in zip(layouts, steps, inner[0].strides, strict=True)
    ):
        scale, steps = inner[0].length, list(inner.pop(0).strides)
    axes = [*outer, (at * scale, tuple(steps)), *inner]

    spans = [
        (
            scale * (start := starts[p.slot - first_slot]),
            scale * (start + p.layout.shape[operation.axis]),
        )
        for p in parts
    ]
    edges = () if inner else (edge for span in spans for edge in span)
    unit = math.gcd(WIDEST, axes[-1][0], *edges)
    spans = spans if inner else [(start // unit, stop // unit) for start, stop in spans]
    axes[-1] = (axes[-1][0] // unit, (unit,) * len(layouts))
    columns = dict(zip(layouts, zip(*(each for _, each in axes), strict=True), strict=True))
    rows = [
        (start, stop, part.offset, *columns[part.layout])
        for part, (start, stop) in zip(parts, spans, strict=True)
    ]
    return Work([_launch(operation, whole, parts, axes, rows, len(outer))])


def _launch(
    operation: Pieces,
    whole: Buffer,
    parts: Sequence[Buffer],
    axes: Sequence[tuple[int, tuple[int, ...]]],
    rows: Sequence[tuple[int, ...]],
    along: int,
) -> GridLaunch:
    unit, items = axes[-1][1][0], math.prod(length for length, _ in axes)
    spec = Spec(
        operation.is_split,
        unit,
        math.gcd(unit, *(move for row in rows for move in row[2:])),
        along,
        2 if unit == WIDEST else 4,
        sum(stop - start for start, stop, *_ in rows) < axes[along][0],
    )
    parameters = Parameters(
        whole.place(each[0] for _, each in axes),
        (
            *(Stride(Divisor(length), each[:1]) for length, each in axes[:-1]),
            Stride(Divisor(axes[-1][0]), (Fixed(unit),)),
        ),
        items,
        len(rows),
        1 << (len(rows) - 1).bit_length() >> 1,
    )
    words = [word for row in rows for word in row[:-1]]
    return grid_launch(
        f"{GENERATORS}.pieces",
        spec,
        parameters,
        blocks=pieces(items, THREADS * spec.unroll),
        reach=max(items, whole.reach, *(part.reach for part in parts)),
        listed=[part.slot for part in parts],
        table=struct.pack(f"{len(words)}q", *words),
    )
