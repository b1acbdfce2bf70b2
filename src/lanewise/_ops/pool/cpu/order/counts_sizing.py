"""Sizes the mode that counts each window. Axes are not merged, and their steps are in bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._codegen.cpu.arrangement import Axis
from lanewise._codegen.cpu.sizing import cpu_launch, even_tile
from lanewise._core.counting import ceil_div
from lanewise._core.geometry import unpooled
from lanewise._dispatch.registry import Request
from lanewise._ops.pool.statistic import Gaps, Statistic
from lanewise._runtime.parameters import Parameter
from lanewise._runtime.program import Program, Step, in_order
from lanewise._runtime.recipe import Launch

SLOT_BYTES = 24  # One slot of the table: its window's number, a label and its count.
# The table starts at 384 KiB at most, and each retry makes it eight times larger.
_FIRST_SLOT_BITS, _GROWTH_BITS = 14, 3
_TASK_CELLS = 1 << 16


class CountSpec(NamedTuple):
    statistic: Statistic
    is_pooled: tuple[bool, ...]  # For each axis, outermost in memory first.
    may_fill: bool  # Whether to return status 1 when a window's labels half fill the table.


class CountParameters(NamedTuple):
    gaps: Gaps
    slot_bits: Parameter  # Log2 of the slots in the table of counts.
    segment: Parameter  # Outputs of a line in one task.
    axes: Sequence[Axis]


def bind(request: Request) -> Program | None:
    """Each retry has a larger table of counts."""
    pooling, result = request.operation, request.result
    (source,) = pooling.inputs
    if source.is_swapped or result.is_swapped:
        return None
    every = list(map(Axis, pooling.windows, source.strides, result.strides))
    axes = [every[a] for a in source.order if every[a].windows != unpooled(1)] or every[-1:]
    *outer, inner = (axis.windows.total for axis in axes)
    cells = math.prod(min(axis.windows.size, axis.windows.length) for axis in axes)
    most_bits = (2 * min(cells, 1 << source.dtype.bits) + 1).bit_length()
    sizes = [*range(_FIRST_SLOT_BITS, most_bits, _GROWTH_BITS), most_bits]
    segment = even_tile(inner, _TASK_CELLS // max(cells, 1))
    is_pooled = tuple(not axis.windows.is_identity for axis in axes)
    spec = CountSpec(Statistic.of(pooling.options), is_pooled, may_fill=len(sizes) > 1)
    gaps = Gaps.of(pooling.options, min(cells, 1 << 62))
    tasks = math.prod(outer) * ceil_div(inner, segment)
    module, work = f"{__package__}.counts", result.size * cells * 64

    def launch(bits: int) -> Launch:
        parameters = CountParameters(gaps, bits, segment, axes)
        return cpu_launch(module, spec, parameters, request.target, tasks, work, SLOT_BYTES << bits)

    first, *retries = map(launch, sizes)
    return Program((Step(first, in_order(2), tuple(retries)),))
