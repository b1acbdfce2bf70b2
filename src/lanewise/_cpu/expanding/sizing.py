"""Sizes the kernel that expands small windows.

A task copies the windows of one tile to scratch memory, with neutral ones where there are none.
Each cell of the tile then gathers from the windows that cover it, and is written once. Windows that
fit side by side, with nothing left over, are read where they lie.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from lanewise._core.counting import pieces
from lanewise._core.dtypes import DType
from lanewise._core.geometry import Windows, unpooled
from lanewise._core.target import Target
from lanewise._cpu.pooling.problem import FEW_CHANNELS, Axis, Problem
from lanewise._cpu.sizing import even_tile, lanes_within, round_up
from lanewise._runtime.recipe import Launch, Recipe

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


class Spec(NamedTuple):
    arithmetic: Arithmetic
    lanes: int
    batch_rank: int
    windows: tuple[tuple[int, int], ...]  # Size and stride. Lanes run along the last axis.
    channels: int  # In a cell of that axis; 0 if it is itself the channels.
    phases: tuple[int, int]  # How far into a stride a line starts, and its last group does.
    is_staged: bool

    @property
    def group(self) -> int:
        """The fewest windows that fill whole vectors."""
        return math.lcm(self.lanes, self.channels or 1) // (self.channels or 1)


def configure(problem: Problem, arithmetic: Arithmetic, number: int) -> Launch | None:
    """The problem is the pooling's, and `number` the bits of the divisor or of the fill."""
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
    spec = Spec(arithmetic, lanes, len(problem.batch), windows, channels, phases, is_staged)

    width, group_cells = channels or 1, spec.group * along.step
    segment = even_tile(along.length, _LINE_ELEMENTS // width * along.step, group_cells)
    # Room for a group more at each end, and for the windows that hang over them.
    pitch = (segment // along.step + 2 * (spec.group + along.size + 1) * bool(channels)) * width
    pitch = round_up(pitch + lanes * (not channels), lanes)
    entry_bytes = arithmetic.staged.itemsize + 4 * bool(arithmetic.indices)
    tile = _tile(blocked, pitch * entry_bytes)
    staged = pitch * math.prod(t + _halo(w) for t, w in zip(tile, blocked, strict=True))
    if staged * entry_bytes > _LARGEST_TILE_BYTES:
        return None

    words = [number, problem.first_index, segment, pitch, staged, *tile]
    for axis in problem.batch:
        words += (axis.windows.total, axis.source_step, axis.result_step)
    for axis in axes:
        words += (*axis.windows, *axis[1:])
    tiles = (pieces(_blocks(w), size) for w, size in zip(blocked, tile, strict=True))
    tasks = pieces(along.length, segment) * problem.planes * math.prod(tiles)
    sink = (segment + group_cells) * width * arithmetic.dtype.itemsize
    scratch = (staged * entry_bytes + 8 * (pitch + 4) + sink) * is_staged
    cells = problem.planes * problem.channels * math.prod(w.length for w in problem.windows)
    recipe = Recipe(f"{__package__}.generator", spec, problem.target)
    return Launch(recipe, tuple(words), tasks, scratch, 2 * cells * arithmetic.dtype.itemsize)


def _lanes(arithmetic: Arithmetic, target: Target) -> int:
    return target.lanes(max(arithmetic.staged.bits, 32))


def _is_small(windows: Windows) -> bool:
    """Also that they leave no gaps, and less than a stride at the end."""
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
    """A block is the stride at which a window starts, or would."""
    return pieces(windows.length + -windows.offset % windows.step, windows.step)


def _tile(axes: Sequence[Windows], line_bytes: int) -> list[int]:
    """Innermost axis first, as many blocks as fit; but enough that the halos are not most."""
    tile: list[int] = []
    for windows in reversed(axes):
        most = max(_TILE_BYTES // line_bytes, 6 * _halo(windows), 1)
        tile.insert(0, even_tile(_blocks(windows), most))
        line_bytes *= tile[0] + _halo(windows)
    return tile
