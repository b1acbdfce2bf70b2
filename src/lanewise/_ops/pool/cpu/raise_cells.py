"""Generates the first and last steps of `pool_powers`: a real power of each cell's magnitude."""

from __future__ import annotations

from lanewise._codegen.cpu.cells import Source
from lanewise._codegen.cpu.tasks import Kernel
from lanewise._core.dtypes import F64
from lanewise._ir import convert, minimum
from lanewise._ops.pool.cpu.powers_sizing import POWERS_IN_A_TASK, PowerParameters, PowerSpec
from lanewise._ops.pool.math.powers import short_power


@Kernel.generator
def generate(k: Kernel, spec: PowerSpec) -> None:
    p: PowerParameters = k.read(k.slots)
    source, result = Source(k.array(0), spec.source), Source(k.array(1), spec.result)
    start, stop = (task * POWERS_IN_A_TASK for task in k.integers)
    with k.overlapping_loop(start, minimum(stop, p.count), spec.lanes, p.count - spec.lanes) as at:
        magnitude = abs(convert(source.at(at).load(spec.lanes), F64))
        result.at(at).store(convert(short_power(magnitude, p.exponent), spec.result))
