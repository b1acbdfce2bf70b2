"""Sizes the expansion of small windows, for `max_unpool`, `max_pool_grad` and `avg_pool_grad`.

A task stages the windows of one tile in scratch memory, with neutral entries for missing ones. Each
cell then gathers from the windows that cover it, and is written once. Windows that tile the array
exactly are read in place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS, Arrangement, Axis, BatchAxis
from lanewise._codegen.cpu.sizing import cpu_launch, even_tile, lanes_within, round_up
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import DType
from lanewise._core.geometry import Windows, unpooled
from lanewise._core.target import Target
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.recipe import Launch

# A share of an average's gradient, by a given or a counted divisor; or a value, at its index.
Action: TypeAlias = Literal["share", "counted share", "store", "add"]
_LONGEST_STRIDE, _MOST_TAPS = 4, 27
_LINE_ELEMENTS = 2048
_TILE_BYTES = 16 << 10
_LARGEST_TILE_BYTES = 1 << 20


class Arithmetic(NamedTuple):
    action: Action
    dtype: DType
    staged: DType  # Of the values in scratch memory.
    indices: DType | None = None


class ExpansionSpec(NamedTuple):
    arithmetic: Arithmetic
    lanes: int
    windows: tuple[tuple[int, int], ...]  # Size and stride. Lanes run along the last axis.
    channels: int  # Per cell of that axis, or 0 if that axis is the channels.
    phases: tuple[int, int]  # Position within a stride of a line's start, and of its last group.
    is_staged: bool

    @property
    def group(self) -> int:
        """The fewest windows that fill whole vectors."""
        return math.lcm(self.lanes, self.channels or 1) // (self.channels or 1)


class ExpansionParameters(NamedTuple):
    number: Parameter  # The divisor, or the bits of the fill.
    first_index: Parameter
    segment: Parameter  # Cells of a line in one task.
    pitch: Parameter  # Entries in a staged line.
    capacity: Parameter  # Entries in a staged tile.
    tile: Sequence[Parameter]  # Blocks along each outer axis.
    batch: Sequence[BatchAxis]
    axes: Sequence[Axis]


def configure(
    generator: str, problem: Arrangement, arithmetic: Arithmetic, number: float
) -> Launch | None:
    """`problem` holds the forward pooling's axes; `number` is the divisor or the fill's bits."""
    if not all(map(_is_small, problem.windows)):
        return None
    if math.prod(windows.size for windows in problem.windows) > _MOST_TAPS:
        return None
    axes, channels = list(problem.pooled), problem.channels
    if channels > FEW_CHANNELS:
        axes, channels = [*axes, Axis(unpooled(channels), 1, 1)], 0
    *blocked, along = (axis.windows for axis in axes)
    room = min(along.total, along.length // along.step) * (1 if channels in (0, 3) else channels)
    if room < 2:
        return None
    lanes = lanes_within(_lanes(arithmetic, problem.target), room)
    phases = (-along.offset % along.step, (along.length - along.offset) % along.step)
    windows = tuple((axis.windows.size, axis.windows.step) for axis in axes)
    is_staged = not all(map(_fit_exactly, problem.windows))
    spec = ExpansionSpec(arithmetic, lanes, windows, channels, phases, is_staged)

    width, group_cells = channels or 1, spec.group * along.step
    segment = even_tile(along.length, _LINE_ELEMENTS // width * along.step, group_cells)
    # A staged line has a margin at each end: one group, and the windows that overhang it.
    pitch = (segment // along.step + 2 * (spec.group + along.size + 1) * bool(channels)) * width
    pitch = round_up(pitch + lanes * (not channels), lanes)
    entry_bytes = arithmetic.staged.itemsize + 4 * bool(arithmetic.indices)
    tile = _tile(blocked, pitch * entry_bytes)
    staged = pitch * math.prod(t + _halo(w) for t, w in zip(tile, blocked, strict=True))
    if staged * entry_bytes > _LARGEST_TILE_BYTES:
        return None

    batch = BatchAxis.of(problem.batch)
    parameters = ExpansionParameters(number, 0, segment, pitch, staged, tile, batch, axes)
    tiles = (ceil_div(_blocks(w), size) for w, size in zip(blocked, tile, strict=True))
    tasks = ceil_div(along.length, segment) * problem.planes * math.prod(tiles)
    sink = (segment + group_cells) * width * arithmetic.dtype.itemsize
    scratch = (staged * entry_bytes + 8 * (pitch + 4) + sink) * is_staged
    cells = problem.planes * problem.channels * math.prod(w.length for w in problem.windows)
    work = 2 * cells * arithmetic.dtype.itemsize
    return cpu_launch(generator, spec, parameters, problem.target, tasks, work, scratch)


def _lanes(arithmetic: Arithmetic, target: Target) -> int:
    return target.lanes(max(arithmetic.staged.bits, 32))


def _is_small(windows: Windows) -> bool:
    """Whether the windows are small, leave no gaps, and end within a stride of the last cell."""
    if not (windows.is_sliding and windows.dilation == 1 and windows.total and windows.length):
        return False
    covers = windows.offset <= 0 and windows.length - windows.stop(windows.total - 1) < windows.step
    return covers and windows.step <= min(windows.size, _LONGEST_STRIDE) and windows.size <= 9


def _fit_exactly(windows: Windows) -> bool:
    is_even = windows.size == windows.step and windows.length == windows.total * windows.step
    return is_even and windows.offset == 0


def _halo(windows: Windows) -> int:
    """How many earlier windows reach into the stride at which one starts."""
    return (windows.size - 1) // windows.step


def _blocks(windows: Windows) -> int:
    """How many strides the axis's cells span."""
    return ceil_div(windows.length + -windows.offset % windows.step, windows.step)


def _tile(axes: Sequence[Windows], line_bytes: int) -> list[int]:
    """Blocks per tile: as many as fit, innermost axis first, but enough to outweigh the halo."""
    tile: list[int] = []
    for windows in reversed(axes):
        most = max(_TILE_BYTES // line_bytes, 6 * _halo(windows), 1)
        tile.insert(0, even_tile(_blocks(windows), most))
        line_bytes *= tile[0] + _halo(windows)
    return tile
