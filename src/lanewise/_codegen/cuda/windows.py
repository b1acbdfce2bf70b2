"""Where windows lie along an axis, at run time."""

from __future__ import annotations

from lanewise._codegen.cuda.window_sizing import Counting, Geometry
from lanewise._ir import Operand, Value, maximum, minimum


def edges(g: Geometry, window: Value) -> tuple[Value, Value]:
    """A window's start and stop. Either may be in the padding."""
    start = window * g.step + g.offset
    return start // g.scale - g.bias, (start + g.extent) // g.scale - g.bias


def taps_before(g: Geometry, start: Value, edge: Operand) -> Value:
    """How many taps from `start` on lie before the edge."""
    taps: Value = (maximum(edge - start, 0) + (g.dilation - 1)) // g.dilation
    return taps


def counted(g: Geometry, window: Value) -> Value:
    """How many of a window's taps an average counts."""
    start, stop = edges(g, window)
    before, up_to = (
        taps_before(g, start, minimum(edge, stop)) for edge in (g.counted_start, g.counted_stop)
    )
    return up_to - before


def counted_in_patch(counting: Counting, first: Value, number: int) -> Value:
    """As `counted`, for a thread's window of that number."""
    if counting.full and counting.full.holds(number):
        size: Value = counting.size
        return size
    return counted(counting.windows, first + number)
