"""Copies pieces of any strides and byte order, in the whole array's memory order."""

from __future__ import annotations

from typing import Any

from lanewise._core.dtypes import I64, DType, integer
from lanewise._core.target import Target
from lanewise._cpu.pieces.sizing import STRIDED_RUN
from lanewise._cpu.pieces.table import entries_within
from lanewise._cpu.tasks import kernel_builder, tiles, walk
from lanewise._ir import maximum, minimum, select


def generate(spec: tuple[bool, DType, int], target: Target) -> Any:
    is_split, dtype, rank = spec
    itemsize = dtype.itemsize
    b = kernel_builder(target)
    (parameters, arrays, _), (first, last) = b.pointers, b.integers
    whole_slot, count, *whole_steps = ((parameters + 8 * n).load(I64) for n in range(2 + rank))
    lanes = 2 if dtype.kind == "complex" else 1
    word = integer(dtype.bits // lanes, signed=False)

    table = parameters + 8 * (2 + rank)
    with entries_within(table, count, 5 + 2 * rank, first, last) as (
        start,
        stop,
        offset,
        slot,
        swaps,
        *axes,
    ):
        (*lengths, length), steps = axes[::2], axes[1::2]
        grid = [*lengths, tiles(length, STRIDED_RUN)]
        with walk(maximum(first, start) - start, minimum(last, stop) - start, grid) as (
            *indices,
            run,
        ):
            whole, piece = (
                (arrays + 8 * whole_slot).load_pointer() + offset,
                (arrays + 8 * slot).load_pointer(),
            )
            for index, whole_step, step in zip(
                [*indices, run * STRIDED_RUN], whole_steps, steps, strict=True
            ):
                whole, piece = whole + index * whole_step, piece + index * step
            ends = [(whole, whole_steps[-1]), (piece, steps[-1])]
            (to, to_step), (source, source_step) = ends[::-1] if is_split else ends
            size = minimum(length - run * STRIDED_RUN, STRIDED_RUN)
            contiguous, scattered = b.branch(
                to_step.equals(itemsize) & source_step.equals(itemsize) & swaps.equals(0)
            )
            with contiguous:
                to.copy(source, size * itemsize)
            with scattered, b.loop(0, size) as index:
                bits = (source + index * source_step).load(word, lanes)
                if word.bits > 8:
                    bits = select(swaps > 0, bits.intrinsic("llvm.bswap"), bits)
                (to + index * to_step).store(bits)
    b.finish(0)
    return b.module
