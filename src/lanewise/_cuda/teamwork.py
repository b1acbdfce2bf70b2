"""Sizes a stage of a pooling whose windows are shared out among teams of threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.geometry import Windows
from lanewise._cuda.buffers import Buffer
from lanewise._cuda.geometry import Geometry, geometry
from lanewise._cuda.stages import COPIED_BYTES, Teams, planes_in_block
from lanewise._runtime.grid import THREADS, WIDEST, Divisor, Fixed, Parameter


class Span(NamedTuple):
    windows: Windows
    taps: int  # 0 if it is not pooled.
    stride: int  # Of the source.


class TeamAxis(NamedTuple):
    teams: Parameter
    windows: Geometry | None  # None if it is not pooled.
    loads: Parameter  # In a window.


class Copy(NamedTuple):
    """A block's planes, on their way to shared memory."""

    vectors: Parameter  # For each thread.
    windows: Parameter  # In a plane.
    plane_bytes: Parameter


class Teamwork(NamedTuple):
    axes: tuple[TeamAxis, ...]
    items: Parameter
    loads: Parameter  # In a window.
    size: Parameter
    width: Parameter
    unroll: Parameter
    by_lines: Parameter
    is_split: Parameter  # Whether the outermost axis counts blocks that share a window.
    copy: Copy | None


def teamwork(teams: Teams, spans: Sequence[Span], lanes: int, source: Buffer) -> Teamwork:
    counts = [span.windows.total for span in spans]
    loads = [span.taps for span in spans]
    counts[-1] //= lanes
    loads[-1] //= teams.width
    return Teamwork(
        tuple(
            TeamAxis(Divisor(count), *((geometry(s.windows), Divisor(n)) if n else (None, None)))
            for s, count, n in zip(spans, counts, loads, strict=True)
        ),
        math.prod(counts),
        math.prod(filter(None, loads)),
        Fixed(teams.size),
        Fixed(teams.width),
        Fixed(teams.unroll),
        Fixed(teams.by_lines),
        Fixed(teams.splits > 1),
        _copy(teams, spans, source) if teams.copies_planes else None,
    )


def _copy(teams: Teams, spans: Sequence[Span], source: Buffer) -> Copy | None:
    """None if the planes are too far apart. They are then read in place, in the same order."""
    batch, *plane = spans
    if batch.taps or not all(span.taps for span in plane) or min(s.stride for s in spans) <= 0:
        return None
    windows = math.prod(span.windows.total for span in plane)
    size = sum((span.windows.length - 1) * span.stride for span in plane) + source.dtype.itemsize
    spanned = (planes_in_block(teams.size, windows) - 1) * batch.stride + size + 2 * WIDEST
    if spanned > COPIED_BYTES:
        return None
    return Copy(Fixed(pieces(spanned, WIDEST * THREADS)), Divisor(windows), size)
