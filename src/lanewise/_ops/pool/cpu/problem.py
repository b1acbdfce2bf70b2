"""A pooling as the CPU kernels see it, and the launch that they all share."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS, Axis, BatchAxis, arrange_axes
from lanewise._codegen.cpu.sizing import cpu_launch, lanes_within
from lanewise._core.dtypes import F64
from lanewise._core.geometry import Windows, sliding, unpooled
from lanewise._core.target import Target
from lanewise._ops.pool.options import PoolOptions
from lanewise._ops.pool.reduction import AccumulatorSpec, GapParameters, Workload, choose_reduction
from lanewise._runtime.abi import CACHE_LINE
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.recipe import Launch

TABLE_ENTRY_BYTES = 32  # Of scratch memory, for one window's bounds.
_WORK_TO_START_A_TASK = 32


class PoolSpec(NamedTuple):
    """All that a pooling kernel bakes in."""

    reduction: AccumulatorSpec
    lanes: int
    strategy: Hashable


class PoolParameters(NamedTuple):
    number: Parameter  # A divisor, or a norm's p.
    scales: Parameter  # The four of a `Quantization`.
    gaps: GapParameters | None
    extent: Parameter  # Elements from the input's first to past its last.
    channels: Parameter
    first_index: Parameter
    batch: Sequence[BatchAxis]
    pooled: Sequence[Axis]
    own: Parameter  # The strategy's.


class Problem(NamedTuple):
    """A pooling's options, and the fields of its `Arrangement`."""

    options: PoolOptions
    batch: tuple[Axis, ...]
    pooled: tuple[Axis, ...]
    channels: int
    target: Target
    assume_no_nan: bool  # Whether the kernel may ignore NaN, and return status 1 if it sees one.
    first_index: int = 0

    @property
    def windows(self) -> list[Windows]:
        return [axis.windows for axis in self.pooled]

    @property
    def planes(self) -> int:
        return math.prod(axis.windows.total for axis in self.batch)

    @property
    def uniform_count(self) -> int | None:
        # Adaptive bins count at run time even when equal, so that all shapes share a kernel.
        alike = self.may_bake_windows or self.options.is_global
        alike = alike and all(windows.counts_alike for windows in self.windows)
        return math.prod(windows.size for windows in self.windows) if alike else None

    @property
    def may_bake_windows(self) -> bool:
        """Whether window sizes may be baked in. Adaptive ones vary too much, except for 2."""
        return not self.options.is_adaptive or all(w.size == 2 for w in self.windows)

    def narrowed(self) -> Problem:
        """The same problem on vectors of at most 256 bits, still with AVX-512's instructions."""
        bits = min(self.target.vector_bits, 256)
        return self._replace(target=self.target._replace(vector_bits=bits))

    def narrowed_for_channels(self) -> Problem:
        """Uses 256-bit vectors if wider loads of a pixel would overlap and straddle cache lines."""
        itemsize = self.options.source.itemsize
        lines, rest = divmod(self.channels * itemsize, CACHE_LINE)
        is_ragged = rest and lines < 4 and itemsize >= 4
        return self.narrowed() if is_ragged and not self.reduction(1).variance else self

    def reduction(self, depth: int, *, bakes_count: bool = False) -> AccumulatorSpec:
        """Choose the accumulator. `depth` is the most additions between a cell and its result."""
        cells = math.prod(w.size if bakes_count else min(w.size, w.length) for w in self.windows)
        load = Workload(cells, depth, self.uniform_count, bakes_count)
        spec = choose_reduction(self.options, load, assume_no_nan=self.assume_no_nan)
        if not (self.options.adds_pairs(self.target) and spec.accumulator == F64):
            return spec
        spec = spec._replace(pre_add=2, adds_pairs=True)
        return spec._replace(nans="assume_none") if self.assume_no_nan else spec

    def channel_lanes(self, reduction: AccumulatorSpec, *, in_pairs: bool) -> int:
        """Lanes across channels. `in_pairs` allows two vectors, to share the cost of addressing."""
        lanes = reduction.lanes(self.target)
        fills_one = lanes * reduction.state_bytes == self.target.lanes(8)
        # A 512-bit vector already hides the addressing, and a pair of them would spill.
        if in_pairs and fills_one and self.target.vector_bits < 512 and self.channels >= 8 * lanes:
            return 2 * lanes
        return lanes_within(lanes, self.channels)

    def launch(
        self,
        generator: str,
        spec: PoolSpec,
        own: Parameter,
        tasks: int,
        scratch_bytes: int = 0,
        effort: int = 1,
        loads: int = 0,
    ) -> Launch:
        """A launch with the parameters that `PoolKernel` reads, and the strategy's `own`.

        `loads` is how many cells one channel of a plane reads in all, mostly from the cache.
        """
        axes = (*self.batch, *self.pooled)
        number, *scales = self.options.run_time_numbers(self.uniform_count)
        extent = self.channels + sum((a.windows.length - 1) * a.source_step for a in axes)
        batch, sizes = BatchAxis.of(self.batch), (extent, self.channels, self.first_index)
        gaps = spec.reduction.missing and GapParameters.of(self.options)
        parameters = PoolParameters(number, scales, gaps, *sizes, batch, self.pooled, own)
        cells = math.prod(w.length for w in self.windows) * spec.reduction.state_bytes
        results = math.prod(w.total for w in self.windows) * spec.reduction.result.itemsize
        results *= 3 if spec.reduction.index_type else 1
        rereading = loads * max(spec.reduction.state_bytes, 4) // 4
        work = self.planes * self.channels * max(cells + results * effort, rereading)
        work *= 1 if spec.reduction.is_cheap else 32  # Each combine computes a real power.
        work = max(work, tasks * _WORK_TO_START_A_TASK)
        module = f"{__package__}.{generator}"
        return cpu_launch(module, spec, parameters, self.target, tasks, work, scratch_bytes)


def arrange(options: PoolOptions, axes: Sequence[Axis], target: Target) -> Problem | None:
    """The problem for these axes, given outermost first. None if the innermost are not dense."""
    found = arrange_axes(axes, target)
    if not found:
        return None
    problem = Problem(options, *found, options.should_assume_no_nan(target))
    (windows, *_), batch = problem.pooled[0], problem.batch[-1]
    is_pixel = len(problem.pooled) == problem.channels == 1 and windows.is_whole
    # A mean of each pixel's colours is a small window that slides along the line of pixels.
    if (
        is_pixel
        and windows.length <= batch.source_step <= FEW_CHANNELS
        and batch.windows.total >= 64
    ):
        line = planes_as_windows(problem)
        if line is not problem:
            return line._replace(options=options._replace(is_adaptive=False))
    return problem


def planes_as_windows(problem: Problem) -> Problem:
    """Treat whole planes as the windows of one long axis, so that they can share vectors."""
    (plane,), (*others, batch), channels = problem.pooled, problem.batch, problem.channels
    stride, remainder = divmod(batch.source_step, channels)
    if not plane.windows.is_whole or batch.result_step != channels or remainder or not stride:
        return problem
    if problem.options.index_type:  # Each plane numbers its own cells.
        return problem
    size = plane.windows.length
    windows = sliding((batch.windows.total - 1) * stride + size, size, stride)
    return problem._replace(
        batch=tuple(others) or (Axis(unpooled(1), 0, 0),), pooled=(plane._replace(windows=windows),)
    )
