"""Builds `spread_planes`' tables: which windows cover each cell of a small plane."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.dtypes import F64, DType
from lanewise._core.geometry import Windows
from lanewise._runtime.parameters import Parameter


class Tables(NamedTuple):
    """Each is packed as whole words. Rows of windows are named by their first window's number."""

    divisors: Parameter  # For each window, in the accumulator's type.
    pairs: Parameter  # Each distinct pair of rows over a line; past the last row are zeros.
    lines: Parameter  # For each line, the number of its pair.
    columns: Parameter  # For each vector of a line: its first cell and its first window.
    masks: Parameter  # For each of those, and each of `taps` windows: the lanes that it covers.


def taps_of(inner: Windows, lanes: int) -> int:
    """The most windows that touch one vector."""
    spans = (inner.touching(slice(at, at + lanes)) for at in _columns(inner, lanes))
    return max(len(range(span.start, span.stop)) for span in spans)


def tabulate(
    outer: Windows, inner: Windows, divisor: float | None, wide: DType, lanes: int, taps: int
) -> Tables:
    """Build the tables. At most two windows of `outer` may cover a cell."""
    counts = _counts(inner)
    divisors = [divisor or above * along for above in _counts(outer) for along in counts]
    pairs: dict[tuple[int, ...], int] = {}
    lines = []
    for line in range(outer.length):
        rows = range(outer.total)[outer.touching(slice(line, line + 1))]
        lines.append(pairs.setdefault((*rows, outer.total, outer.total)[:2], len(pairs)))
    columns, masks = list[int](), list[int]()
    for at in _columns(inner, lanes):
        first = min(inner.touching(slice(at, at + lanes)).start, inner.total - 1)
        columns += (at, first)
        for window in range(first, first + taps):
            cells = range(inner.start(window), inner.stop(window))
            masks += (-(window < inner.total and at + lane in cells) for lane in range(lanes))
    return Tables(
        _packed([*divisors, *[1] * lanes], "d" if wide == F64 else "f"),
        _packed([row * inner.total for pair in pairs for row in pair]),
        _packed(lines),
        _packed(columns),
        _packed(masks, "q" if wide == F64 else "i"),
    )


def _columns(inner: Windows, lanes: int) -> list[int]:
    """The first cell of each vector of a line. The last vector overlaps the one before."""
    return [min(at, inner.length - lanes) for at in range(0, inner.length, lanes)]


def _counts(axis: Windows) -> list[int]:
    return [
        min(axis.stop(window), axis.counted_stop) - max(axis.start(window), axis.counted_start)
        for window in range(axis.total)
    ]


def _packed(numbers: Sequence[float], code: str = "q") -> bytes:
    return struct.pack(f"{len(numbers)}{code}0q", *numbers)
