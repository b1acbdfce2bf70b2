"""Generates the copy of a tile with its padding, a thread for each cell."""

from __future__ import annotations

from functools import partial

from lanewise._codegen.cuda.kernel import Kernel
from lanewise._core.dtypes import DType
from lanewise._ir import Value
from lanewise._ops.pool.extend_sizing import ExtendedAxis, ExtendParameters
from lanewise._ops.pool.math.padding import source_offset
from lanewise._runtime.grid import THREADS


@Kernel.generator
def generate(k: Kernel, word: DType) -> None:
    p: ExtendParameters = k.parameters
    source, copy = p.places
    with k.phase() as thread:
        number = k.block * THREADS + thread
        with k.when(number < p.items):
            cells = k.coordinates(number, [axis.total for axis in p.axes])
            for axis, cell in zip(p.axes, cells, strict=True):
                source += source_offset(axis, cell, partial(_phase, axis))
            (copy + number * word.itemsize).store(source.load(word))


def _phase(axis: ExtendedAxis, number: Value) -> Value:
    number += axis.bias
    phase: Value = number - number // axis.period * axis.period
    return phase
