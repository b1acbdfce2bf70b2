"""Sizes the kernel for small windows, whose lanes are neighbouring results of a line."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise._codegen.cpu.arrangement import Axis, arrange_axes, inside_windows
from lanewise._codegen.cpu.sizing import cpu_launch, even_tile, lanes_within
from lanewise._core.counting import ceil_div
from lanewise._core.geometry import unpooled
from lanewise._core.layout import Layout, dense
from lanewise._dispatch.registry import Request
from lanewise._ops.pool.statistic import Gaps, Statistic
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.recipe import Launch

_MOST_CELLS = {"median": 49, "mode": 32}  # Larger windows take too long to compile.
_CELLS_PER_LANE = 8  # Along one axis, sorting a tile is quicker than a larger network.
_ROWS = 4  # Neighbouring lines of medians that share their sorting.
_LONGEST_STRIDE, _LONGEST_WIDE_STRIDE = 8, 4  # Between them, vectors have 128 bits.
_LONGEST_EXTENT = 1024  # Elements of a line under one window.
_PREFETCH_BYTES = 2048
_TASK_CELLS = 1 << 17


class Line(NamedTuple):
    """How a vector of results reads one line of the input."""

    lanes: int
    taps: range
    stride: int
    channels: int  # Elements in a cell.

    @property
    def advance(self) -> int:
        """The lanes that hold results. With a stride, they are whole cells."""
        return self.lanes if self.stride == 1 else self.lanes - self.lanes % self.channels

    def element(self, lane: int, tap: int) -> int:
        cell, channel = divmod(lane, self.channels)
        return (cell * self.stride + tap) * self.channels + channel

    def loads(self, tap: int) -> range:
        """The first elements of the vectors that hold a tap."""
        first = self.element(0, tap - tap % self.stride)
        return range(first, self.element(self.advance - 1, tap) + 1, self.lanes)

    @property
    def reach(self) -> int:
        return max(self.loads(tap)[-1] for tap in self.taps) + self.lanes


class BlockSpec(NamedTuple):
    """A block is a vector of results on each of a few rows. A slab is its lines in one row."""

    statistic: Statistic
    line: Line
    rows: int
    row_size: int
    row_step: int
    slab_lines: int

    @property
    def windows(self) -> list[range]:
        starts = range(0, self.rows * self.row_step, self.row_step)
        return [range(start, start + self.row_size) for start in starts]

    @property
    def lines(self) -> int:
        return self.windows[-1].stop * self.slab_lines


class OuterAxis(NamedTuple):
    length: Parameter
    total: Parameter
    step: Parameter
    offset: Parameter
    extent: Parameter  # Of a block.
    source_step: Parameter  # In bytes.
    result_step: Parameter


class BlockParameters(NamedTuple):
    gaps: Gaps
    outer: Sequence[OuterAxis]  # The last has the rows.
    total: Parameter  # Elements in a line of the result.
    segment: Parameter  # Those in one task.
    offset: Parameter  # The element at which a line's first window starts.
    first_inside: Parameter  # The blocks that start from here to there load only from their line.
    last_inside: Parameter
    extent: Parameter  # Bytes from the input's first element to past its last.
    ahead: Parameter  # Bytes to prefetch by.
    # Int64s. For each tap, the range of results for which it is not padding. Then for each line of
    # a block, its offset in bytes, and in cells along each outer axis.
    table: Parameter


def configure(request: Request) -> Launch | None:
    return _configure(request, request.operation.inputs[0], request.result)


def prefers_copies(request: Request) -> bool:
    """Whether only the arrays' strides or byte order keep this kernel from a call."""
    (source,), result = request.operation.inputs, request.result
    copies = (dense(layout.shape, layout.dtype, source.order) for layout in (source, result))
    return not configure(request) and bool(_configure(request, *copies))


def _configure(request: Request, source: Layout, result: Layout) -> Launch | None:
    options, windows = request.operation.options, request.operation.windows
    cells, size = math.prod(w.size for w in windows), source.dtype.itemsize
    if cells > _MOST_CELLS[options.kind] or source.steps is None or result.steps is None:
        return None
    axes = list(map(Axis, windows, source.steps, result.steps))
    arranged = source.size and arrange_axes([axes[a] for a in source.order], request.target)
    if not arranged:
        return None
    outer, channels = [*arranged.batch, *arranged.pooled], arranged.channels
    along, *steps, _ = outer[-1]
    lanes = max(lanes_within(request.target.lanes(8 * size), along.total * channels), 16 // size)
    if along.step > _LONGEST_WIDE_STRIDE and channels < 16 // size:
        lanes = 16 // size
    is_short = along.step <= _LONGEST_STRIDE and along.extent * channels <= _LONGEST_EXTENT
    if channels < lanes and steps == [channels] * 2 and is_short:
        outer.pop()
    elif channels > 1:
        along, lanes, channels = unpooled(channels), lanes_within(lanes, channels), 1
    else:
        return None
    line = Line(lanes, range(0, along.extent, along.dilation), along.step, channels)

    statistic, down = Statistic.of(options), outer[-1].windows
    shares = statistic.is_median and down.dilation == 1 and down.step < down.size
    rows = _ROWS if shares and down.total >= _ROWS else 1
    is_slower = statistic.is_median and along.size > _CELLS_PER_LANE * lanes
    extents = [axis.windows.extent for axis in outer[:-1]] + [down.span(rows)]
    farthest = sum(
        (extent + abs(a.windows.offset) + a.windows.step * a.windows.total) * a.source_step
        for extent, a in zip(extents, outer, strict=True)
    )
    if (is_slower and not request.force) or farthest >= 1 << 56:
        return None
    taps = [range(0, n, a.windows.dilation) for n, a in zip(extents, outer, strict=True)]
    places = [(*rest, row) for row, *rest in itertools.product(taps[-1], *taps[:-1])]
    spec = BlockSpec(
        statistic,
        line,
        rows,
        down.size,
        down.step if rows > 1 else 1,
        len(places) // len(taps[-1]),
    )

    table = [
        edge * channels
        for tap in line.taps
        for edge in inside_windows(along._replace(offset=along.offset + tap), 1)
    ]
    for place in places:
        table += [size * sum(n * a.source_step for n, a in zip(place, outer, strict=True)), *place]
    gaps, total = Gaps.of(options, cells), along.total * channels
    last_inside = ((along.length - along.offset) * channels - line.reach) // along.step
    segment = even_tile(total, _TASK_CELLS // (cells * rows), line.advance)
    parameters = BlockParameters(
        gaps,
        [
            OuterAxis(w.length, w.total, w.step, w.offset, extent, size * read, size * written)
            for (w, read, written, _), extent in zip(outer, extents, strict=True)
        ],
        total,
        segment,
        along.offset * channels,
        inside_windows(along, 1)[0] * channels,
        last_inside if cells >= gaps.least else -1,
        size * (1 + sum((a.windows.length - 1) * a.source_step for a in axes)),
        rows * down.step * outer[-1].source_step * size if rows > 1 else _PREFETCH_BYTES,
        np.array(table, np.int64).tobytes(),
    )
    tasks = math.prod(axis.windows.total for axis in outer[:-1]) * ceil_div(down.total, rows)
    tasks *= ceil_div(total, segment)
    work = max(result.nbytes * cells * max(cells.bit_length() - 3, 1), 256 * tasks)
    scratch = spec.lines * line.reach * size
    return cpu_launch(
        f"{__package__}.blocks", spec, parameters, request.target, tasks, work, scratch
    )
