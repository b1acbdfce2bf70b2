"""Sizes the two kernels that unroll a small window: `pixels` and `rows`."""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise._core.reduction import Reduction
from lanewise._cpu.pooling.problem import (
    FEW_CHANNELS,
    Problem,
    even_tile,
    lanes_within,
    pieces,
)
from lanewise._runtime.recipe import Launch

_SEGMENT_BYTES = 32 << 10
_MOST_CELLS = 27
_SLACK = 64  # Clearing writes whole vectors.
_BLOCK = 4  # Neighbouring outputs that share their loads.


class Unrolled(NamedTuple):
    sizes: tuple[int, ...]
    stride: int  # Of the innermost pooled axis, as is the dilation.
    dilation: int
    is_padded: bool
    masks_padding: bool  # If not, the nearest real cell is read again in its place.
    block: int
    channels: int = 0  # Only `rows` bakes them in.


def fits_pixels(problem: Problem) -> bool:
    return problem.channels > FEW_CHANNELS and _is_small(problem, longest_stride=8)


def fits_rows(problem: Problem) -> bool:
    return problem.channels <= FEW_CHANNELS and _is_small(problem, longest_stride=4)


def pixels(problem: Problem) -> Launch:
    reduction, (*outer, inner) = _reduction(problem), problem.windows
    lanes = lanes_within(reduction.lanes(problem.target), problem.channels)
    block = _BLOCK if reduction.parts == 1 else 1
    elements = _SEGMENT_BYTES // reduction.source.itemsize
    channel_tile = even_tile(problem.channels, elements // _BLOCK, lanes)
    segment = even_tile(inner.total, 4 * elements // (channel_tile * inner.step), block)
    tasks = pieces(problem.channels, channel_tile) * pieces(inner.total, segment)
    tasks *= problem.planes * math.prod(windows.total for windows in outer)
    spec = problem.spec(reduction, lanes, _unrolled(problem, block))
    return problem.launch("pixels", spec, (channel_tile, segment), tasks, effort=_effort(problem))


def rows(problem: Problem) -> Launch:
    reduction, (*outer, inner) = _reduction(problem), problem.windows
    lanes, channels = reduction.lanes(problem.target), problem.channels
    group = math.lcm(lanes, channels) // channels
    slides = bool(outer) and outer[-1].size > 1 and outer[-1].step == outer[-1].dilation == 1
    block = _BLOCK if slides and inner.step == 1 and reduction.parts == 1 else 1
    pixel_bytes = channels * reduction.source.itemsize
    segment = even_tile(inner.total, _SEGMENT_BYTES // (pixel_bytes * inner.step), group)
    counts = [windows.total for windows in outer]
    counts[-1:] = [pieces(count, block) for count in counts[-1:]]
    tasks = pieces(inner.total, segment) * problem.planes * math.prod(counts)
    lines = math.prod(windows.size for windows in outer) * block
    line_bytes = inner.span(segment + 4 * group) * pixel_bytes + _SLACK
    spec = problem.spec(reduction, lanes, _unrolled(problem, block)._replace(channels=channels))
    words = (segment, line_bytes)
    return problem.launch("rows", spec, words, tasks, lines * line_bytes, _effort(problem))


def _is_small(problem: Problem, longest_stride: int) -> bool:
    inner = problem.windows[-1]
    if not all(windows.is_sliding for windows in problem.windows) or inner.step > longest_stride:
        return False
    if any(windows.dilation > 1 for windows in problem.windows):
        is_counted = problem.statistic.kind == "avg" and problem.uniform_count is None
        if is_counted or any(windows.dilation > 4 for windows in problem.windows):
            return False
    if math.prod(w.size for w in problem.windows) > _MOST_CELLS or inner.size > 9:
        return False
    return _reduction(problem).is_light


def _reduction(problem: Problem) -> Reduction:
    depth = math.prod(windows.size for windows in problem.windows).bit_length() + 1
    return problem.reduction(depth, bakes_count=True)


def _unrolled(problem: Problem, block: int) -> Unrolled:
    inner, sizes = problem.windows[-1], tuple(windows.size for windows in problem.windows)
    is_padded = any(windows.is_padded for windows in problem.windows)
    # Only without dilation is the nearest real cell sure to be in the window.
    rereads = _reduction(problem).is_idempotent and all(w.dilation == 1 for w in problem.windows)
    return Unrolled(sizes, inner.step, inner.dilation, is_padded, is_padded and not rereads, block)


def _effort(problem: Problem) -> int:
    return pieces(math.prod(windows.size for windows in problem.windows), 8)
