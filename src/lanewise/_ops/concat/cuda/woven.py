"""Generates `concat` and `split` of narrow pieces, which are interleaved in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise._codegen.cuda.kernel import Kernel
from lanewise._core.dtypes import integer
from lanewise._ir import Value, pack, split
from lanewise._ir.grid import Memory
from lanewise._ops.concat.cuda.sizing import InterleaveParameters, InterleaveSpec
from lanewise._runtime.grid import THREADS, WIDEST


@Kernel.generator
def generate(k: Kernel, spec: InterleaveSpec) -> None:
    p: InterleaveParameters = k.parameters
    with k.phase() as thread:
        number = k.block * THREADS + thread
        grouped, single = k.branch(number < p.groups, usually=True)
        with grouped:
            _move(spec, p.grouped, number * spec.group, spec.group)
        with single, k.when((row := number + p.groups * (spec.group - 1)) < p.rows):
            _move(spec, p.single, row, 1)


def _move(spec: InterleaveSpec, places: Sequence[Memory], first: Value, rows: int) -> None:
    unit = math.gcd(4, *spec.widths)
    dtype, lanes = integer(8 * unit, signed=False), WIDEST // unit if rows > 1 else 1
    # Each array, and the piece, row and column of each of its elements here.
    columns = [[(n, at) for at in range(0, width, unit)] for n, width in enumerate(spec.widths)]
    whole, *parts = (
        (place + first * (unit * len(line)), [(row, *at) for row in range(rows) for at in line])
        for place, line in zip(places, [[at for c in columns for at in c], *columns], strict=True)
    )
    sources, results = ([whole], parts) if spec.is_split else (parts, [whole])
    held: dict[tuple[int, ...], Value] = {}
    for place, names in sources:
        for at in range(0, len(names), lanes):
            vector = (place + at * unit).load(dtype, lanes)
            held.update(zip(names[at:], split(vector, 1), strict=False))
    for place, names in results:
        for at in range(0, len(names), lanes):
            (place + at * unit).store(pack([held[name] for name in names[at : at + lanes]]))
