"""Sizes the gradient of an average whose windows are small enough to bake in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.dtypes import DType
from lanewise._core.geometry import Windows
from lanewise._cuda import geometry
from lanewise._cuda.buffers import GENERATORS, Buffer
from lanewise._cuda.geometry import Counting
from lanewise._cuda.patches import Access, Patches, Patching, Registers, plain_comb, spreading_comb
from lanewise._runtime.grid import THREADS, WIDEST, Fixed, GridLaunch, Parameter, grid_launch

_MOST_TERMS, _MOST_DEPTH, _MOST_PERIOD, _MOST_READ = 32, 12, 16, 100


class Line(NamedTuple):
    length: int
    windows: Windows | None  # None if `dy` is only broadcast along it, or is as long.
    dy_stride: int
    dx_stride: int


class Spec(NamedTuple):
    dtype: DType
    accumulator: DType
    lanes: int  # Channels in a thread.
    divides: bool  # Otherwise it multiplies by the divisor's reciprocal.


class SpreadAxis(NamedTuple):
    counting: Counting | None
    dy_stride: Parameter
    dx_stride: Parameter


class Parameters(NamedTuple):
    dy: Parameter
    dx: Parameter
    axes: tuple[SpreadAxis, ...]
    patches: Patches
    divisor: Parameter  # None if windows count differently.


def unrolls(windows: Sequence[Windows]) -> bool:
    """Its sums are then short enough to need no wider type than float32."""
    if not windows or not all(w.is_sliding for w in windows):
        return False
    terms = list(map(_terms, windows))
    is_short = math.prod(terms) <= _MOST_TERMS and sum(terms) <= _MOST_DEPTH
    # With dilation, each cell of a period may have windows of its own.
    read = math.prod(min(w.size, pieces(w.extent, w.step) + 1) for w in windows)
    return is_short and math.prod(w.step for w in windows) <= _MOST_PERIOD and read <= _MOST_READ


def divides(dtype: DType, terms: int) -> bool:
    """A reciprocal's rounding would show only in a lone term that is not narrowed."""
    return terms == 1 and dtype.bits > 16


def launch(
    lines: Sequence[Line], dy: Buffer, dx: Buffer, accumulator: DType, divisor: float | None
) -> GridLaunch:
    *outer, inner = lines
    size, windows = dx.dtype.itemsize, [line.windows for line in lines if line.windows]
    is_dense = inner.dy_stride == size, inner.dx_stride == size
    lanes = math.gcd(WIDEST // size, inner.length) if all(is_dense) and not inner.windows else 1
    combs = [spreading_comb(x.windows) if x.windows else plain_comb(x.length) for x in lines]
    if not inner.windows:
        combs[-1] = plain_comb(inner.length, lanes)

    def access(is_dense: bool, length: int, moves: Sequence[int]) -> Access:
        return Access(size, is_dense * (math.gcd(WIDEST, length * size, *moves) // size))

    dy_moves, dx_moves = [x.dy_stride for x in outer], [x.dx_stride for x in outer]
    # Where windows count differently, their weights take registers too.
    held = accumulator.itemsize * (3 if divisor is None else 2) // 2
    patching = Patching(
        combs,
        access(is_dense[0], combs[-1].length, dy_moves),
        access(is_dense[1], inner.length, dx_moves),
        Registers(held, held),
    )
    lanes = patching.lanes

    def axis(number: int, line: Line) -> SpreadAxis:
        counting = None
        if line.windows and divisor is None:
            full = patching.cells_within(number, *geometry.full_windows(line.windows))
            counting = geometry.counting(line.windows, full)
        return SpreadAxis(counting, *(Fixed(s) if s == size else s for s in line[2:]))

    parameters = Parameters(
        dy.place([*dy_moves, lanes * patching.width * inner.dy_stride]),
        dx.place([*dx_moves, lanes * patching.stored * inner.dx_stride]),
        tuple(axis(*pair) for pair in enumerate(lines)),
        patching.parameters(),
        None if divisor is None else float(divisor),
    )
    padded = sum(
        (comb.length + 2 * comb.cells(8)[-1] + abs(comb.origin)) * abs(line.dy_stride)
        for comb, line in zip(combs, lines, strict=True)
    )
    return grid_launch(
        f"{GENERATORS}.spread_unrolled",
        Spec(dx.dtype, accumulator, lanes, divides(dx.dtype, max(map(_terms, windows)))),
        parameters,
        blocks=pieces(patching.items, THREADS),
        reach=max(padded, dx.reach, *map(geometry.reach, windows)),
    )


def _terms(windows: Windows) -> int:
    """The most windows that have a tap on one cell."""
    return pieces(windows.size, windows.step // math.gcd(windows.step, windows.dilation))
