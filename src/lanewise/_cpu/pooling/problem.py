"""Any pooling, as kernels see it: batch axes, then pooled axes, then contiguous channels."""

from __future__ import annotations

import math
import struct
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lanewise._core.geometry import Windows, sliding, unpooled
from lanewise._core.reduction import (
    Reduction,
    Statistic,
    Workload,
    choose_reduction,
    run_time_number,
)
from lanewise._core.target import Target
from lanewise._runtime.recipe import Launch, Recipe

FEW_CHANNELS = 4  # Up to so many, pixels are packed into vectors; above, channels fill them.


class Axis(NamedTuple):
    windows: Windows
    source_step: int  # In elements.
    result_step: int


class Spec(NamedTuple):
    """All that a pooling kernel bakes in."""

    reduction: Reduction
    lanes: int
    batch_rank: int
    rank: int
    strategy: Hashable


class Problem(NamedTuple):
    statistic: Statistic
    batch: tuple[Axis, ...]  # Never empty; nor is `pooled`. Both run outermost first.
    pooled: tuple[Axis, ...]
    channels: int
    target: Target
    screen: bool  # Whether the kernel may bet on finding no NaN.

    @property
    def windows(self) -> list[Windows]:
        return [axis.windows for axis in self.pooled]

    @property
    def planes(self) -> int:
        return math.prod(axis.windows.total for axis in self.batch)

    @property
    def uniform_count(self) -> int | None:
        alike = all(windows.counts_alike for windows in self.windows)
        return math.prod(windows.size for windows in self.windows) if alike else None

    @property
    def may_bake_windows(self) -> bool:
        """Sizes that follow from the shape would need a kernel each; only halving gets one."""
        return not self.statistic.is_adaptive or all(w.size == 2 for w in self.windows)

    def reduction(self, depth: int, *, bakes_count: bool = False) -> Reduction:
        """`depth` is the most additions that the strategy puts between a cell and its result."""
        cells = math.prod(w.size if bakes_count else min(w.size, w.length) for w in self.windows)
        load = Workload(cells, depth, self.uniform_count, bakes_count)
        return choose_reduction(self.statistic, load, screen=self.screen)

    def spec(self, reduction: Reduction, lanes: int, strategy: Hashable) -> Spec:
        return Spec(reduction, lanes, len(self.batch), len(self.pooled), strategy)

    def launch(
        self,
        generator: str,
        spec: Spec,
        own_words: Sequence[int],
        tasks: int,
        scratch_bytes: int = 0,
        effort: int = 1,
    ) -> Launch:
        """Packs the words that `generators.frame.Frame` reads, and then the strategy's own."""
        axes = (*self.batch, *self.pooled)
        number = run_time_number(self.statistic, self.uniform_count)
        extent = self.channels + sum((a.windows.length - 1) * a.source_step for a in axes)
        words = [struct.unpack("q", struct.pack("d", number))[0], extent, self.channels]
        for axis in self.batch:
            words += (axis.windows.total, axis.source_step, axis.result_step)
        for axis in self.pooled:
            words += (*axis.windows, axis.source_step, axis.result_step)
        cells = math.prod(w.length for w in self.windows) * spec.reduction.state_bytes
        results = math.prod(w.total for w in self.windows) * spec.reduction.result.itemsize
        work = self.planes * self.channels * (cells + results * effort)
        recipe = Recipe(f"{__package__}.generators.{generator}", spec, self.target)
        return Launch(recipe, (*words, *own_words), tasks, scratch_bytes, work)


def arrange(
    statistic: Statistic, axes: Sequence[Axis], target: Target, *, screen: bool
) -> Problem | None:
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
            if merged[-1][1:] != (1, 1):
                return None
            channels = merged.pop().windows.total
        batch = [axis for axis in merged if _is_batch(axis)]
        pooled = [axis for axis in merged if not _is_batch(axis)]
    if channels <= FEW_CHANNELS:
        windows, source_step, result_step = pooled[-1]
        if (windows.length > 1 and source_step != channels) or (
            windows.total > 1 and result_step != channels
        ):
            return None
        pooled[-1] = Axis(windows, channels, channels)
    batch = batch or [Axis(unpooled(1), 0, 0)]
    return Problem(statistic, tuple(batch), tuple(pooled), channels, target, screen)


def _is_batch(axis: Axis) -> bool:
    return axis.windows.is_identity


def _merge(outer: Axis, inner: Axis) -> Axis | None:
    length = inner.windows.length
    if outer.source_step != length * inner.source_step:
        return None
    both = outer.windows.length * length
    if _is_batch(outer) and _is_batch(inner) and outer.result_step == length * inner.result_step:
        return inner._replace(windows=unpooled(both))
    if outer.windows.is_whole and inner.windows.is_whole:
        return inner._replace(windows=sliding(both, both, both))
    return None


def pieces(total: int, size: int) -> int:
    return -(-total // size)


def round_up(value: int, multiple: int) -> int:
    return pieces(value, multiple) * multiple


def even_tile(total: int, most: int, multiple: int = 1) -> int:
    """A tile of about `most` at most, such that the last one is not a sliver."""
    return round_up(pieces(total, pieces(total, max(most, 1))), multiple)


def lanes_within(lanes: int, length: int) -> int:
    """Tails overlap the vector before them, so one whole vector must fit."""
    return min(lanes, 1 << length.bit_length() - 1)
