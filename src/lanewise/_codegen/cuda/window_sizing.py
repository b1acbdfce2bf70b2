"""`Windows` as a kernel's parameters."""

from __future__ import annotations

from typing import NamedTuple

from lanewise._codegen.cuda.patch_sizing import SafeRange
from lanewise._core.counting import ceil_div
from lanewise._core.geometry import Windows
from lanewise._runtime.grid import Divisor, Fixed
from lanewise._runtime.parameters import Parameter


class Geometry(NamedTuple):
    """The fields of `Windows`. Bins are moved `bias` cells up, so that none starts below zero."""

    length: Parameter
    total: Parameter
    step: Parameter
    extent: Parameter
    offset: Parameter
    scale: Parameter
    dilation: Parameter
    counted_start: Parameter
    counted_stop: Parameter
    bias: Parameter


class Counting(NamedTuple):
    """What an average needs to count each window's cells, where those counts differ."""

    windows: Geometry
    full: SafeRange | None  # The windows of a patch that count every tap.
    size: Parameter


def counting(windows: Windows, full: SafeRange | None = None) -> Counting:
    return Counting(geometry(windows), full, windows.size)


def full_windows(windows: Windows) -> tuple[int, int]:
    """The range of sliding windows in which an average counts every tap."""
    first = ceil_div(windows.counted_start - windows.offset, windows.step)
    return first, (windows.counted_stop - windows.extent - windows.offset) // windows.step + 1


def geometry(windows: Windows) -> Geometry:
    bias = Fixed(0) if windows.is_sliding else ceil_div(max(-windows.offset, 0), windows.scale)
    return Geometry._make([*windows, bias])._replace(
        step=Divisor(windows.step),
        offset=windows.offset + bias * windows.scale,
        scale=_divisor(windows.scale),
        dilation=_divisor(windows.dilation),
    )


def reach(windows: Windows) -> int:
    """An upper bound, with some slack, on every position that a kernel computes along the axis."""
    windows_end = (windows.total + 16) * windows.step + 2 * windows.extent + windows.dilation
    return windows_end + 2 * abs(windows.offset) + (windows.length + 16) * windows.scale


def _divisor(number: int) -> int:
    return Divisor(number) if number > 1 else Fixed(1)
