"""Sizes concat and split of a few narrow pieces, such as colours, which are woven in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._core.counting import pieces
from lanewise._cuda.buffers import GENERATORS, Buffer
from lanewise._runtime.grid import THREADS, WIDEST, GridLaunch, Parameter, grid_launch

_MOST_HELD = 128  # Bytes in one thread.


class Spec(NamedTuple):
    is_split: bool
    widths: tuple[int, ...]  # Bytes of each piece in a row.
    group: int  # Rows, of which every piece has whole vectors.


class Parameters(NamedTuple):
    """Places are of the whole array, and then of the pieces."""

    grouped: tuple[Parameter, ...]
    single: tuple[Parameter, ...]  # For the rows after the last group, which take a thread each.
    groups: Parameter
    rows: Parameter


def woven_launch(
    is_split: bool, whole: Buffer, parts: Sequence[Buffer], widths: Sequence[int], rows: int
) -> GridLaunch | None:
    """Every array must be dense rows. None if the pieces are whole vectors already, or too wide."""
    group = WIDEST // math.gcd(WIDEST, *widths)
    if group == 1 or group * sum(widths) > _MOST_HELD:
        return None
    arrays = list(zip((whole, *parts), (sum(widths), *widths), strict=True))
    parameters = Parameters(
        tuple(array.place(()) for array, _ in arrays),
        tuple(array.place([width]) for array, width in arrays),
        rows // group,
        rows,
    )
    return grid_launch(
        f"{GENERATORS}.woven",
        Spec(is_split, tuple(widths), group),
        parameters,
        blocks=pieces(sum(divmod(rows, group)), THREADS),
        reach=whole.reach,
    )
