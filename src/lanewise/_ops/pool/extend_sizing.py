"""Sizes the kernels that copy a tile to scratch memory, with the padding of its `padding_mode`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cpu.sizing import cpu_launch
from lanewise._codegen.cuda.buffers import Buffer
from lanewise._core.counting import ceil_div
from lanewise._core.dtypes import integer
from lanewise._core.extension import Extension
from lanewise._core.layout import Layout
from lanewise._core.target import Target
from lanewise._runtime.grid import THREADS, Divisor, grid_launch, grid_program
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import SCRATCH, Program, Slot, Step

RUN = 1 << 14  # Pixels of a line in one of the CPU's tasks.


class ExtendedAxis(NamedTuple):
    """An `Extension` in one form for all modes: clamp, take the phase, and mirror."""

    total: Parameter  # Cells of the copy.
    stride: Parameter  # Of the source.
    origin: Parameter
    lowest: Parameter
    highest: Parameter
    length: Parameter
    period: Parameter
    mirror: Parameter
    skipped: Parameter
    bias: Parameter  # Whole periods, enough to make every cell's number positive.


class ExtendParameters(NamedTuple):
    axes: Sequence[ExtendedAxis]  # In the copy's memory order.
    pixel_bytes: Parameter = None  # On the CPU, the dense axes inside the last one.
    places: Parameter = None  # On a GPU, the source and the copy.
    items: Parameter = None


def configure(
    source: Layout, copy: Layout, extensions: Sequence[Extension | None], target: Target
) -> Program:
    """The program takes the source, and writes the copy at the start of scratch."""
    order = [axis for axis in copy.order if copy.shape[axis] > 1 or extensions[axis]]
    word, pixel_bytes = integer(source.dtype.bits, signed=False), source.dtype.itemsize
    while target.device == "cpu" and not extensions[order[-1]]:
        if source.strides[order[-1]] != pixel_bytes:
            break
        pixel_bytes *= copy.shape[order.pop()]
    axes = [_axis(copy.shape[a], source.strides[a], extensions[a]) for a in order]
    if target.device == "cpu":
        tasks = math.prod(axis.total for axis in axes[:-1]) * ceil_div(axes[-1].total, RUN)
        spec = word if pixel_bytes == word.itemsize else None
        parameters = ExtendParameters(axes, pixel_bytes)
        work = 2 * copy.nbytes + 32 * tasks
        launch = cpu_launch(f"{__package__}.cpu.extend", spec, parameters, target, tasks, work)
        return Program((Step(launch, (Slot(0), Slot(SCRATCH))),))
    cells = Buffer(0, source)
    places = cells.place(source.strides), Buffer(SCRATCH, copy).place([pixel_bytes])
    axes = [axis._replace(total=Divisor(axis.total), period=Divisor(axis.period)) for axis in axes]
    reach = max(cells.reach, copy.nbytes, *(2 * (axis.bias + axis.highest) for axis in axes))
    parameters = ExtendParameters(axes, None, places, copy.size)
    blocks, generator = ceil_div(copy.size, THREADS), f"{__package__}.cuda.extend"
    return grid_program([grid_launch(generator, word, parameters, blocks=blocks, reach=reach)])


def _axis(total: int, stride: int, extension: Extension | None) -> ExtendedAxis:
    extension = extension or Extension("edge", total, 0)
    mode, length, origin, skipped = extension
    limits = (0, length - 1) if mode == "edge" else (origin, origin + total)
    period, mirror = extension.period, extension.mirror
    bias = ceil_div(max(-origin, 0), period) * period
    return ExtendedAxis(total, stride, origin, *limits, length, period, mirror, skipped, bias)
