"""Any pooling, as kernels see it: batch axes, then pooled axes, then contiguous channels."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lanewise._core.geometry import Windows, sliding, unpooled
from lanewise._core.reduction import (
    Reduction,
    Statistic,
    Workload,
    choose_reduction,
    gains_by_screening,
    run_time_number,
)
from lanewise._core.target import Target
from lanewise._cpu.sizing import float_word, lanes_within
from lanewise._runtime.recipe import Launch, Recipe

FEW_CHANNELS = 4  # Up to so many, pixels are packed into vectors; above, channels fill them.
TABLE_ENTRY_BYTES = 32  # Of scratch memory, for one window's bounds.
_WORK_TO_START_A_TASK = 32


class Axis(NamedTuple):
    windows: Windows
    source_step: int  # In elements.
    result_step: int
    index_step: int = 0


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
    first_index: int = 0

    @property
    def windows(self) -> list[Windows]:
        return [axis.windows for axis in self.pooled]

    @property
    def planes(self) -> int:
        return math.prod(axis.windows.total for axis in self.batch)

    @property
    def uniform_count(self) -> int | None:
        # Bins that happen to be even share a kernel with those that are not.
        alike = self.may_bake_windows or self.statistic.is_global
        alike = alike and all(windows.counts_alike for windows in self.windows)
        return math.prod(windows.size for windows in self.windows) if alike else None

    @property
    def may_bake_windows(self) -> bool:
        """Sizes that follow from the shape would need a kernel each; only halving gets one."""
        return not self.statistic.is_adaptive or all(w.size == 2 for w in self.windows)

    def narrowed(self) -> Problem:
        """For vectors of at most 256 bits, which keep AVX-512's registers and instructions."""
        bits = min(self.target.vector_bits, 256)
        return self._replace(target=self.target._replace(vector_bits=bits))

    def reduction(self, depth: int, *, bakes_count: bool = False) -> Reduction:
        """`depth` is the most additions that the strategy puts between a cell and its result."""
        cells = math.prod(w.size if bakes_count else min(w.size, w.length) for w in self.windows)
        load = Workload(cells, depth, self.uniform_count, bakes_count)
        return choose_reduction(self.statistic, load, screen=self.screen)

    def channel_lanes(self, reduction: Reduction, *, in_pairs: bool) -> int:
        """Where addressing is much of the work, two vectors `in_pairs` share it."""
        lanes = reduction.lanes(self.target)
        fills_one = lanes * reduction.state_bytes == self.target.lanes(8)
        # Two of 512 bits are long enough to need no sharing, and their states would be spilled.
        if in_pairs and fills_one and self.target.vector_bits < 512 and self.channels >= 8 * lanes:
            return 2 * lanes
        return lanes_within(lanes, self.channels)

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
        loads: int = 0,
    ) -> Launch:
        """Packs the words that `generators.frame.Frame` reads, and then the strategy's own.

        `loads` is how many cells one channel of a plane reads in all, mostly from the cache.
        """
        axes = (*self.batch, *self.pooled)
        number = run_time_number(self.statistic, self.uniform_count)
        extent = self.channels + sum((a.windows.length - 1) * a.source_step for a in axes)
        numbers = map(float_word, (number, *(self.statistic.quantization or (1, 0, 1, 0))))
        words = [*numbers, extent, self.channels, self.first_index]
        for axis in self.batch:
            words += (axis.windows.total, axis.source_step, axis.result_step)
        for axis in self.pooled:
            words += (*axis.windows, *axis[1:])
        cells = math.prod(w.length for w in self.windows) * spec.reduction.state_bytes
        results = math.prod(w.total for w in self.windows) * spec.reduction.result.itemsize
        results *= 3 if spec.reduction.index_type else 1
        rereading = loads * max(spec.reduction.state_bytes, 4) // 4
        work = self.planes * self.channels * max(cells + results * effort, rereading)
        work *= 1 if spec.reduction.is_light else 32  # Each step takes a power.
        work = max(work, tasks * _WORK_TO_START_A_TASK)
        recipe = Recipe(f"{__package__}.generators.{generator}", spec, self.target)
        return Launch(recipe, (*words, *own_words), tasks, scratch_bytes, work)


def arrange(statistic: Statistic, axes: Sequence[Axis], target: Target) -> Problem | None:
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
        if (windows.length > 1 and source_step != channels) or (
            windows.total > 1 and result_step != channels
        ):
            return None
        pooled[-1] = Axis(windows, channels, channels, index_step)
    batch = batch or [Axis(unpooled(1), 0, 0)]
    screen = gains_by_screening(statistic, target)
    return Problem(statistic, tuple(batch), tuple(pooled), channels, target, screen)


def _is_batch(axis: Axis) -> bool:
    return axis.windows.is_identity and not axis.index_step


def _merge(outer: Axis, inner: Axis) -> Axis | None:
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
