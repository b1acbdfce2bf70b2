"""Generates `copy_strided` for many small pieces, whose strides and byte orders are in a table."""

from __future__ import annotations

from lanewise._codegen.cpu.tasks import Kernel, tiles
from lanewise._core.dtypes import DType, integer
from lanewise._ir import copy_bytes, maximum, minimum, select
from lanewise._ops.concat.cpu.sizing import STRIDED_RUN, StridedParameters
from lanewise._ops.concat.cpu.table import entries_within


@Kernel.generator
def generate(k: Kernel, spec: tuple[bool, DType]) -> None:
    p: StridedParameters = k.read(k.slots)
    (is_split, dtype), (first, last) = spec, k.integers
    itemsize, lanes = dtype.itemsize, 2 if dtype.kind == "complex" else 1
    word = integer(dtype.bits // lanes, signed=False)
    with entries_within(p.table, p.count, 5 + 2 * len(p.whole_steps), first, last) as entry:
        start, stop, offset, slot, swaps, *axes = entry
        (*lengths, length), steps = axes[::2], axes[1::2]
        grid = [*lengths, tiles(length, STRIDED_RUN)]
        own_tasks = maximum(first, start) - start, minimum(last, stop) - start
        with k.walk(*own_tasks, grid) as (*indices, run):
            whole, piece = k.array(p.whole_slot) + offset, k.array(slot)
            corner = [*indices, run * STRIDED_RUN]
            for index, whole_step, step in zip(corner, p.whole_steps, steps, strict=True):
                whole, piece = whole + index * whole_step, piece + index * step
            ends = [(whole, p.whole_steps[-1]), (piece, steps[-1])]
            (to, to_step), (source, source_step) = ends[::-1] if is_split else ends
            size = minimum(length - run * STRIDED_RUN, STRIDED_RUN)
            contiguous, scattered = k.branch(
                to_step.equals(itemsize) & source_step.equals(itemsize) & swaps.equals(0)
            )
            with contiguous:
                copy_bytes(to, source, size * itemsize)
            with scattered, k.loop(0, size) as index:
                bits = (source + index * source_step).load(word, lanes)
                if word.bits > 8:
                    bits = select(swaps > 0, bits.intrinsic("llvm.bswap"), bits)
                (to + index * to_step).store(bits)
