"""Sizes the kernels that unroll a whole window: `pixels`, `rows` and `pairs`."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.dtypes import BF16, F32
from lanewise._core.geometry import Windows
from lanewise._core.reduction import Reduction
from lanewise._cpu.pooling.problem import FEW_CHANNELS, Problem
from lanewise._cpu.sizing import even_tile, lanes_within
from lanewise._runtime.recipe import Launch

_SEGMENT_BYTES = 32 << 10
_SHORT_LINE_BYTES = 8 << 10
_MOST_CELLS = 27
_SLACK = 128  # Lines are filled a whole vector at a time.


class Unrolled(NamedTuple):
    sizes: tuple[int, ...]
    stride: int  # Of the innermost pooled axis, as is the dilation.
    dilation: int
    is_padded: bool
    masks_padding: bool  # If not, the nearest real cell is read again in its place.
    block: int  # Neighbouring output lines that share their input lines.
    block_stride: int
    channels: int  # 0 where they are not baked in.
    # Short lines are read ahead "together", in memory order; long ones "each" by itself.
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
    def strays(self) -> bool:
        """Whether whole vectors, loaded along a line, can reach past its ends."""
        return self.is_padded or (self.stride > 1 and self.span % self.stride > 0)

    @property
    def skims(self) -> bool:
        """Whether `stride` taps of each window, and all of one at the end, are every cell."""
        return self.dilation == 1 and self.sizes[-1] > self.stride


def fits_pixels(problem: Problem) -> bool:
    pixel_bytes = problem.pooled[-1].source_step * problem.statistic.source.itemsize
    is_wide = problem.channels > FEW_CHANNELS
    is_short = max(pixel_bytes, problem.channels) <= _SEGMENT_BYTES
    return is_wide and is_short and _is_small(problem, longest_stride=9)


def fits_rows(problem: Problem) -> bool:
    if problem.channels > FEW_CHANNELS or not _is_small(problem, longest_stride=4):
        return False
    inner, (lanes, group) = problem.windows[-1], _row_lanes(problem)
    first, stop = _inside(inner)
    has_room = stop - first >= group or inner.total <= 2 * group
    return (
        lanes >= 2 and group <= inner.total and has_room and max(first, inner.total - stop) <= group
    )


def fits_pairs(problem: Problem) -> bool:
    inner, source = problem.windows[-1], problem.statistic.source
    if problem.channels not in (1, 2, 4) or not _is_small(problem, longest_stride=2):
        return False
    if (inner.extent, inner.step) != (2, 2) or any(w.is_padded for w in problem.windows):
        return False
    reduction = _reduction(problem)
    is_plain_sum = reduction.kind == "sum" and reduction.parts == 1 and not reduction.quantized
    widens = reduction.accumulator.bits == 2 * source.bits <= 32
    is_paired = source == BF16 or not source.is_float
    fills_a_vector = _pair_lanes(problem) * source.bits >= 128
    return is_plain_sum and widens and is_paired and fills_a_vector


def permutes_taps(problem: Problem) -> bool:
    """Whether `rows` loads only the ends of a window, and shuffles the other taps out of them."""
    reduction, inner, target = _reduction(problem), problem.windows[-1], problem.target
    if inner.step > 1 or reduction.index_type or reduction.is_unzipped:
        return False
    bits = reduction.accumulator.bits
    block = min(target.shuffle_block(bits), _row_lanes(problem)[0])
    # One shuffle in three taps pays only for wide loads, which often straddle two cache lines.
    least = 3 if target.vector_bits > 128 and bits == reduction.source.bits else 4
    return inner.size >= least and (inner.extent - 1) * problem.channels <= block


def row_room(problem: Problem) -> int:
    """The most lanes that a line of results can fill. Three channels take three vectors at once."""
    total = problem.windows[-1].total
    return total if problem.channels == 3 else total * problem.channels


def pixels(problem: Problem) -> Launch:
    reduction, (inner, source_step, result_step, _) = _reduction(problem), problem.pooled[-1]
    window = _unrolled(problem, channels=0)
    lanes = problem.channel_lanes(
        reduction, in_pairs=window.block == 4 or window.prefetches == "each"
    )
    pixel_bytes = max(source_step, problem.channels) * reduction.source.itemsize
    segment = even_tile(inner.total, 4 * _SEGMENT_BYTES // (pixel_bytes * inner.step))
    first, stop = _inside(inner)
    stop = min(stop, inner.total - (window.skims and problem.screen))
    is_flat = (
        not reduction.index_type
        and inner.step == 1
        and source_step == result_step == problem.channels
    )
    line_bytes = inner.span(segment) * pixel_bytes + _SLACK
    words = (segment, line_bytes, first, stop, is_flat)
    spec, scratch = problem.spec(reduction, lanes, window), line_bytes * window.masks_padding
    return problem.launch(
        "pixels", spec, words, _tasks(problem, window, segment), scratch, _effort(window)
    )


def rows(problem: Problem) -> Launch:
    reduction, inner, (lanes, group) = _reduction(problem), problem.windows[-1], _row_lanes(problem)
    window = _unrolled(problem, problem.channels)
    pixel_bytes = problem.channels * reduction.source.itemsize
    segment = even_tile(inner.total, _SEGMENT_BYTES // (pixel_bytes * inner.step), group)
    first, stop = _inside(inner)
    # Where floats become keys, a NaN's position is coded, and cannot be moved to the next group.
    has_keys = reduction.index_type and reduction.source.is_float and not problem.screen
    carries = (inner.size, inner.step, inner.dilation, problem.channels) == (3, 2, 1, 1)
    carries = carries and not has_keys
    is_tight = stop - first < group
    has_right = (stop < inner.total or is_tight) and group < inner.total
    if carries and not window.masks_padding:
        has_left = inner.offset < -1 or is_tight
    else:
        has_left = first > 0 or is_tight or (window.skims and problem.screen)
    padding = max(-inner.offset, inner.stop(inner.total - 1) - inner.length)
    is_one_sided = stop >= group and first <= inner.total - group
    window = window._replace(
        pads_by_half=window.is_padded and is_one_sided and padding <= window.span // 2,
        carries=carries,
        permutes=permutes_taps(problem),
    )
    middle = (group * has_left, inner.total - group * has_right, stop - group)
    line_bytes = inner.span(segment + 4 * group) * pixel_bytes + _SLACK
    words = (segment, line_bytes, *middle)
    spec = problem.spec(reduction, lanes, window)
    scratch = (math.prod(window.heights) + 1) * line_bytes
    return problem.launch(
        "rows", spec, words, _tasks(problem, window, segment), scratch, _effort(window)
    )


def pairs(problem: Problem) -> Launch:
    reduction, lanes, channels = _reduction(problem), _pair_lanes(problem), problem.channels
    window, group = _unrolled(problem, channels), lanes // channels
    longest = _SEGMENT_BYTES // (2 * channels * reduction.source.itemsize)
    segment = even_tile(problem.windows[-1].total, longest, group)
    spec = problem.spec(reduction, lanes, window)
    return problem.launch("pairs", spec, (segment, 0), _tasks(problem, window, segment))


def _pair_lanes(problem: Problem) -> int:
    lanes = problem.target.lanes(problem.statistic.source.bits)
    return lanes_within(lanes, problem.windows[-1].total * problem.channels)


def _is_small(problem: Problem, longest_stride: int) -> bool:
    inner = problem.windows[-1]
    if not all(windows.is_sliding for windows in problem.windows) or inner.step > longest_stride:
        return False
    if any(windows.dilation > 1 for windows in problem.windows):
        is_counted = problem.statistic.kind == "avg" and problem.uniform_count is None
        if (
            is_counted
            or problem.statistic.index_type
            or any(windows.dilation > 4 for windows in problem.windows)
        ):
            return False
    if math.prod(w.size for w in problem.windows) > _MOST_CELLS or inner.size > 9:
        return False
    return problem.may_bake_windows and _reduction(problem).is_light


def _reduction(problem: Problem) -> Reduction:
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
    # Each width is a kernel for each number of channels: 512 bits replace 256 rather than add one.
    if channels > 1 and problem.target.vector_bits > 256 and 2 * lanes == widest:
        lanes //= 2
    return lanes, math.lcm(lanes, channels) // channels


def _inside(windows: Windows) -> tuple[int, int]:
    """The range of windows that touch no padding."""
    first = max(pieces(-windows.offset, windows.step), 0)
    stop = (windows.length - windows.extent - windows.offset) // windows.step + 1
    return min(first, windows.total), max(min(stop, windows.total), 0)


def _unrolled(problem: Problem, channels: int) -> Unrolled:
    (*outer, inner), reduction = problem.windows, _reduction(problem)
    is_padded = any(windows.is_padded for windows in problem.windows)
    # Only without dilation is the nearest real cell sure to be in the window.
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
    if outer and outer[-1].step <= 2 and outer[-1].dilation == reduction.parts == 1:
        # Lines go together to share their input, or when short, their bookkeeping.
        wanted = 4 if outer[-1].step == inner.step == 1 else 2
        gains = outer[-1].size > outer[-1].step or (channels and has_short_lines)
        if gains and wanted <= outer[-1].total and outer[-1].size >= outer[-1].step:
            block, block_stride = wanted, outer[-1].step
    sizes = tuple(windows.size for windows in problem.windows)
    masks = is_padded and not rereads
    return Unrolled(
        sizes,
        inner.step,
        inner.dilation,
        is_padded,
        masks,
        block,
        block_stride,
        channels,
        prefetches,
    )


def _tasks(problem: Problem, window: Unrolled, segment: int) -> int:
    *outer, inner = (windows.total for windows in problem.windows)
    outer[-1:] = [pieces(total, window.block) for total in outer[-1:]]
    return pieces(inner, segment) * problem.planes * math.prod(outer)


def _effort(window: Unrolled) -> int:
    return pieces(math.prod(window.sizes), 8)
