"""Generates `spread_planes`: `avg_pool_grad` on small planes, with the geometry in tables."""

from __future__ import annotations

from lanewise._codegen.cpu.cells import Source
from lanewise._codegen.cpu.tasks import Kernel
from lanewise._codegen.trees import sum_in_order
from lanewise._core.dtypes import I64, integer
from lanewise._ir import convert, load_before
from lanewise._ops.pool_grad.cpu.sizing import PlanesParameters, PlanesSpec


@Kernel.generator
def generate(k: Kernel, spec: PlanesSpec) -> None:
    p: PlanesParameters = k.read(k.slots)
    wide, lanes, flags = spec.accumulator, spec.lanes, integer(spec.accumulator.bits, signed=True)
    types = wide, I64, I64, I64, flags
    divisors, pairs, lines, columns, masks = map(Source, (p.tables + at for at in p.starts), types)
    dy, dx = (Source(k.array(slot), spec.dtype) for slot in (0, 1))
    dy_end, sums = dy.at(p.dy_extent).pointer, Source(k.scratch, wide)
    shares = sums.at(p.pair_count * p.pitch)

    with k.tasks([axis.total for axis in p.batch]) as indices:
        for axis, index in zip(p.batch, indices, strict=True):
            dy, dx = dy.at(index * axis.result_step), dx.at(index * axis.source_step)
        with k.loop(0, p.windows, lanes) as window:
            gradient = convert(load_before(dy.at(window).pointer, dy_end, spec.dtype, lanes), wide)
            # Adding zero turns -0 into 0, as the general kernel's sum does.
            shares.at(window).store(gradient / divisors.at(window).load(lanes) + 0.0)
        with k.loop(0, p.row, lanes) as at:
            shares.at(p.windows + at).store(k.constant(0, wide, lanes))
        with k.loop(0, p.row, lanes) as at, k.loop(0, p.pair_count) as pair:
            upper, lower = (shares.at(pairs.at(2 * pair + n).load(1) + at) for n in (0, 1))
            sums.at(pair * p.pitch + at).store(upper.load(lanes) + lower.load(lanes))
        with k.loop(0, p.column_count) as column:
            cell, first = (columns.at(2 * column + n).load(1) for n in (0, 1))
            covered = [
                masks.at((column * spec.taps + tap) * lanes).load(lanes) for tap in range(spec.taps)
            ]
            with k.loop(0, p.height) as line:
                taps = sums.at(lines.at(line).load(1) * p.pitch + first)
                terms = (
                    (taps.at(tap).load(1).view(flags) & mask).view(wide)
                    for tap, mask in enumerate(covered)
                )
                total = convert(sum_in_order(terms), spec.dtype)
                dx.at(line * p.line_step + cell).store(total)
