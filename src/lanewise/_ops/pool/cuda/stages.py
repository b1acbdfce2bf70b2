"""Breaks a pooling into stages, so that no thread has many cells to read and none is read often.

All choices are made from the whole operation, so a region adds its cells in the same order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise._codegen.cuda.buffers import BUSY_THREADS, next_power_of_two
from lanewise._core.counting import ceil_div
from lanewise._core.geometry import Windows, sliding, unpooled
from lanewise._runtime.grid import THREADS, WIDEST

MOST_UNROLLED = 32  # Cells in a window.
_MOST_UNROLLED_WITH_COUNTS = 9
_MOST_REREAD = 8  # Where windows that cannot be unrolled overlap more, axes go one at a time.
_MOST_SERIAL = 256  # Loads in one thread.
COPIED_BYTES = 28 << 10  # Of a block's planes. With more, fewer blocks would run at once.


class Line(NamedTuple):
    """One axis of a stage. They come in memory order, after an extra axis for split windows."""

    full: Windows  # Those of the whole operation.
    part: Windows  # Those of the region, over just the cells that they read.

    @property
    def is_pooled(self) -> bool:
        return not self.full.is_identity

    @property
    def taps(self) -> int:
        """The most taps that a window has inside the input."""
        return min(self.full.size, ceil_div(self.full.length, self.full.dilation))

    def changed(self, change: Callable[[Windows], Windows]) -> Line:
        return Line(change(self.full), change(self.part))


class Teams(NamedTuple):
    """How threads share a window that is not unrolled."""

    size: int  # Threads of one block.
    splits: int  # Blocks. If there are several, the next stage joins their results.
    width: int  # Neighbouring cells in one load.
    unroll: int
    by_lines: bool = False  # Whether the unrolled loads are a window's last axis.
    copies_planes: bool = False  # Whether a block first copies its planes to shared memory.


class Stage(NamedTuple):
    lines: tuple[Line, ...]
    teams: Teams | None  # None unrolls the window.
    source: int  # The stage whose states it reads, or -1 for the input.
    addend: int | None = None  # A stage whose states it adds to its own.

    @property
    def depth(self) -> int:
        """The most additions between a cell and its result."""
        if not self.teams:
            unrolled = sum((line.full.size - 1).bit_length() for line in self.lines)
            return unrolled + (self.addend is not None)
        size, splits, width, unroll = self.teams[:4]
        taps = math.prod(line.taps for line in self.lines)
        rounds = ceil_div(taps, size * splits * width * unroll)
        return rounds + (size * width * unroll - 1).bit_length() + (self.addend is not None)


class Traits(NamedTuple):
    itemsize: int
    is_dense: bool  # Whether the input's innermost axis is.
    is_adaptive: bool  # Whether the windows follow from the shape, so that few are baked in.
    is_cheap: bool
    counts_cells: bool  # Whether states hold a count, and so take more registers.


def plan_stages(lines: Sequence[Line], traits: Traits) -> list[Stage]:
    planner, windows = _Planner(traits), [line.full for line in lines]
    rereads = math.prod(max(line.taps * line.full.total / line.full.length, 1) for line in lines)
    if planner.unrolls(lines) or rereads <= _MOST_REREAD:
        planner.add(lines, -1)
        return planner.stages
    current = [line.changed(lambda w: unpooled(w.length)) for line in lines]
    for axis in reversed([axis for axis, each in enumerate(windows) if not each.is_identity]):
        current[axis] = lines[axis]
        planner.add_long(current, axis, len(planner.stages) - 1)
        current[axis] = lines[axis].changed(_done)
    return planner.stages


class _Planner:
    def __init__(self, traits: Traits) -> None:
        self.traits, self.stages = traits, list[Stage]()

    def unrolls(self, lines: Sequence[Line]) -> bool:
        windows = [line.full for line in lines]
        if not self.traits.is_cheap or not all(w.is_sliding for w in windows):
            return False
        if self.traits.is_adaptive and any(w.size > 2 for w in windows):
            return False
        most = _MOST_UNROLLED_WITH_COUNTS if self.traits.counts_cells else MOST_UNROLLED
        return math.prod(w.size for w in windows) <= most

    def add(self, lines: Sequence[Line], source: int, addend: int | None = None) -> int:
        """Add the stages that pool these lines, and return the number of the last."""
        teams = None if self.unrolls(lines) else self._teams(lines, source)
        self.stages.append(Stage(tuple(lines), teams, source, addend))
        while teams and teams.splits > 1:
            every = sliding(teams.splits, teams.splits, teams.splits)
            lines = [Line(every, every), *(line.changed(_done) for line in lines[1:])]
            teams = self._teams(lines, len(self.stages) - 1)
            self.stages[-1] = self.stages[-1]._replace(addend=None)
            self.stages.append(Stage(tuple(lines), teams, len(self.stages) - 1, addend))
        return len(self.stages) - 1

    def add_long(self, lines: Sequence[Line], axis: int, source: int) -> None:
        """Pool a long window in stages: blocks that its neighbours share, and a remainder."""
        line, addend = lines[axis], None

        def add(change: Callable[[Windows], Windows], source: int, addend: int | None) -> int:
            changed = [*lines[:axis], line.changed(change), *lines[axis + 1 :]]
            return self.add(changed, source, addend)

        while _has_blocks(line.full):
            size, gap = line.full.size, line.full.dilation
            block = next((n for n in range(16, 4, -1) if size % n == 0), 16)
            count, rest = divmod(size, block)
            if rest:
                addend = add(_remainder(rest, (size - rest) * gap), source, addend)
            source = add(_blocks(block, count), source, None)
            line = line.changed(_over_blocks(block, count))
        add(lambda windows: windows, source, addend)

    def _teams(self, lines: Sequence[Line], source: int) -> Teams:
        inner, (itemsize, is_dense, _, is_cheap, _) = lines[-1].full, self.traits
        lanes = width = 1
        if source < 0 and is_dense and is_cheap:
            if inner.is_identity:
                lanes = math.gcd(WIDEST // itemsize, inner.length)
            elif inner.is_sliding and inner.dilation == 1:
                width = math.gcd(WIDEST // itemsize, inner.length, *inner[2:5])
        loads = math.prod(line.taps for line in lines) // width
        unroll = 8 if lanes * width * itemsize <= 4 else 4 if lanes * width < 16 else 2
        unroll = min(unroll, next_power_of_two(loads)) if is_cheap else 1
        threads = math.prod(line.full.total for line in lines) // lanes
        pooled = [line for line in lines if line.is_pooled]
        # Counting through several axes for each load would cost more than the load.
        by_lines = is_cheap and width == 1 and len(pooled) > 1 and 3 <= pooled[-1].taps <= 8
        unroll = pooled[-1].taps if by_lines else unroll
        is_ragged = source < 0 and is_dense and is_cheap and width * itemsize < WIDEST
        if is_ragged and (size := _team_on_copies(lines, itemsize)):
            return Teams(size, 1, width, unroll, by_lines, True)

        # Neighbouring threads must read neighbouring bytes: either cells or channels.
        size, splits, most = 1, 1, THREADS
        if inner.is_identity:
            most //= min(next_power_of_two(inner.length // lanes), 8)
        elif lines[-1].taps >= 8 and inner.step >= 8 * inner.scale:
            size = min(next_power_of_two(ceil_div(loads, unroll)), 32)

        def wants_more(least: int) -> bool:
            each = loads // (size * splits)
            return each > _MOST_SERIAL or (threads * size * splits < BUSY_THREADS and each >= least)

        while size < most and wants_more(2 * unroll):
            size *= 2
        # Split windows across blocks only for a large gain, since it costs another launch.
        if size == most and wants_more(16 * unroll):
            while wants_more(4 * unroll):
                splits *= 2
        return Teams(size, splits, width, unroll, by_lines)


def _team_on_copies(lines: Sequence[Line], itemsize: int) -> int:
    """The smallest team with which a block's planes fit in shared memory, or 0.

    Small planes of odd sizes can be read by whole vectors only together.
    """
    plane = list(itertools.dropwhile(lambda line: not line.is_pooled, lines))
    if not plane or not all(line.is_pooled for line in plane):
        return 0
    windows = math.prod(line.full.total for line in plane)
    plane_bytes = math.prod(line.full.length for line in plane) * itemsize
    for size in (1, 2, 4, 8, 16, 32)[: 6 if windows == 1 else 2]:
        if planes_in_block(size, windows) * plane_bytes + 2 * WIDEST <= COPIED_BYTES:
            threads = math.prod(line.full.total for line in lines) * size
            return size if threads >= BUSY_THREADS // 8 else 0
    return 0


def planes_in_block(team: int, windows: int) -> int:
    """The most planes that a block touches, if each plane has `windows` windows."""
    return ceil_div(THREADS // team - 1, windows) + 1


def _done(windows: Windows) -> Windows:
    return unpooled(windows.total)


def _has_blocks(windows: Windows) -> bool:
    """Whether blocks at every cell are less work than the windows, and take bounded room."""
    is_long = windows.is_sliding and windows.size > MOST_UNROLLED
    cells = windows.span(windows.total)
    return is_long and windows.size * windows.total > 32 * cells and cells <= 4 * windows.length


def _span(size: int, gap: int) -> int:
    return (size - 1) * gap + 1


def _remainder(size: int, skipped: int) -> Callable[[Windows], Windows]:
    return lambda w: w._replace(extent=_span(size, w.dilation), offset=w.offset + skipped)


def _blocks(size: int, count: int) -> Callable[[Windows], Windows]:
    """Replace windows by blocks of `size` taps, one starting at every cell."""
    return lambda w: w._replace(
        total=_over_blocks(size, count)(w).length, step=1, extent=_span(size, w.dilation)
    )


def _over_blocks(size: int, count: int) -> Callable[[Windows], Windows]:
    def change(w: Windows) -> Windows:
        length = (w.total - 1) * w.step + _span(count, size * w.dilation)
        return sliding(length, count, w.step, size * w.dilation)

    return change
