"""Generates the pass that finds, for each tile of a scatter, the range of indices that it needs.

A pooling's indices sweep their plane, so a range is little more than the tile's own share.
"""

from __future__ import annotations

from lanewise._codegen.cuda.kernel import Kernel
from lanewise._codegen.trees import pairwise
from lanewise._core.dtypes import I64
from lanewise._ir import Value, convert, maximum, minimum, select, split
from lanewise._ops.unpool.cuda.indices import decode, report
from lanewise._ops.unpool.cuda.sizing import SURVEYED, ScatterParameters, ScatterSpec
from lanewise._runtime.grid import THREADS


@Kernel.generator
def generate(k: Kernel, spec: ScatterSpec) -> None:
    p: ScatterParameters = k.parameters
    team, size = spec.surveyors, k.index_type.itemsize
    pace = team // spec.planes
    lowest, highest = k.shared(THREADS * size), k.shared(THREADS * size)

    def segment_of(thread: Value) -> tuple[Value, Value]:
        """The group of planes, and the first of its indices."""
        number = k.block * (THREADS // team) + thread // team
        outer, segment, neighbour = k.coordinates(number, [None, p.segments, p.neighbours])
        return outer * p.neighbours + neighbour, segment * (SURVEYED * pace)

    with k.phase() as thread:
        group, first = segment_of(thread)
        plane = group * spec.planes + thread % spec.planes
        _, start, _, first_index = k.offsets(minimum(plane, p.plane_count - 1), p.batch)
        sources = [first + thread % team // spec.planes + n * pace for n in range(SURVEYED)]
        offsets = [k.offsets(minimum(s, p.source_count - 1), p.sources)[1] for s in sources]
        low, high = p.cell_count, k.index(-1)
        for index in [(p.indices + start + offset).load(spec.indices) for offset in offsets]:
            cell, is_valid = decode(k, p.numbering, index, first_index)
            report(k, p.numbering, index, ~is_valid)
            low = select(is_valid, minimum(low, cell), low)
            high = select(is_valid, maximum(high, cell), high)
        (lowest + thread * size).store(low)
        (highest + thread * size).store(high)

    with k.phase() as thread, k.when(thread < THREADS // team):
        group, first = segment_of(thread * team)
        low, high = (
            pairwise(split((found + thread * (team * size)).load(k.index_type, team), 1), extreme)
            for found, extreme in ((lowest, minimum), (highest, maximum))
        )
        stop = minimum(first + SURVEYED * pace, p.source_count)
        is_wanted = (high >= 0) & (group * spec.planes < p.plane_count)
        with k.when(is_wanted), k.loop(low // p.tile, high // p.tile + 1) as tile:
            # The words start as zeros, so the start is counted from the end.
            bounds_at = p.ranges + (group * p.tiles + tile) * 16
            bounds_at.update("umax", convert(p.source_count - first, I64))
            (bounds_at + 8).update("umax", convert(stop, I64))
