"""Generates the copy of a tile with its padding, a line at a time."""

from __future__ import annotations

from lanewise._codegen.cpu.tasks import Kernel, tiles
from lanewise._core.dtypes import U64, DType
from lanewise._ir import Value, Variable, copy_bytes, maximum, minimum, select
from lanewise._ops.pool.extend_sizing import RUN, ExtendedAxis, ExtendParameters
from lanewise._ops.pool.math.padding import source_offset


@Kernel.generator
def generate(k: Kernel, word: DType | None) -> None:
    """`word` is the type of a pixel, if that is a single element."""
    p: ExtendParameters = k.read(k.slots)
    (*outer, inner), size = p.axes, word.itemsize if word else p.pixel_bytes

    def offset(axis: ExtendedAxis, cell: Value) -> Value:
        def phase_of(number: Value) -> Value:
            near = select(number < 0, number + axis.period, number)
            phase = Variable(select(number < axis.period, near, number - axis.period))
            with k.when(phase.value.view(U64) >= axis.period.view(U64), rarely=True):
                phase.value = (number + axis.bias) % axis.period
            result: Value = phase.value
            return result

        return source_offset(axis, cell, phase_of)

    runs = tiles(inner.total, RUN)
    with k.tasks([runs, *(axis.total for axis in outer)]) as (run, *indices):
        source, line = k.array(0), k.constant(0)
        for axis, index in zip(outer, indices, strict=True):
            source, line = source + offset(axis, index), line * axis.total + index
        copy = k.array(1) + line * inner.total * size
        first, last = run * RUN, minimum(run * RUN + RUN, inner.total)
        # The cells inside the input are copied at once, if they are dense.
        start = minimum(maximum(-inner.origin, first), last)
        stop = maximum(minimum(inner.length - inner.origin, last), start)
        stop = select(inner.stride.equals(size), stop, start)
        inside = source + (start + inner.origin - inner.skipped) * size
        copy_bytes(copy + start * size, inside, (stop - start) * size)
        for side in ((first, start), (stop, last)):
            with k.loop(*side) as cell:
                to, pixel = copy + cell * size, source + offset(inner, cell)
                if word:
                    to.store(pixel.load(word))
                else:
                    copy_bytes(to, pixel, p.pixel_bytes)
