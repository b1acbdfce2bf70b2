"""Sizes `pool_scans`, for windows of stride 1 along a series or over an image.

Windows are taken in groups of `block` neighbours. Each window of a group is a suffix of the
group's first `block` cells, a core that all of them hold, and a prefix of the cells after that.
Groups are anchored to the array, so a region adds its cells in the same order as the whole.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS
from lanewise._codegen.cpu.sizing import even_tile, round_up
from lanewise._core.counting import ceil_div
from lanewise._core.geometry import Windows
from lanewise._ops.pool.cpu.problem import PoolSpec, Problem
from lanewise._ops.pool.reduction import AccumulatorSpec
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.recipe import Launch

STEP = 4  # Cells that a scan takes at once. Blocks are multiples of it.
STRETCH = 8  # Blocks of a series whose totals are also kept as one.
_COMPENSATED_DEPTH = 12  # The most roundings along an axis, if totals are compensated.
_MOST_LANES = 8  # Each is a stream of its own through memory.
_SERIES_BLOCK = 160  # The longest, so that a sweep's prefixes stay in L1.
_TASK_CELLS, _TASK_WINDOWS = 1 << 15, 3  # A series' task has at least so many, and spans so many.
_TILE_COLUMNS, _TILE_WINDOWS, _TILE_ROWS = 1024, 6, 64  # The same, for an image's.
_SHORTEST_SUMMED, _SHORTEST_FOR_VARIANCE = (512, 64), (192, 16)  # A series, and an image's line.
_LONGEST_UNROLLED = 16  # Up to here, `pool_lines` is quicker at sums over an image.


class Scans(NamedTuple):
    channels: int
    compensated: int  # How many parts of a running total keep their rounding errors.


class Groups(NamedTuple):
    """How the windows along an axis are grouped. The core is `head` cells and `middle` blocks."""

    block: Parameter
    head: Parameter
    middle: Parameter
    first: Parameter  # The cell at which the first group starts.
    count: Parameter
    in_task: Parameter


def fits(problem: Problem) -> bool:
    windows = problem.windows
    if problem.options.kind not in ("sum", "avg", "var", "std") or len(windows) > 2:
        return False
    if problem.channels > FEW_CHANNELS or windows[-1].length < _MOST_LANES:
        return False
    return all(
        w.step == w.scale == w.dilation == 1 and STEP < w.size <= 2 * w.length + 64 for w in windows
    )


def suits(problem: Problem) -> bool:
    *outer, inner = problem.windows
    reduction = problem.reduction(depth=1)
    shortest = _SHORTEST_FOR_VARIANCE if reduction.variance else _SHORTEST_SUMMED
    if inner.total < shortest[len(outer)]:
        return False
    is_long = max(w.size for w in problem.windows) > _LONGEST_UNROLLED
    return not outer or bool(reduction.variance) or (is_long and reduction.accumulator.bits > 16)


def configure(problem: Problem) -> Launch:
    *outer, inner = problem.windows
    blocks = [(w.size - 1) // STEP * STEP for w in problem.windows] if outer else [_block(inner)]
    depth = sum(
        2 * block + w.size // block for w, block in zip(problem.windows, blocks, strict=True)
    )
    reduction, compensated = _reduction(problem, depth)
    lanes, channels, block = _lanes(problem, reduction, compensated), problem.channels, blocks[-1]
    state_bytes = reduction.state_bytes + 16 * (reduction.variance == "anchored")
    # The prefixes of a sweep, and its results if not all are wanted.
    scratch = block * channels * lanes * (state_bytes + 8)
    if outer:
        count = _groups(inner, block, 1).count
        columns = max(_TILE_COLUMNS // channels, _TILE_WINDOWS * inner.size)
        axes = [
            _groups(
                outer[0],
                blocks[0],
                round_up(ceil_div(_TILE_ROWS, blocks[0]), 2) if blocks[0] < _TILE_ROWS else 1,
            ),
            _groups(inner, block, even_tile(count, ceil_div(columns, block))),
        ]
        line = line_elements(axes[1], inner.size, channels, lanes)
        scratch += line * (16 + lanes * state_bytes + (blocks[0] // STEP + 1) * (state_bytes + 16))
    else:
        cells = max(_TASK_CELLS, _TASK_WINDOWS * inner.size)
        count = _groups(inner, block, 1).count
        axes = [_groups(inner, block, even_tile(count, ceil_div(cells, block), lanes))]
        totals = 2 * (STRETCH + round_up(axes[0].middle, lanes) + axes[0].in_task)
        scratch += channels * (totals * state_bytes + (lanes + 1) * block * 8)
    tasks = problem.planes * math.prod(ceil_div(axis.count, axis.in_task) for axis in axes)
    spec = PoolSpec(reduction, lanes, Scans(channels, compensated))
    generator = f"scans.pool_{'images' if outer else 'series'}"
    return problem.launch(generator, spec, axes, tasks, scratch, effort=2 * len(axes))


def _reduction(problem: Problem, depth: int) -> tuple[AccumulatorSpec, int]:
    """The arithmetic, and how many of its parts are compensated."""
    reduction = problem.reduction(depth)
    if reduction.two_words and reduction.source.is_float:
        return reduction._replace(two_words=False), 1
    # If no cell is missing, any cell of a group's core can anchor all its windows.
    if reduction.variance and not reduction.has_padding_cell:
        for compensated, additions in ((0, depth), (2, _COMPENSATED_DEPTH * len(problem.pooled))):
            if problem.reduction(additions).variance != "merged":
                return reduction._replace(variance="anchored", divisor="counted"), compensated
    return reduction, 0


def line_elements(columns: Groups, size: Parameter, channels: int, lanes: int) -> Parameter:
    """Of an image's line in scratch memory: a task's cells, with a margin at both ends."""
    return ((columns.in_task * columns.block + size) * channels // lanes + 4) * lanes


def _groups(windows: Windows, block: int, in_task: int) -> Groups:
    middle, head = divmod(windows.size - 1 - block, block)
    first = windows.offset // block * block
    count = ceil_div(windows.start(windows.total) - first, block)
    return Groups(block, head, middle, first, count, in_task)


def _block(windows: Windows) -> int:
    """A series' block: one that leaves a short head, and few blocks in the middle."""
    most = max(min(_SERIES_BLOCK, windows.length // 64), math.isqrt(windows.size // 4), 4 * STEP)
    most = min(most, windows.size - 1) // STEP * STEP

    def cost(block: int) -> float:
        middle, head = divmod(windows.size - 1 - block, block)
        return (middle // STRETCH + middle % STRETCH + round_up(head, STEP) + 4 * STEP) / block

    return min(range(most, max(most // 2, most - 64 * STEP), -STEP), key=cost)


def _lanes(problem: Problem, reduction: AccumulatorSpec, compensated: int) -> int:
    """A plain sum takes two registers, since one chain of additions would wait for itself."""
    registers = 2 if reduction.parts == problem.channels == 1 and not compensated else 1
    return min(max(registers * problem.target.lanes(reduction.accumulator.bits), STEP), _MOST_LANES)
