"""Sizes the kernels that unroll a whole window: `pool_pixels`, `pool_rows` and `pool_pairs`."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS, inside_windows
from lanewise._codegen.cpu.sizing import even_tile, lanes_within
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import BF16, F32
from lanewise._ops.pool.cpu.problem import PoolSpec, Problem
from lanewise._ops.pool.reduction import AccumulatorSpec
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.recipe import Launch

_SEGMENT_BYTES = 32 << 10
_SHORT_LINE_BYTES = 8 << 10
_MOST_CELLS = 27
_SLACK = 128  # Spare bytes after a scratch line, which is filled by whole vectors.


class Unrolled(NamedTuple):
    sizes: tuple[int, ...]
    stride: int  # Of the innermost pooled axis, as is the dilation.
    dilation: int
    is_padded: bool
    masks_padding: bool  # Otherwise padding rereads the nearest real cell.
    block: int  # Neighbouring output lines that share their input lines.
    block_stride: int
    channels: int  # 0 where they are not baked in.
    # Short lines are prefetched "together", in memory order; long ones "each" separately.
    prefetches: Literal["together", "each"] | None
    pads_by_half: bool = False  # Whether an edge group has padding only in its outer half window.
    carries: bool = False  # Whether windows of 3 by 2 hand their shared column on in registers.
    permutes: bool = False  # Whether the inner taps are shuffled out of the first and the last.

    @property
    def span(self) -> int:
        return (self.sizes[-1] - 1) * self.dilation + 1

    @property
    def heights(self) -> tuple[int, ...]:
        """How many input lines a block reads along each outer axis."""
        *others, last = self.sizes[:-1] or (1,)
        return (*others, last + (self.block - 1) * self.block_stride)[: len(self.sizes) - 1]

    @property
    def overreads(self) -> bool:
        """Whether whole vectors, loaded along a line, can reach past its ends."""
        return self.is_padded or (self.stride > 1 and self.span % self.stride > 0)

    @property
    def overlaps(self) -> bool:
        """Whether windows overlap, so that the NaN check needs only `stride` taps of each.

        One window at the edge must then be checked whole.
        """
        return self.dilation == 1 and self.sizes[-1] > self.stride


class BlockParameters(NamedTuple):
    segment: Parameter  # Outputs of each line in one task.
    line_bytes: Parameter  # Of a line in scratch memory.
    interior: Interior | None = None


class Interior(NamedTuple):
    """The outputs of a line that need no edge handling."""

    start: Parameter
    stop: Parameter
    is_flat: Parameter = None  # For `pool_pixels`: whether pixels follow each other with no gap.
    last_group: Parameter = None  # For `pool_rows`: the last start of a group inside the input.


def fits_pixels(problem: Problem) -> bool:
    pixel_bytes = problem.pooled[-1].source_step * problem.options.source.itemsize
    is_wide = problem.channels > FEW_CHANNELS
    is_short = max(pixel_bytes, problem.channels) <= _SEGMENT_BYTES
    return is_wide and is_short and _is_small(problem, longest_stride=9)


def fits_rows(problem: Problem) -> bool:
    if problem.channels > FEW_CHANNELS or not _is_small(problem, longest_stride=4):
        return False
    inner, (lanes, group) = problem.windows[-1], _row_lanes(problem)
    first, stop = inside_windows(inner, inner.extent)
    has_room = stop - first >= group or inner.total <= 2 * group
    edges_fit = max(first, inner.total - stop) <= group
    return lanes >= 2 and group <= inner.total and has_room and edges_fit


def fits_pairs(problem: Problem) -> bool:
    inner, source = problem.windows[-1], problem.options.source
    if problem.channels not in (1, 2, 4) or not _is_small(problem, longest_stride=2):
        return False
    if (inner.extent, inner.step) != (2, 2) or any(w.is_padded for w in problem.windows):
        return False
    reduction = _reduction(problem)
    parts = reduction.parts - bool(reduction.missing and not source.is_float)
    is_plain_sum = reduction.kind == "sum" and parts == 1 and not reduction.quantized
    widens = reduction.accumulator.bits == 2 * source.bits <= 32
    is_paired = source == BF16 or source.kind in ("int", "uint")
    fills_a_vector = _pair_lanes(problem) * source.bits >= 128
    return is_plain_sum and widens and is_paired and fills_a_vector


def permutes_taps(problem: Problem) -> bool:
    """Whether `rows` loads only the ends of a window, and shuffles the other taps out of them."""
    reduction, inner, target = _reduction(problem), problem.windows[-1], problem.target
    if inner.step > 1 or reduction.index_type or reduction.is_unzipped:
        return False
    bits = reduction.accumulator.bits
    block = min(target.shuffle_block(bits), _row_lanes(problem)[0])
    # Replacing one load in three pays only for wide loads, which often straddle cache lines.
    least = 3 if target.vector_bits > 128 and bits == reduction.source.bits else 4
    return inner.size >= least and (inner.extent - 1) * problem.channels <= block


def row_room(problem: Problem) -> int:
    """The most lanes that a line of results can fill. Three channels take three vectors at once."""
    total = problem.windows[-1].total
    return total if problem.channels == 3 else total * problem.channels


def pixels(problem: Problem) -> Launch:
    reduction, (inner, source_step, result_step, _) = _reduction(problem), problem.pooled[-1]
    window = _unrolled(problem, channels=0)
    in_pairs = window.block == 4 or window.prefetches == "each"
    lanes = problem.channel_lanes(reduction, in_pairs=in_pairs)
    pixel_bytes = max(source_step, problem.channels) * reduction.source.itemsize
    segment = even_tile(inner.total, 4 * _SEGMENT_BYTES // (pixel_bytes * inner.step))
    first, stop = inside_windows(inner, inner.extent)
    stop = min(stop, inner.total - (window.overlaps and problem.assume_no_nan))
    is_dense = source_step == result_step == problem.channels
    is_flat = not reduction.index_type and inner.step == 1 and is_dense
    line_bytes = inner.span(segment) * pixel_bytes + _SLACK
    own = BlockParameters(segment, line_bytes, Interior(first, stop, is_flat))
    spec, scratch = PoolSpec(reduction, lanes, window), line_bytes * window.masks_padding
    tasks = _tasks(problem, window, segment)
    return problem.launch("small_windows.pool_pixels", spec, own, tasks, scratch, _effort(window))


def rows(problem: Problem) -> Launch:
    reduction, inner, (lanes, group) = _reduction(problem), problem.windows[-1], _row_lanes(problem)
    window = _unrolled(problem, problem.channels)
    pixel_bytes = problem.channels * reduction.source.itemsize
    segment = even_tile(inner.total, _SEGMENT_BYTES // (pixel_bytes * inner.step), group)
    first, stop = inside_windows(inner, inner.extent)
    # Integer keys encode a NaN's position, which then cannot be shifted to the next group.
    has_keys = reduction.index_type and reduction.source.is_float and not problem.assume_no_nan
    carries = (inner.size, inner.step, inner.dilation, problem.channels) == (3, 2, 1, 1)
    carries = carries and not has_keys
    is_tight = stop - first < group
    has_right = (stop < inner.total or is_tight) and group < inner.total
    if carries and not window.masks_padding:
        has_left = inner.offset < -1 or is_tight
    else:
        has_left = first > 0 or is_tight or (window.overlaps and problem.assume_no_nan)
    padding = max(-inner.offset, inner.stop(inner.total - 1) - inner.length)
    is_one_sided = stop >= group and first <= inner.total - group
    window = window._replace(
        pads_by_half=window.is_padded and is_one_sided and padding <= window.span // 2,
        carries=carries,
        permutes=permutes_taps(problem),
    )
    interior = Interior(group * has_left, inner.total - group * has_right, last_group=stop - group)
    line_bytes = inner.span(segment + 4 * group) * pixel_bytes + _SLACK
    own = BlockParameters(segment, line_bytes, interior)
    spec = PoolSpec(reduction, lanes, window)
    scratch = (math.prod(window.heights) + 1) * line_bytes
    tasks = _tasks(problem, window, segment)
    return problem.launch("small_windows.pool_rows", spec, own, tasks, scratch, _effort(window))


def pairs(problem: Problem) -> Launch:
    reduction, lanes, channels = _reduction(problem), _pair_lanes(problem), problem.channels
    window, group = _unrolled(problem, channels), lanes // channels
    longest = _SEGMENT_BYTES // (2 * channels * reduction.source.itemsize)
    segment = even_tile(problem.windows[-1].total, longest, group)
    spec = PoolSpec(reduction, lanes, window)
    tasks = _tasks(problem, window, segment)
    return problem.launch("small_windows.pool_pairs", spec, BlockParameters(segment, 0), tasks)


def _pair_lanes(problem: Problem) -> int:
    lanes = problem.target.lanes(problem.options.source.bits)
    return lanes_within(lanes, problem.windows[-1].total * problem.channels)


def _is_small(problem: Problem, longest_stride: int) -> bool:
    inner = problem.windows[-1]
    if not all(windows.is_sliding for windows in problem.windows) or inner.step > longest_stride:
        return False
    if any(windows.dilation > 1 for windows in problem.windows):
        is_counted = problem.options.kind == "avg" and problem.uniform_count is None
        is_sparse = any(windows.dilation > 4 for windows in problem.windows)
        if is_counted or is_sparse or problem.options.index_type:
            return False
    if math.prod(w.size for w in problem.windows) > _MOST_CELLS or inner.size > 9:
        return False
    reduction = _reduction(problem)
    if not reduction.has_padding_cell and any(w.is_padded for w in problem.windows[:-1]):
        return False  # A line of padding is read as cells.
    return problem.may_bake_windows and reduction.is_cheap


def _reduction(problem: Problem) -> AccumulatorSpec:
    depth = math.prod(windows.size for windows in problem.windows).bit_length() + 1
    reduction, inner = problem.reduction(depth, bakes_count=True), problem.windows[-1]
    is_plain_sum = reduction.kind == "sum" and reduction.parts == 1 and reduction.accumulator == F32
    # How many elements lie side by side, without a shuffle between their load and their store.
    width = problem.channels if problem.channels > FEW_CHANNELS else inner.total * (inner.step == 1)
    is_bfloat16 = reduction.source == reduction.result == BF16
    return reduction._replace(is_unzipped=is_plain_sum and is_bfloat16 and width >= 16)


def _row_lanes(problem: Problem) -> tuple[int, int]:
    """The lanes, and the fewest pixels that fill whole vectors of them."""
    channels, widest = problem.channels, _reduction(problem).lanes(problem.target)
    lanes = lanes_within(widest, row_room(problem))
    # Skip 256 bits on AVX-512: each width costs a compile for each number of channels.
    if channels > 1 and problem.target.vector_bits > 256 and 2 * lanes == widest:
        lanes //= 2
    return lanes, math.lcm(lanes, channels) // channels


def _unrolled(problem: Problem, channels: int) -> Unrolled:
    (*outer, inner), reduction = problem.windows, _reduction(problem)
    is_padded = any(windows.is_padded for windows in problem.windows)
    # Padding can reread the nearest real cell only without dilation, when that is in the window.
    rereads = reduction.is_idempotent and all(w.dilation == 1 for w in problem.windows)
    # The hardware's prefetcher loses track of lines that share a page.
    line_bytes = problem.pooled[-2].source_step * reduction.source.itemsize if outer else 0
    has_short_lines = bool(outer) and line_bytes <= _SHORT_LINE_BYTES
    prefetches: Literal["together", "each"] | None = None
    if has_short_lines and (inner.step > 1 or not channels):
        prefetches = "together"
    elif outer and not has_short_lines and all(w.size <= w.step for w in problem.windows):
        prefetches = "each"
    block, block_stride = 1, 1
    is_light = reduction.parts == 1 or (reduction.missing and not reduction.index_type)
    if outer and outer[-1].step <= 2 and outer[-1].dilation == 1 and is_light:
        # Group output lines to share input lines or, when they are short, the loop's overhead.
        wanted = 4 if outer[-1].step == inner.step == 1 else 2
        gains = outer[-1].size > outer[-1].step or (channels and has_short_lines)
        if gains and wanted <= outer[-1].total and outer[-1].size >= outer[-1].step:
            block, block_stride = wanted, outer[-1].step
    sizes = tuple(windows.size for windows in problem.windows)
    masks = is_padded and not rereads
    along_line = inner.step, inner.dilation
    return Unrolled(sizes, *along_line, is_padded, masks, block, block_stride, channels, prefetches)


def _tasks(problem: Problem, window: Unrolled, segment: int) -> int:
    *outer, inner = (windows.total for windows in problem.windows)
    outer[-1:] = [ceil_div(total, window.block) for total in outer[-1:]]
    return ceil_div(inner, segment) * problem.planes * math.prod(outer)


def _effort(window: Unrolled) -> int:
    return ceil_div(math.prod(window.sizes), 8)
