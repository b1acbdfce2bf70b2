"""What the two small-window kernels share: the input lines of a window, and its borders."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise._core.dtypes import integer
from lanewise._cpu.pooling.generators.cells import Source
from lanewise._cpu.pooling.generators.frame import Frame, PooledAxis
from lanewise._ir import Value, Variable, convert, minimum
from lanewise._math.reducers import Reducer, State


class Line(NamedTuple):
    """One line of the input along the innermost pooled axis. Padding borrows the nearest line."""

    source: Source
    outside: Value  # All ones if it stands for padding.


def spread(
    lines: Sequence[Line], axis: PooledAxis, cells: Sequence[Value], pads: bool
) -> list[Line]:
    """Each line, moved to each of these cells of an outer axis."""
    return [
        Line(
            line.source.at((axis.clamp(cell) if pads else cell) * axis.source_step),
            line.outside | axis.outside(cell) if pads else line.outside,
        )
        for line in lines
        for cell in cells
    ]


def taps(axis: PooledAxis, window: Value, size: int) -> list[Value]:
    return [axis.start(window) + tap * axis.dilation for tap in range(size)]


def mask_padding(reducer: Reducer, cells: Value, *outside: Value) -> Value:
    """Bit operations on opaque masks, because LLVM makes a branch of a select on a scalar."""
    bits = integer(cells.dtype.bits, signed=True)
    masks = (convert(flag.opaque(), bits).splat(cells.lanes) for flag in outside)
    mask = functools.reduce(operator.or_, masks)
    return (cells.view(bits) & ~mask | reducer.padding().view(bits) & mask).view(cells.dtype)


def sliding_merges(
    reducer: Reducer, state_at: Callable[[int], State], size: int, dilation: int
) -> Callable[[int], State]:
    """Returns a function from a window's start to its state, that shares work between windows."""
    state_at = functools.cache(state_at)

    @functools.cache
    def up_to(cell: int, pivot: int) -> State:
        rest = cell + dilation
        return (
            state_at(cell) if rest == pivot else reducer.combine(state_at(cell), up_to(rest, pivot))
        )

    @functools.cache
    def onwards(pivot: int, cell: int) -> State:
        if cell == pivot:
            return state_at(cell)
        return reducer.combine(onwards(pivot, cell - dilation), state_at(cell))

    def window(start: int) -> State:
        cells = range(start, start + size * dilation, dilation)
        if not reducer.is_associative or size < 3:
            # One tree for all, so that a result does not depend on its place in a block.
            return reducer.merge([state_at(cell) for cell in cells])
        pivot = next(cell for cell in cells[1:] if cell // dilation % (size - 1) == 0)
        return reducer.combine(up_to(start, pivot), onwards(pivot, cells[-1]))

    return window


def sweep(
    frame: Frame,
    first: Value,
    last: Value,
    group: int,
    stride: int,
    masked: Sequence[Line],
    emit: Callable[[Value, bool], None],
) -> None:
    """Covers outputs `first` to `last` of the innermost axis with `emit(output, is_edge)`.

    A group is an edge if a window leaves the line, or if any of the `masked` lines is padding.
    """
    b, axis = frame.b, frame.axes[-1]
    room = axis.length - axis.extent - axis.offset
    inside_stop = minimum(last - group, (room >> 63 | room // stride) - (group - 1))
    is_plain = functools.reduce(operator.or_, (m.outside for m in masked), b.constant(0)).equals(0)
    output = Variable(first)
    with b.repeat_while(lambda: output.value < last):
        with (
            b.when(is_plain & (axis.start(output.value) >= 0)),
            b.repeat_while(lambda: output.value <= inside_stop),
        ):
            emit(output.value, False)
            output.value += group
        with b.when(output.value < last):
            emit(output.value, True)
            output.value += group
