"""Sizes the kernel for modes. It takes every axis as it lies, with steps in bytes."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from lanewise._core.counting import pieces
from lanewise._core.dtypes import DType
from lanewise._core.geometry import Windows, unpooled
from lanewise._core.layout import Layout
from lanewise._core.pooling import Pooling
from lanewise._core.target import Target
from lanewise._cpu.sizing import even_tile, lanes_within
from lanewise._runtime.recipe import Launch, Recipe

SLOT_BYTES = 24  # Of the table of counts: a label, its count, and the window that it is for.
_MOST_COMPARED = 32  # Comparing all pairs of more cells takes too long to compile.
_LONGEST_STRIDE = 4
_TASK_CELLS = 1 << 16


class Compared(NamedTuple):
    """Windows that are few enough cells to compare all pairs, a vector of windows at a time."""

    lanes: int
    lines: int  # That a window has, across the innermost axis.
    taps: range  # Along it.
    stride: int


class Spec(NamedTuple):
    dtype: DType
    is_pooled: tuple[bool, ...]  # For each axis, outermost in memory first.
    compared: Compared | None


class _Axis(NamedTuple):
    windows: Windows
    source_step: int
    result_step: int


def configure(pooling: Pooling, result: Layout, target: Target, *, compares: bool) -> Launch | None:
    (source,) = pooling.inputs
    if source.is_swapped or result.is_swapped:
        return None
    every = list(map(_Axis, pooling.windows, source.strides, result.strides))
    axes = [every[a] for a in source.order if every[a].windows != unpooled(1)] or every[-1:]
    *outer, (inner, *inner_steps) = axes
    cells = math.prod(axis.windows.size for axis in axes)
    compared, offsets, inside = None, list[int](), _inside(inner)
    if compares:
        is_dense = inner_steps == [source.dtype.itemsize] * 2 and inner.step <= _LONGEST_STRIDE
        if not is_dense or cells > _MOST_COMPARED or inner.extent > 64 or len(inside) < 2:
            return None
        taps = (range(0, a.windows.extent, a.windows.dilation) for a in outer)
        offsets = [
            sum(cell * axis.source_step for cell, axis in zip(line, outer, strict=True))
            for line in itertools.product(*taps)
        ]
        lanes = lanes_within(target.lanes(source.dtype.bits), len(inside))
        compared = Compared(lanes, len(offsets), range(0, inner.extent, inner.dilation), inner.step)
        if max(map(abs, offsets)) >= 1 << 62:
            return None

    real_cells = math.prod(min(axis.windows.size, axis.windows.length) for axis in axes)
    slot_bits = (2 * min(real_cells, 1 << source.dtype.bits) + 1).bit_length()
    segment = even_tile(inner.total, _TASK_CELLS // max(real_cells, 1))
    words = [slot_bits, segment, inside.start, inside.stop]
    for axis in axes:
        words += (*axis.windows, axis.source_step, axis.result_step, 0)
    spec = Spec(source.dtype, tuple(not axis.windows.is_identity for axis in axes), compared)
    effort = 2 * source.dtype.itemsize if compared else 64
    return Launch(
        Recipe(f"{__package__}.generator", spec, target),
        (*words, *offsets),
        tasks=math.prod(axis.windows.total for axis in outer) * pieces(inner.total, segment),
        scratch_bytes=SLOT_BYTES << slot_bits,
        work=result.size * real_cells * effort,
    )


def _inside(windows: Windows) -> range:
    """The windows whose cells, rounded up to whole strides, are all in the input."""
    reach = pieces(windows.extent, windows.step) * windows.step
    first = min(max(pieces(-windows.offset, windows.step), 0), windows.total)
    stop = (windows.length - reach - windows.offset) // windows.step + 1
    return range(first, max(min(stop, windows.total), first))
