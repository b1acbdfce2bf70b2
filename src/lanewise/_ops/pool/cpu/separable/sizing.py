"""Sizes the kernels that pool one axis at a time, a tile at a time, in scratch memory.

They differ in what their lanes are: `channels`, whole `planes`, or neighbours along `lines`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS
from lanewise._codegen.cpu.sizing import even_tile, round_up
from lanewise._core.counting import ceil_div
from lanewise._core.geometry import Windows
from lanewise._ops.pool.cpu.problem import TABLE_ENTRY_BYTES, PoolSpec, Problem
from lanewise._ops.pool.cpu.runs.sizing import run_depth, run_loads, run_scratch
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.recipe import Launch

_TILE_BYTES = 24 << 10
_LARGE_TILE_BYTES = 1 << 20  # Above this, rereading the overlap beats a larger tile.
_SHARED_CHANNEL_BYTES = 512
_PLANES_BYTES = 96 << 10
_WIDE_PLANES_BYTES = 60 << 10  # Above this, half as many planes at once fit L1 better.
_CACHED_BYTES = 12 << 20  # Inputs below this are not prefetched: it costs more than it saves.


class ShortWindows(NamedTuple):
    """Windows that are short enough along every axis to be unrolled."""

    windows: tuple[tuple[int, int], ...]  # Size and stride.
    # Outputs per block: in the main loop, then in the remainder.
    blocks: tuple[tuple[int, ...], ...]
    centres_cover: bool  # Whether the NaN check needs only each window's central taps.
    masks_padding: bool  # Otherwise padding rereads the nearest real cell.


class Separable(NamedTuple):
    # For each axis, whether windows share partial results. Otherwise each is reduced by itself.
    shares: tuple[bool, ...]
    short: ShortWindows | None
    channels: int = 0  # Baked in unless they are the lanes.
    stride: int = 0  # For `lines`: the stride, if a shuffle can apply it, or else 0.
    prefetches: bool = False  # Whether `planes` reads ahead.


class TileParameters(NamedTuple):
    tile: Parameter  # Outputs along each pooled axis. None for whole planes.
    width: Parameter  # Of a line in scratch memory, in elements.
    elements: Parameter  # In each of the two buffers.


def fits_planes(problem: Problem) -> bool:
    if problem.channels > FEW_CHANNELS:
        return False
    source_step = result_step = problem.channels
    for axis in reversed(problem.pooled):
        windows = axis.windows
        if windows.length > 1 and axis.source_step != source_step:
            return False
        if windows.total > 1 and axis.result_step != result_step:
            return False
        source_step, result_step = source_step * windows.length, result_step * windows.total
    problem = _for_planes(problem)
    lanes = problem.reduction(_planes_depth(problem)).lanes(problem.target)
    return _stage_bytes(problem) <= _PLANES_BYTES and problem.batch[-1].windows.total >= lanes


def fits_lines(problem: Problem) -> bool:
    inner = problem.windows[-1]
    lanes = problem.target.lanes(problem.options.source.bits)
    if problem.channels > FEW_CHANNELS or inner.length * problem.channels < lanes:
        return False
    return doubles(inner) or inner.dilation == 1


def doubles(windows: Windows) -> bool:
    """Whether to use doubling. It computes a window at every cell, so most must be wanted."""
    if not windows.is_sliding or windows.extent > 4 * windows.length + 64:
        return False
    return windows.dilation > 1 or windows.size > (1 if windows.step <= 4 else 8) * windows.step


def channels(problem: Problem) -> Launch:
    short = _short(problem, problem.windows, if_shared=True)
    problem = problem if short else problem.narrowed_for_channels()
    shares = tuple(bool(short) or _scans(windows) for windows in problem.windows)
    reduction = problem.reduction(_short_depth(short) if short else _gather_depth(problem.windows))
    lanes = problem.channel_lanes(reduction, in_pairs=bool(short))
    # Take few channels when axes share work, so they stay in cache; otherwise read long runs.
    uses_scratch = not (short and len(shares) == 1)
    width = _SHARED_CHANNEL_BYTES if any(shares) and uses_scratch else _TILE_BYTES
    channel_tile = even_tile(problem.channels, max(width // reduction.state_bytes, lanes), lanes)
    tile = _tile(problem, shares, lambda tile: _traffic(problem, shares, tile, channel_tile))
    elements = math.prod(map(_held, problem.windows, shares, tile)) * channel_tile * uses_scratch
    tasks = _tile_count(problem, tile) * problem.planes * ceil_div(problem.channels, channel_tile)
    scratch = 2 * elements * reduction.state_bytes + _table_bytes(tile)
    spec = PoolSpec(reduction, lanes, Separable(shares, short))
    own = TileParameters(tile, channel_tile, elements)
    effort, loads = _effort(problem.windows), _loads(problem.windows, shares)
    return problem.launch("separable.pool_channels", spec, own, tasks, scratch, effort, loads)


def planes(problem: Problem) -> Launch:
    problem = _for_planes(problem)
    reduction = problem.reduction(_planes_depth(problem))
    lanes, totals = reduction.lanes(problem.target), [w.total for w in problem.windows]
    elements = (_largest_stage(problem) + lanes) * lanes
    last = problem.batch[-1].windows.total
    tasks = problem.planes // last * ceil_div(last, lanes)
    scratch = 2 * elements * reduction.state_bytes + _table_bytes(totals)
    scratch += 8 * (_largest_stage(problem) + max(lanes, 16))  # For counts, or positions.
    cells = problem.planes * problem.channels * math.prod(w.length for w in problem.windows)
    strategy = Separable(
        tuple(map(_overlaps, problem.windows)),
        _short(problem, problem.windows),
        problem.channels,
        prefetches=cells * reduction.source.itemsize > _CACHED_BYTES,
    )
    spec = PoolSpec(reduction, lanes, strategy)
    own = TileParameters(None, None, elements)
    return problem.launch("separable.pool_planes", spec, own, tasks, scratch, 2)


def lines(problem: Problem) -> Launch:
    *outer, inner = problem.windows
    short = _short(problem, outer, if_shared=True)
    shares = (*(bool(short) or _scans(windows) for windows in outer), doubles(inner))
    depth = _short_depth(short) if short else _gather_depth(outer)
    depth += 3 * ceil_div(inner.size.bit_length(), 2) if shares[-1] else run_depth(problem)
    reduction = problem.reduction(depth)
    lanes, width = reduction.lanes(problem.target), problem.channels

    def pitch(outputs: int) -> int:
        cells = inner.span(outputs) if shares[-1] else min(inner.span(outputs), inner.length)
        return round_up(cells * width, lanes) + 2 * lanes

    def traffic(tile: Sequence[int]) -> int:
        return _traffic(problem, [False] if band else shares[:-1], tile[:-1], pitch(tile[-1]))

    # A single unrolled pass reads the input directly, so a tile one block high repeats no work.
    band = short.blocks[0][0] if short and len(outer) == 1 else 0
    outputs_of_32_vectors = max(ceil_div(32 * lanes * inner.scale, inner.step), 2)
    tile = _tile(problem, shares, traffic, outputs_of_32_vectors, band)
    tile[-1] = round_up(tile[-1], lanes) if tile[-1] < inner.total and shares[-1] else tile[-1]
    # Doubling reads up to a line ahead.
    elements = (math.prod(map(_held, outer, shares, tile)) + 1) * pitch(tile[-1]) + 8 * lanes
    scratch = 2 * elements * reduction.state_bytes + _table_bytes(tile)
    counts = tile[-1] * width + max(lanes, FEW_CHANNELS)
    scratch += run_scratch(reduction, lanes, width) + 8 * counts
    shuffles = inner.step == 1 or (inner.step in (2, 4) and width == 1)
    stride = inner.step * (shuffles and shares[-1])
    spec = PoolSpec(reduction, lanes, Separable(shares, short, width, stride))
    own = TileParameters(tile, pitch(tile[-1]), elements)
    tasks = _tile_count(problem, tile) * problem.planes
    read = ceil_div(inner.total, tile[-1]) * pitch(tile[-1]) // width
    along = read * (inner.size.bit_length() - 1) * 2 if shares[-1] else run_loads(inner)
    loads = _loads(outer, shares) * read + math.prod(w.total for w in outer) * along
    return problem.launch("separable.pool_lines", spec, own, tasks, scratch, _effort(outer), loads)


def _loads(axes: Sequence[Windows], shares: Sequence[bool]) -> int:
    return math.prod(
        w.length + w.total if shared else w.total * min(w.size, w.length)
        for w, shared in zip(axes, shares, strict=False)
    )


def _effort(axes: Sequence[Windows]) -> int:
    """Relative work per result. Dilated windows share none, and Ctrl-C relies on this estimate."""
    return 1 + math.prod(min(w.size, w.length) for w in axes if w.dilation > 1)


def _short(
    problem: Problem, axes: Sequence[Windows], if_shared: bool = False
) -> ShortWindows | None:
    reduction = problem.reduction(depth=1)
    if not (axes and reduction.is_cheap and problem.may_bake_windows) or len(axes) > 3:
        return None
    most = 8 if reduction.variance else 16  # Merging variances is slow, and a scan merges fewer.
    if not all(w.is_sliding and w.dilation == 1 and w.size <= most and w.step <= 4 for w in axes):
        return None
    # Passes that read the input directly gain only from overlap, and cannot track indices.
    if if_shared and (reduction.index_type or not any(w.size > w.step for w in axes)):
        return None
    masks = not reduction.is_idempotent and any(w.is_padded for w in axes)
    registers = reduction.lanes(problem.target) * reduction.state_bytes // problem.target.lanes(8)
    small = (4,) if registers <= 2 else (2,)
    blocks = tuple((8, 4) if w.size > 3 * w.step and registers <= 1 else small for w in axes)
    inner = axes[-1]
    centre = inner.offset + max(inner.size - inner.step, 0) // 2
    reaches_both_ends = centre <= 0 and centre + inner.total * inner.step >= inner.length
    covers = problem.assume_no_nan and reaches_both_ends
    return ShortWindows(tuple((w.size, w.step) for w in axes), blocks, covers, masks)


def _short_depth(short: ShortWindows) -> int:
    return sum((size - 1).bit_length() for size, _ in short.windows)


def _overlaps(windows: Windows) -> bool:
    return windows.is_sliding and windows.dilation == 1 and windows.size > 2 * windows.step


def _scans(windows: Windows) -> bool:
    """Whether to scan an axis. A scan goes through scratch, so few overlaps are better reread."""
    return _overlaps(windows) and windows.size > 3 * windows.step


def _gather_depth(axes: Sequence[Windows]) -> int:
    """The depth of additions: cell by cell in a scan, else four or eight lines at a time."""
    scanned = sum(min(w.size, w.length) for w in axes if _scans(w))
    *others, last = [1, *(min(w.size, w.length) for w in axes if not _scans(w))]
    chunks_of_last = last // 4 + min(last, 7).bit_length()
    return scanned + math.prod(others) * chunks_of_last + (1 if last > 3 else -1)


def _planes_depth(problem: Problem) -> int:
    if short := _short(problem, problem.windows):
        return _short_depth(short)
    return sum(min(windows.size, windows.length) for windows in problem.windows)


def _for_planes(problem: Problem) -> Problem:
    """Choose the vector width. Each costs a compile, so a kind of call mostly keeps to one."""
    reduction = problem.reduction(_planes_depth(problem))
    if reduction.source.bits < reduction.accumulator.bits == 64:
        return problem.narrowed()
    is_large = _stage_bytes(problem) > _WIDE_PLANES_BYTES
    is_left_to_rows = problem.may_bake_windows and problem.windows[-1].step == 2
    return problem.narrowed() if is_large and not is_left_to_rows else problem


def _stage_bytes(problem: Problem) -> int:
    reduction = problem.reduction(_planes_depth(problem))
    return _largest_stage(problem) * reduction.lanes(problem.target) * reduction.state_bytes


def _largest_stage(problem: Problem) -> int:
    return problem.channels * math.prod(max(w.length, w.total) for w in problem.windows)


def _held(windows: Windows, scans: bool, outputs: int) -> int:
    """How many entries of an axis the scratch memory holds."""
    return max(min(windows.span(outputs), windows.length), outputs) if scans else outputs


def _traffic(problem: Problem, shares: Sequence[bool], tile: Sequence[int], line: int) -> int:
    held = math.prod(map(_held, problem.windows, shares, tile))
    return held * line * max(problem.options.source.itemsize, 2)


def _tile(
    problem: Problem,
    shares: Sequence[bool],
    size_of: Callable[[Sequence[int]], int],
    least_inner: int = 1,
    band: int = 0,
) -> list[int]:
    """Choose the outputs per tile. Halve the outer axes first, until overlap would dominate."""
    tile = [windows.total for windows in problem.windows]
    for budget, windows_across in ((_TILE_BYTES, 4), (_LARGE_TILE_BYTES, 1)):
        for axis, windows in enumerate(problem.windows):
            least = ceil_div(windows_across * windows.extent, windows.step) if shares[axis] else 1
            least = band if band and axis == 0 else least
            least = max(least, least_inner) if axis == len(tile) - 1 else least
            while tile[axis] > least and size_of(tile) > budget:
                tile[axis] = max(tile[axis] // 2, least)
    # Split a large tile anyway, so that threads have tasks.
    for axis in range(len(tile) - (least_inner > 1)):
        spans = (min(w.span(t), w.length) for w, t in zip(problem.windows, tile, strict=True))
        if not shares[axis] and math.prod(spans) * problem.channels > _LARGE_TILE_BYTES // 16:
            tile[axis] = 1
    tile = [even_tile(w.total, size) for w, size in zip(problem.windows, tile, strict=True)]
    tile[0] = round_up(tile[0], band or 1)
    return tile


def _tile_count(problem: Problem, tile: Sequence[int]) -> int:
    return math.prod(ceil_div(w.total, size) for w, size in zip(problem.windows, tile, strict=True))


def _table_bytes(tile: Sequence[int]) -> int:
    return TABLE_ENTRY_BYTES * sum(tile)
