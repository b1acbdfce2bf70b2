"""Where the windows lie along one axis. Sliding windows and adaptive bins share one form."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias

CeilMode: TypeAlias = bool | Literal["keep"]


class Windows(NamedTuple):
    """Window `i` spans cells `(i * step + offset) // scale` up to `(... + extent) // scale`."""

    length: int  # Input cells.
    total: int  # Windows.
    step: int
    extent: int
    offset: int
    scale: int  # 1, except for uneven bins.
    dilation: int
    counted_start: int  # An average counts the taps that fall in this range of cells.
    counted_stop: int

    @property
    def is_sliding(self) -> bool:
        return self.scale == 1

    @property
    def size(self) -> int:
        """The most taps that a window has."""
        return -(-self.extent // (self.scale * self.dilation))

    @property
    def is_identity(self) -> bool:
        """Whether each window is the cell of the same number."""
        return self.total == self.length and self[2:6] == (1, 1, 0, 1)

    @property
    def is_whole(self) -> bool:
        """Whether the only window is the whole axis."""
        return (self.total, self.extent, *self[4:7]) == (1, self.length, 0, 1, 1)

    @property
    def is_padded(self) -> bool:
        return self.offset < 0 or self.stop(self.total - 1) > self.length

    @property
    def counts_alike(self) -> bool:
        """Whether every window counts all of its `size` taps."""
        inside = self.counted_start <= self.offset
        return self.is_sliding and inside and self.stop(self.total - 1) <= self.counted_stop

    def start(self, window: int) -> int:
        return (window * self.step + self.offset) // self.scale

    def stop(self, window: int) -> int:
        return (window * self.step + self.offset + self.extent) // self.scale

    def span(self, windows: int) -> int:
        """The most cells, padding included, that so many neighbouring windows cover."""
        return -(-((windows - 1) * self.step + self.extent) // self.scale)

    def is_empty(self, window: int) -> bool:
        start = self.start(window)
        first_tap = start if start >= 0 else start % self.dilation
        return first_tap >= min(self.stop(window), self.length)

    def first_empty(self) -> int | None:
        """The first window that holds no input cell."""
        past_the_end = -(-(self.length * self.scale - self.offset) // self.step)
        suspects = (i for i in (0, self._first_straddling(), past_the_end) if i < self.total)
        return min(filter(self.is_empty, suspects), default=None)

    def _first_straddling(self) -> int:
        """Taps that are further apart than the axis is long can land on both sides of it."""
        gap, window = self.dilation, 0
        advance, period = self.step % gap, gap // math.gcd(gap, self.step)
        while gap > self.length and advance and window < min(self.total, period):
            if (landing := self.start(window) % gap) >= self.length:
                return window
            # Whichever way the landing drifts faster, skip to where it leaves the axis.
            forwards = advance <= gap - advance
            room, drift = (
                (self.length - landing, advance) if forwards else (landing + 1, gap - advance)
            )
            window += -(-room // drift)
        return 0

    def cells(self, first: int, last: int) -> slice:
        """The input that windows `first` up to `last` read."""
        start = min(max(self.start(first), 0), self.length)
        stop = min(self.stop(last - 1), self.length) if last > first else start
        return slice(start, max(stop, start))

    def select(self, first: int, last: int) -> Windows:
        """Some of the windows, over the same input."""
        return self._replace(total=last - first, offset=self.offset + first * self.step)

    def mirrored(self) -> Windows:
        """The same sliding windows, with the cells and the windows both numbered from the end."""
        return self._replace(
            offset=self.length - self.stop(self.total - 1),
            counted_start=self.length - self.counted_stop,
            counted_stop=self.length - self.counted_start,
        )

    def touching(self, cells: slice) -> slice:
        """The windows whose spans meet these cells."""
        first = -((self.offset + self.extent - (cells.start + 1) * self.scale) // self.step)
        stop = -((self.offset - cells.stop * self.scale) // self.step)
        first = min(max(first, 0), self.total)
        stop = min(stop, self.total) if cells.stop > cells.start else first
        return slice(first, max(stop, first))

    def around(self, cells: slice) -> Windows:
        """The windows that touch these cells, over only those. They may hang over both ends."""
        touching = self.touching(cells)
        return self.select(touching.start, touching.stop)._over(cells)

    def restrict(self, first: int, last: int) -> Windows:
        """Some of the windows, over only the cells that they read."""
        return self.select(first, last)._over(self.cells(first, last))

    def canonical(self) -> Windows:
        """Forgets where the array ends, if no tap reaches that far."""
        first, last = min(self.start(0), 0), max(self.stop(self.total - 1), self.length)
        return self._replace(
            counted_start=max(self.counted_start, first), counted_stop=min(self.counted_stop, last)
        )

    def _over(self, cells: slice) -> Windows:
        return self._replace(
            length=cells.stop - cells.start,
            offset=self.offset - cells.start * self.scale,
            counted_start=self.counted_start - cells.start,
            counted_stop=self.counted_stop - cells.start,
        )


def sliding(
    length: int,
    size: int,
    stride: int,
    dilation: int = 1,
    padding: tuple[int, int] = (0, 0),
    ceil_mode: CeilMode = False,
    counted: str = "valid",
) -> Windows:
    """The result's `total` is below 1 if the window does not fit."""
    before, after = padding
    span = dilation * (size - 1) + 1
    room = length + before + after - span
    total = (-(-room // stride) if ceil_mode else room // stride) + 1
    if ceil_mode is True and (total - 1) * stride - before >= length:
        total -= 1
    counted_range = {
        "valid": (0, length),
        "padded": (-before, length + after),
        "size": (-before, length + after + stride + span),
    }[counted]
    return Windows(length, total, stride, span, -before, 1, dilation, *counted_range)


def bins(length: int, total: int) -> Windows:
    if length % total == 0:
        return sliding(length, length // total, length // total)
    return Windows(length, total, length, length + total - 1, 0, total, 1, 0, length)


def unpooled(length: int) -> Windows:
    return Windows(length, length, 1, 1, 0, 1, 1, 0, length)


def named_padding(name: str, length: int, span: int, stride: int) -> tuple[int, int]:
    if name == "valid":
        return 0, 0
    if name == "causal":
        return span - 1, 0
    needed = max(0, (-(-length // stride) - 1) * stride + span - length)
    less, more = needed // 2, needed - needed // 2
    return (less, more) if name == "same" else (more, less)
