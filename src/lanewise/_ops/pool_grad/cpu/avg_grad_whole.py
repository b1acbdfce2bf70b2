"""Generates `spread_whole`: the gradient of a global average, one value for all of a plane."""

from __future__ import annotations

from lanewise._codegen.cpu.cells import Source
from lanewise._codegen.cpu.tasks import Kernel, prefetch_stores, tiles
from lanewise._ir import Value, convert, minimum
from lanewise._ops.pool_grad.cpu.sizing import WholeParameters, WholeSpec


@Kernel.generator
def generate(k: Kernel, spec: WholeSpec) -> None:
    p: WholeParameters = k.read(k.slots)
    (*others, batch), channels, lanes = p.batch, p.channels, spec.lanes
    dy, dx = (Source(k.array(slot), spec.dtype) for slot in (0, 1))
    divisor = convert(p.divisor, spec.accumulator)

    def share(gradient: Value) -> Value:
        # Adding zero turns -0 into 0, as the general kernel's sum does.
        return convert(convert(gradient, spec.accumulator) / divisor + 0.0, spec.dtype)

    def store(place: Source, value: Value) -> None:
        prefetch_stores(place.pointer, value.lanes * spec.dtype.itemsize)
        place.store(value)

    totals = [axis.total for axis in others]
    grid = [*totals, tiles(batch.total, p.planes), tiles(p.cells, p.segment)]
    with k.tasks(grid) as (*indices, group, index):
        for axis, at in zip(others, indices, strict=True):
            dy, dx = dy.at(at * axis.result_step), dx.at(at * axis.source_step)
        first = index * p.segment
        last = minimum(first + p.segment, p.cells)
        with k.loop(group * p.planes, minimum((group + 1) * p.planes, batch.total)) as plane:
            source, result = dy.at(plane * batch.result_step), dx.at(plane * batch.source_step)
            if spec.has_channels:
                top = result.at(first * p.cell_step)
                with k.overlapping_loop(0, channels, lanes, channels - lanes) as channel:
                    top.at(channel).store(share(source.at(channel).load(lanes)))
                with k.loop(first + 1, last) as cell:
                    pixel, wide = result.at(cell * p.cell_step), 4 * lanes
                    done = channels // wide * wide
                    with k.loop(0, done, wide) as channel:
                        store(pixel.at(channel), top.at(channel).load(wide))
                    with k.overlapping_loop(done, channels, lanes, channels - lanes) as channel:
                        store(pixel.at(channel), top.at(channel).load(lanes))
            else:
                vector = share(source.load(1)).splat(lanes)
                with k.loop(first, last - lanes, lanes) as cell:
                    store(result.at(cell), vector)
                result.at(last - lanes).store(vector)
