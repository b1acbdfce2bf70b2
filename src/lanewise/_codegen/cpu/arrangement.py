"""Arranges the axes of a pooling or its gradient: batch, then pooled, then contiguous channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.counting import ceil_div
from lanewise._core.geometry import Windows, sliding, unpooled
from lanewise._core.target import Target
from lanewise._runtime.parameters import Parameter

FEW_CHANNELS = 4  # Up to this many, a vector holds several pixels. Above, it holds channels.


class Axis(NamedTuple):
    windows: Windows
    source_step: int  # In elements.
    result_step: int
    index_step: int = 0


class BatchAxis(NamedTuple):
    """An axis that is not pooled, as a kernel's parameters."""

    total: Parameter
    source_step: Parameter
    result_step: Parameter

    @staticmethod
    def of(axes: Sequence[Axis]) -> list[BatchAxis]:
        return [BatchAxis(a.windows.total, a.source_step, a.result_step) for a in axes]


class Arrangement(NamedTuple):
    batch: tuple[Axis, ...]  # Never empty; nor is `pooled`. Both run outermost first.
    pooled: tuple[Axis, ...]
    channels: int
    target: Target

    @property
    def windows(self) -> list[Windows]:
        return [axis.windows for axis in self.pooled]

    @property
    def planes(self) -> int:
        return math.prod(axis.windows.total for axis in self.batch)


def inside_windows(windows: Windows, extent: int) -> tuple[int, int]:
    """The first and the stop of the windows whose first `extent` cells touch no padding."""
    first = max(ceil_div(-windows.offset, windows.step), 0)
    stop = (windows.length - extent - windows.offset) // windows.step + 1
    return min(first, windows.total), max(min(stop, windows.total), 0)


def arrange_axes(axes: Sequence[Axis], target: Target) -> Arrangement | None:
    """Merges and sorts the axes, given outermost first. None if the innermost are not dense."""
    merged: list[Axis] = []
    for axis in axes:
        if axis.windows.is_identity and axis.windows.total == 1:
            continue
        if merged and (both := _merge(merged[-1], axis)):
            merged[-1] = both
        else:
            merged.append(axis)
    if all(map(_is_batch, merged)):
        merged = merged or [Axis(unpooled(1), 1, 1)]
        batch, pooled, channels = merged[:-1], merged[-1:], 1
    else:
        channels = 1
        if _is_batch(merged[-1]):
            if merged[-1][1:3] != (1, 1):
                return None
            channels = merged.pop().windows.total
        batch = [axis for axis in merged if _is_batch(axis)]
        pooled = [axis for axis in merged if not _is_batch(axis)]
    if channels <= FEW_CHANNELS:
        windows, source_step, result_step, index_step = pooled[-1]
        is_source_dense = windows.length <= 1 or source_step == channels
        if not is_source_dense or (windows.total > 1 and result_step != channels):
            return None
        pooled[-1] = Axis(windows, channels, channels, index_step)
    batch = batch or [Axis(unpooled(1), 0, 0)]
    return Arrangement(tuple(batch), tuple(pooled), channels, target)


def _is_batch(axis: Axis) -> bool:
    return axis.windows.is_identity and not axis.index_step


def _merge(outer: Axis, inner: Axis) -> Axis | None:
    """Join two neighbouring axes into one, or return None."""
    length = inner.windows.length
    if outer.source_step != length * inner.source_step:
        return None
    both = outer.windows.length * length
    if _is_batch(outer) and _is_batch(inner) and outer.result_step == length * inner.result_step:
        return inner._replace(windows=unpooled(both))
    numbered_alike = outer.index_step == length * inner.index_step
    if outer.windows.is_whole and inner.windows.is_whole and numbered_alike:
        return inner._replace(windows=sliding(both, both, both))
    return None
