"""Sizes the kernels that slide a window over a tile: of ranks, or of columns' histograms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cpu.sizing import cpu_launch, even_tile, round_up
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import I16, I32, DType
from lanewise._core.geometry import Windows, unpooled
from lanewise._dispatch.registry import Request
from lanewise._ops.pool.statistic import Gaps, Statistic
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.recipe import Launch

GROUP_BITS = 11  # Log2 of the ranks in a group, which a search skips if it is empty.
BINS = 16  # Of each level of a histogram.
_SPANS = (4, 3, 2)  # A tile's side in windows, if they overlap along one, two or more axes.
_LEAST_CELLS, _MANY_CELLS, _MOST_CELLS = 1 << 10, 1 << 21, 1 << 31  # In a tile of ranks.
_MOST_DIGIT_BITS = 11
_SPARE_KEY_BITS = 14  # Sorted by radix, beyond those that number the cells.
_LEAST_OVERLAP = 2  # Windows over one cell, below which sorting for a mode does not pay.
_HISTOGRAM_TILE = (256, 256)  # The fewest rows and columns of results, if the array has them.
_WIDEST_HISTOGRAM = 2048


class TiledAxis(NamedTuple):
    """A tile has every `period`-th window, since with dilation only those share their taps."""

    length: Parameter
    total: Parameter
    step: Parameter
    offset: Parameter
    dilation: Parameter
    size: Parameter
    period: Parameter
    advance: Parameter  # Taps from one of a tile's windows to the next.
    tile: Parameter  # Windows.
    source_step: Parameter  # In bytes.
    result_step: Parameter

    @staticmethod
    def of(w: Windows, source_step: int, result_step: int) -> TiledAxis:
        common = math.gcd(w.step, w.dilation)
        period, advance = min(w.dilation // common, w.total), w.step // common
        geometry = (w.length, w.total, w.step, w.offset, w.dilation, w.size)
        return TiledAxis(*geometry, period, advance, 1, source_step, result_step)

    @property
    def cells(self) -> int:
        """The most that a tile has, without its padding."""
        span: int = (self.tile - 1) * self.advance + self.size
        return max(min(span, ceil_div(self.length, self.dilation)), 1)

    @property
    def overlap(self) -> float:
        """How many windows hold a cell."""
        return float(min(self.size / self.advance, ceil_div(self.total, self.period)))

    @property
    def tasks(self) -> int:
        return int(self.period * ceil_div(self.total, self.period * self.tile))

    def spanning(self, taps: int) -> TiledAxis:
        """With tiles of about so many taps."""
        most = (taps - self.size) // self.advance + 1 if self.advance <= 2 * self.size else 1
        tile = even_tile(ceil_div(self.total, self.period), most)
        return self._replace(tile=tile, advance=self.advance if tile > 1 else 1)


class TileSpec(NamedTuple):
    statistic: Statistic
    pooled: tuple[int, ...]  # Numbers of axes. The window slides along the first.
    advances_by_one: bool
    has_groups: bool = False  # For ranks.
    counts: DType = I32  # For histograms.


class TileParameters(NamedTuple):
    gaps: Gaps
    axes: Sequence[TiledAxis]
    capacity: Parameter  # Cells of ranks, or columns of histograms.
    digit_bits: Parameter = None  # The most that one pass of the radix sort takes.
    sorted_bits: Parameter = None  # Of all its passes.


def ranks(request: Request) -> Launch | None:
    """Any median, and any mode whose windows overlap."""
    if not (axes := _axes(request)):
        return None
    statistic, cells = Statistic.of(request.operation.options), math.prod(a.cells for a in axes)
    pooled = _pooled(axes) or [len(axes) - 1]
    overlapping = [n for n in pooled if axes[n].overlap > 1]
    suits = math.prod(axes[n].overlap for n in pooled) > _LEAST_OVERLAP or request.force
    span = _SPANS[min(len(overlapping), len(_SPANS)) - 1]
    span = 2 if cells * span ** len(overlapping) > _MANY_CELLS else span
    along = max(reversed(pooled), key=lambda n: (axes[n].overlap, axes[n].total))
    for n in pooled:
        # With many axes, doubling them all would outgrow any bound on the window.
        grows = n in overlapping and math.prod(a.cells for a in axes) <= 4 * cells
        if n != along:
            axes[n] = axes[n].spanning(span * axes[n].size if grows else 0)
    across = math.prod(axes[n].cells for n in pooled if n != along)
    least = span * axes[along].size if overlapping else 0
    axes[along] = axes[along].spanning(max(least, _LEAST_CELLS // across))
    capacity = across * axes[along].cells
    if not statistic.is_median and (not suits or capacity >= _MOST_CELLS):
        return None
    if capacity >= _MOST_CELLS:
        raise ValueError(
            f"size gives windows of {cells} cells, which are too many for median_pool to sort; "
            "pass a smaller size"
        )
    order = (along, *(n for n in pooled if n != along))
    has_groups = statistic.is_median and capacity >> GROUP_BITS > 4 * across
    spec = TileSpec(statistic, order, axes[along].advance == 1, has_groups)
    bits, capacity = capacity.bit_length(), round_up(capacity + 2, 512)
    digit_bits = max(min(bits - 2, _MOST_DIGIT_BITS), 4)
    gaps = Gaps.of(request.operation.options, cells)
    parameters = TileParameters(gaps, axes, capacity, digit_bits, min(bits + _SPARE_KEY_BITS, 32))
    tasks = math.prod(axis.tasks for axis in axes)
    work = 256 * tasks * capacity + 32 * request.result.size * across
    scratch = 28 * capacity + (4 << digit_bits)
    return cpu_launch(
        f"{__package__}.ranks", spec, parameters, request.target, tasks, work, scratch
    )


def histograms(request: Request) -> Launch | None:
    """Bytes, over two axes."""
    axes = _axes(request)
    if len(pooled := _pooled(axes)) != 2:
        return None
    down, along = (axes[n] for n in pooled)
    cells, options = down.cells * along.cells, request.operation.options
    highest = (cells + 1) * (BINS if options.kind == "mode" else 1)
    suits = 2 * down.size >= down.advance and along.advance <= 2 * along.size and down.size > 2
    if options.kind == "mode":
        suits &= down.overlap * along.overlap > _LEAST_OVERLAP
    if along.size > _WIDEST_HISTOGRAM or highest > I32.highest or not (suits or request.force):
        return None
    for n, least in zip(pooled, _HISTOGRAM_TILE, strict=True):
        axes[n] = axes[n].spanning(max(least + axes[n].size, _SPANS[0] * axes[n].size))
    down, along = (axes[n] for n in pooled)
    counts = I16 if highest <= I16.highest else I32
    spec = TileSpec(Statistic.of(options), tuple(pooled), along.advance == 1, counts=counts)
    # An odd number, so that a column's histograms fall in different sets of the cache.
    capacity = along.tile * along.advance + along.size | 1
    parameters = TileParameters(Gaps.of(options, cells), axes, capacity)
    tasks = math.prod(axis.tasks for axis in axes)
    work = 128 * tasks * capacity * (down.cells + down.tile + BINS)
    scratch = round_up((BINS + 1) * BINS * counts.itemsize * capacity, 64)
    return cpu_launch(
        f"{__package__}.histograms", spec, parameters, request.target, tasks, work, scratch
    )


def _axes(request: Request) -> list[TiledAxis]:
    """Outermost in memory first. There are none if the bytes are swapped."""
    (source,), result, windows = request.operation.inputs, request.result, request.operation.windows
    if source.is_swapped or result.is_swapped:
        return []
    order = [a for a in source.order if windows[a] != unpooled(1)] or source.order[-1:]
    return [TiledAxis.of(windows[a], source.strides[a], result.strides[a]) for a in order]


def _pooled(axes: Sequence[TiledAxis]) -> list[int]:
    return [
        n for n, a in enumerate(axes) if (a.size, a.step, a.offset, a.total) != (1, 1, 0, a.length)
    ]
