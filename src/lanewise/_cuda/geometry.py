"""`Windows` as a kernel's parameters."""

from __future__ import annotations

from typing import NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.geometry import Windows
from lanewise._cuda.patches import Rim
from lanewise._runtime.grid import Divisor, Fixed, Parameter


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
    """For an average whose windows do not all count alike."""

    windows: Geometry
    full: Rim | None  # Those of a patch that count every tap.
    size: Parameter


def counting(windows: Windows, full: Rim | None = None) -> Counting:
    return Counting(geometry(windows), full, windows.size)


def full_windows(windows: Windows) -> tuple[int, int]:
    """The range of sliding windows in which an average counts every tap."""
    first = pieces(windows.counted_start - windows.offset, windows.step)
    return first, (windows.counted_stop - windows.extent - windows.offset) // windows.step + 1


def geometry(windows: Windows) -> Geometry:
    bias = Fixed(0) if windows.is_sliding else pieces(max(-windows.offset, 0), windows.scale)
    return Geometry._make([*windows, bias])._replace(
        step=Divisor(windows.step),
        offset=windows.offset + bias * windows.scale,
        scale=_divisor(windows.scale),
        dilation=_divisor(windows.dilation),
    )


def reach(windows: Windows) -> int:
    """Above every position that is computed on the way to a window or a cell, a few too many."""
    windows_end = (windows.total + 16) * windows.step + 2 * windows.extent + windows.dilation
    return windows_end + 2 * abs(windows.offset) + (windows.length + 16) * windows.scale


def _divisor(number: int) -> int:
    return Divisor(number) if number > 1 else Fixed(1)
