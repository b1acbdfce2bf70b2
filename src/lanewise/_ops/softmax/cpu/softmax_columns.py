"""Generates a softmax in which each lane has a row: across an outer axis, or on short rows.

A group of rows is read once, into a dense tile. There its lines cannot evict each other from the
cache, as they would at a stride that is a power of two.
"""

from __future__ import annotations

from lanewise._codegen.cpu.tasks import Kernel
from lanewise._ir import Value, Variable, maximum
from lanewise._ops.softmax.cpu.groups import each_group
from lanewise._ops.softmax.cpu.sizing import ColumnsSpec, Parameters
from lanewise._ops.softmax.cpu.tile import Tile
from lanewise._ops.softmax.math import Sums, Values, formula_for, least_peak


@Kernel.generator
def generate(k: Kernel, spec: ColumnsSpec) -> None:
    formula, working = formula_for(spec.stage), spec.stage.working
    lanes = spec.vectors * k.target.lanes(working.bits)
    p: Parameters = k.read(k.slots)._replace(group=lanes)
    length = k.constant(spec.length) if spec.length else p.along.length
    tiles = [Tile(k, spec, length) for _ in spec.stage.inputs]

    def line(at: Value) -> Values:
        return [tile.load(at) for tile in tiles]

    with each_group(k, spec.stage, p) as group:
        for tile, rows in zip(tiles, group.inputs, strict=True):
            tile.read(rows, group.size)
        reference: Values = ()
        if formula.reference:
            peak = Variable(least_peak(k, working, lanes))
            with k.loop(0, length) as at:
                peak.value = maximum(tiles[0].load(at), peak.value)
            reference = formula.reference(peak.value)
        if formula.terms:
            running = Sums([k.constant(0, working, lanes)] * formula.sums)
            with k.loop(0, length) as at:
                # This pass has the most to compute, so memory is kept busy meanwhile.
                for rows in (*(x.at(lanes) for x in group.inputs), *group.results):
                    tiles[0].prefetch(rows, at)
                running.add(terms := formula.terms(reference, line(at)))
                if formula.keeps_terms:
                    tiles[0].store(at, terms[0])
                running.carry_at(at)
            sums: Values = running.values
        else:
            sums = group.read_summaries(lanes)
        factors = formula.factors(reference, sums)
        if result := formula.result:
            tiles[0].write(group.results[0], group.size, lambda at: result(factors, line(at)))
        else:
            group.write_summaries(factors)
