"""Sizes the gradient of an average whose windows are small enough to bake in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cuda import patch_sizing, window_sizing
from lanewise._codegen.cuda.buffers import Buffer
from lanewise._codegen.cuda.patch_sizing import Access, Patches, PatchPlanner, Registers
from lanewise._codegen.cuda.window_sizing import Counting
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import DType
from lanewise._core.geometry import Windows
from lanewise._runtime.grid import THREADS, WIDEST, Fixed, GridLaunch, grid_launch
from lanewise._runtime.parameters import Parameter

_MOST_TERMS, _MOST_DEPTH, _MOST_PERIOD, _MOST_READ = 32, 12, 16, 100


class Line(NamedTuple):
    length: int
    windows: Windows | None  # None if `dy` is only broadcast along it, or is as long.
    dy_stride: int
    dx_stride: int


class UnrolledGradSpec(NamedTuple):
    dtype: DType
    accumulator: DType
    lanes: int  # Channels in a thread.
    divides: bool  # Otherwise it multiplies by the divisor's reciprocal.


class UnrolledAxis(NamedTuple):
    counting: Counting | None
    dy_stride: Parameter
    dx_stride: Parameter


class UnrolledGradParameters(NamedTuple):
    dy: Parameter
    dx: Parameter
    axes: tuple[UnrolledAxis, ...]
    patches: Patches
    divisor: Parameter  # None if windows count differently.


def unrolls(windows: Sequence[Windows]) -> bool:
    """Whether the windows are small enough to bake in. Their sums then need only float32."""
    if not windows or not all(w.is_sliding for w in windows):
        return False
    terms = list(map(_terms, windows))
    is_short = math.prod(terms) <= _MOST_TERMS and sum(terms) <= _MOST_DEPTH
    # With dilation, each cell of a period may have windows of its own.
    read = math.prod(min(w.size, ceil_div(w.extent, w.step) + 1) for w in windows)
    return is_short and math.prod(w.step for w in windows) <= _MOST_PERIOD and read <= _MOST_READ


def divides(dtype: DType, terms: int) -> bool:
    """Whether to divide exactly. A reciprocal's error shows only in a lone, wide term."""
    return terms == 1 and dtype.bits > 16


def launch(
    lines: Sequence[Line], dy: Buffer, dx: Buffer, accumulator: DType, divisor: float | None
) -> GridLaunch:
    *outer, inner = lines
    size, windows = dx.dtype.itemsize, [line.windows for line in lines if line.windows]
    is_dense = inner.dy_stride == size, inner.dx_stride == size
    lanes = math.gcd(WIDEST // size, inner.length) if all(is_dense) and not inner.windows else 1
    patterns = [
        patch_sizing.gradient_pattern(x.windows)
        if x.windows
        else patch_sizing.plain_pattern(x.length)
        for x in lines
    ]
    if not inner.windows:
        patterns[-1] = patch_sizing.plain_pattern(inner.length, lanes)

    def access(is_dense: bool, length: int, moves: Sequence[int]) -> Access:
        return Access(size, is_dense * (math.gcd(WIDEST, length * size, *moves) // size))

    dy_moves, dx_moves = [x.dy_stride for x in outer], [x.dx_stride for x in outer]
    # Where windows count differently, their weights take registers too.
    held = accumulator.itemsize * (3 if divisor is None else 2) // 2
    planner = PatchPlanner(
        patterns,
        access(is_dense[0], patterns[-1].length, dy_moves),
        access(is_dense[1], inner.length, dx_moves),
        Registers(held, held),
    )
    lanes = planner.lanes

    def axis(number: int, line: Line) -> UnrolledAxis:
        counting = None
        if line.windows and divisor is None:
            full = planner.cells_within(number, *window_sizing.full_windows(line.windows))
            counting = window_sizing.counting(line.windows, full)
        return UnrolledAxis(counting, *(Fixed(s) if s == size else s for s in line[2:]))

    parameters = UnrolledGradParameters(
        dy.place([*dy_moves, lanes * planner.width * inner.dy_stride]),
        dx.place([*dx_moves, lanes * planner.stored * inner.dx_stride]),
        tuple(axis(*pair) for pair in enumerate(lines)),
        planner.parameters(),
        None if divisor is None else float(divisor),
    )
    padded = sum(
        (pattern.length + 2 * pattern.cells(8)[-1] + abs(pattern.origin)) * abs(line.dy_stride)
        for pattern, line in zip(patterns, lines, strict=True)
    )
    return grid_launch(
        f"{__package__}.spread_unrolled",
        UnrolledGradSpec(
            dx.dtype, accumulator, lanes, divides(dx.dtype, max(map(_terms, windows)))
        ),
        parameters,
        blocks=ceil_div(planner.items, THREADS),
        reach=max(padded, dx.reach, *map(window_sizing.reach, windows)),
    )


def _terms(windows: Windows) -> int:
    """The most windows that have a tap on one cell."""
    return ceil_div(windows.size, windows.step // math.gcd(windows.step, windows.dilation))
