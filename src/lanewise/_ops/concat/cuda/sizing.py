"""Sizes concat and split: one launch, in which each thread looks up the piece of its bytes.

A few narrow pieces, such as colour planes, are interleaved in registers instead.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cuda.buffers import Axis, Buffer, buffers_of, merged
from lanewise._codegen.cuda.walk_sizing import Stride
from lanewise._core.counting import ceil_div
from lanewise._core.layout import Layout, Region
from lanewise._ops.concat.operation import Pieces
from lanewise._runtime.grid import (
    THREADS,
    WIDEST,
    Divisor,
    Fixed,
    GridLaunch,
    grid_launch,
    grid_program,
)
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Program

_MOST_HELD = 128  # Bytes in one thread.


class ConcatSpec(NamedTuple):
    is_split: bool
    unit: int  # Bytes in one access.
    alignment: int  # Of the pieces.
    along: int  # Which axis is cut.
    unroll: int
    has_gaps: bool  # Whether some piece is skipped.


class ConcatParameters(NamedTuple):
    """The table has a row for each piece: where it starts and stops, its offset and its strides."""

    whole: Parameter
    axes: tuple[Stride, ...]
    items: Parameter
    count: Parameter
    first_jump: Parameter  # Of the binary search.


class InterleaveSpec(NamedTuple):
    is_split: bool
    widths: tuple[int, ...]  # Bytes of each piece in a row.
    group: int  # Rows per thread: the fewest in which every piece is whole vectors.


class InterleaveParameters(NamedTuple):
    """Places are of the whole array, and then of the pieces."""

    grouped: tuple[Parameter, ...]
    single: tuple[Parameter, ...]  # For the rows after the last group, which take a thread each.
    groups: Parameter
    rows: Parameter


class _Part(NamedTuple):
    buffer: Buffer
    start: int  # Along the axis that is cut.
    stop: int
    strides: tuple[int, ...]  # Of all axes but the last, which is bytes.


def configure(operation: Pieces, outputs: Sequence[Layout | None], region: Region) -> Program:
    inputs, results = buffers_of(operation, outputs)
    is_split, cut_axis = operation.is_split, operation.axis
    (whole,), buffers = (inputs, results) if is_split else (results, inputs)
    cuts = (operation.output_regions if is_split else operation.input_regions)(region)
    lengths = (cut[cut_axis].stop - cut[cut_axis].start for cut in cuts)
    edges = list(itertools.accumulate(lengths, initial=0))
    whole, first_slot = whole.crop(region), int(is_split)
    cropped = (
        buffer.crop(cuts[buffer.slot - first_slot])
        for buffer in buffers
        if buffer.slot not in operation.skipped
    )
    if not (buffers := [buffer for buffer in cropped if buffer.layout.size]):
        return Program()

    layouts = list(dict.fromkeys([whole.layout, *(buffer.layout for buffer in buffers)]))
    axes, along, scale = _axes(layouts, cut_axis)
    strides = {x: tuple(axis.strides[n] for axis in axes[:-1]) for n, x in enumerate(layouts)}
    spans = list(itertools.pairwise(scale * edge for edge in edges))
    parts = [_Part(x, *spans[x.slot - first_slot], strides[x.layout]) for x in buffers]
    everything = _Part(whole, 0, axes[along].length, strides[whole.layout])
    widths = [part.stop - part.start for part in parts]
    has_gaps = sum(widths) < everything.stop
    is_rows = along == 1 and all(p.strides == (p.stop - p.start,) for p in (everything, *parts))
    launch = None
    if is_rows and not has_gaps:
        launch = _interleave_launch(is_split, whole, buffers, widths, axes[0].length)
    shape = [axis.length for axis in axes]
    return grid_program([launch or _launch(is_split, everything, parts, shape, along, has_gaps)])


def _axes(layouts: Sequence[Layout], cut_axis: int) -> tuple[list[Axis], int, int]:
    """Merge the axes of the whole array, whose layout is first, ending with an axis of bytes.

    Also return which merged axis is cut, and how many of its steps make one original step.
    """
    shape = (*layouts[0].shape, layouts[0].dtype.itemsize)
    strides = [(*layout.strides, 1) for layout in layouts]
    order = [*layouts[0].order, len(shape) - 1]
    position, single_bytes = order.index(cut_axis), (1,) * len(layouts)
    outer, inner = (
        [axis for axis in merged(shape, strides, side) if axis.length > 1]
        for side in (order[:position], order[position + 1 :])
    )
    if not inner or inner[-1].strides != single_bytes:
        inner.append(Axis(1, single_bytes))
    scale, steps = 1, tuple(each[cut_axis] for each in strides)
    if all(
        layout.shape[cut_axis] == 1 or step == inner[0].length * stride
        for layout, step, stride in zip(layouts, steps, inner[0].strides, strict=True)
    ):
        scale, steps = inner.pop(0)
    return [*outer, Axis(shape[cut_axis] * scale, steps), *inner], len(outer), scale


def _launch(
    is_split: bool,
    whole: _Part,
    parts: Sequence[_Part],
    shape: Sequence[int],
    along: int,
    has_gaps: bool,
) -> GridLaunch:
    cuts_bytes = along == len(shape) - 1
    edges = [edge for part in parts for edge in (part.start, part.stop)] if cuts_bytes else []
    unit = math.gcd(WIDEST, shape[-1], *edges)
    grain, items = unit if cuts_bytes else 1, math.prod(shape) // unit
    rows = [(p.start // grain, p.stop // grain, p.buffer.offset, *p.strides) for p in parts]
    alignment = math.gcd(unit, *(move for row in rows for move in row[2:]))
    spec = ConcatSpec(is_split, unit, alignment, along, 2 if unit == WIDEST else 4, has_gaps)
    parameters = ConcatParameters(
        whole.buffer.place([*whole.strides, unit]),
        (
            *(Stride(Divisor(n), (s,)) for n, s in zip(shape, whole.strides, strict=False)),
            Stride(Divisor(shape[-1] // unit), (Fixed(unit),)),
        ),
        items,
        len(rows),
        1 << (len(rows) - 1).bit_length() >> 1,
    )
    words = [word for row in rows for word in row]
    return grid_launch(
        f"{__package__}.pieces",
        spec,
        parameters,
        blocks=ceil_div(items, THREADS * spec.unroll),
        reach=max(items, *(part.buffer.reach for part in (whole, *parts))),
        listed=[part.buffer.slot for part in parts],
        table=struct.pack(f"{len(words)}q", *words),
    )


def _interleave_launch(
    is_split: bool, whole: Buffer, parts: Sequence[Buffer], widths: Sequence[int], rows: int
) -> GridLaunch | None:
    """Launch for arrays of dense rows. None if the pieces are whole vectors, or too wide."""
    group = WIDEST // math.gcd(WIDEST, *widths)
    if group == 1 or group * sum(widths) > _MOST_HELD:
        return None
    arrays = list(zip((whole, *parts), (sum(widths), *widths), strict=True))
    parameters = InterleaveParameters(
        tuple(array.place(()) for array, _ in arrays),
        tuple(array.place([width]) for array, width in arrays),
        rows // group,
        rows,
    )
    return grid_launch(
        f"{__package__}.woven",
        InterleaveSpec(is_split, tuple(widths), group),
        parameters,
        blocks=ceil_div(sum(divmod(rows, group)), THREADS),
        reach=whole.reach,
    )
