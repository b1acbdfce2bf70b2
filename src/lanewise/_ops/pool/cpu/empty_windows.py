"""Stores one value in every element of a strided array."""

from __future__ import annotations

from lanewise._codegen.cpu.tasks import Kernel
from lanewise._core.dtypes import DType
from lanewise._ir import convert
from lanewise._ops.pool.cpu.binding import FillParameters


@Kernel.generator
def generate(k: Kernel, word: DType) -> None:
    p: FillParameters = k.read(k.slots)
    with k.tasks(p.lengths[:-1]) as outer, k.loop(0, p.lengths[-1]) as inner:
        moves = zip((*outer, inner), p.strides, strict=True)
        (k.array(0) + sum(index * stride for index, stride in moves)).store(convert(p.bits, word))
