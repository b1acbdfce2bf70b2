"""Works out, once for all planes, which wide or uneven windows cover each cell of a small one."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.dtypes import F64, DType
from lanewise._core.geometry import Windows


class Tables(NamedTuple):
    """Each is a list of words. Rows of windows are named by their first window's number."""

    divisors: list[int]  # For each window, in the accumulator's type.
    pairs: list[int]  # Each distinct pair of rows over a line; past the last row are zeros.
    lines: list[int]  # For each line, the number of its pair.
    columns: list[int]  # For each vector of a line: its first cell and its first window.
    masks: list[int]  # For each of those, and each of `taps` windows: the lanes that it covers.


def taps_of(inner: Windows, lanes: int) -> int:
    """The most windows that touch one vector."""
    spans = (inner.touching(slice(at, at + lanes)) for at in _columns(inner, lanes))
    return max(len(range(span.start, span.stop)) for span in spans)


def tabulate(
    outer: Windows, inner: Windows, divisor: float | None, wide: DType, lanes: int, taps: int
) -> Tables:
    """No more than two windows of `outer` may cover a cell."""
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
        _words([*divisors, *[1] * lanes], "d" if wide == F64 else "f"),
        [row * inner.total for pair in pairs for row in pair],
        lines,
        columns,
        _words(masks, "q" if wide == F64 else "i"),
    )


def _columns(inner: Windows, lanes: int) -> list[int]:
    """The last vector steps back."""
    return [min(at, inner.length - lanes) for at in range(0, inner.length, lanes)]


def _counts(axis: Windows) -> list[int]:
    return [
        min(axis.stop(window), axis.counted_stop) - max(axis.start(window), axis.counted_start)
        for window in range(axis.total)
    ]


def _words(numbers: Sequence[float], code: str) -> list[int]:
    packed = struct.pack(f"{len(numbers)}{code}0q", *numbers)
    return list(struct.unpack(f"{len(packed) // 8}q", packed))
