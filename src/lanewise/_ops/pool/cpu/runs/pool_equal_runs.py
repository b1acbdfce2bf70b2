"""Generates `pool_equal_runs`: short runs of one length, such as small planes, four at a time."""

from __future__ import annotations

from functools import partial

from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._codegen.cpu.tasks import tiles
from lanewise._ir import Value, Variable, blend, minimum, reduce_each
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.runs.across_lanes import lane_mask, one_channel
from lanewise._ops.pool.cpu.runs.sizing import TOGETHER, Runs, equal_run_group
from lanewise._ops.pool.math.reducers import Running, State

_PREFETCH_BYTES = 4096


@PoolKernel.generator
def generate(k: PoolKernel, spec: Runs) -> None:
    reducer, (axis,), channels = k.reducer, k.axes, spec.channels
    group, width = equal_run_group(k.reduction, channels, k.target)
    size = group * channels * width * reducer.parts[0].itemsize
    partials = Cells(tuple(k.stack(size) for _ in reducer.parts), reducer.parts)
    length, step = axis.extent * channels, (axis.step * channels).opaque()
    # The last vector ends with the run, so mask out the lanes that earlier vectors covered.
    repeated = lane_mask(k, -length % k.lanes, reducer.parts[0].bits, k.lanes)

    with k.tasks([*k.batch_totals, tiles(axis.total, group)]) as (*indices, index):
        source, result = k.plane(indices)
        first = minimum(index * group, axis.total - group)
        with k.loop(0, group, TOGETHER) as run:
            start = source.at(axis.start(first + run) * channels)
            runs = [start.at(step * number).opaque() for number in range(TOGETHER)]
            for number, state in enumerate(_accumulate(k, runs, length, repeated)):
                for channel in range(channels):
                    slot = partials.at(((run + number) * channels + channel) * width)
                    slot.store(one_channel(reducer, [state], channel, channels, width))
        for element in range(0, group * channels, width):
            bundles = [partials.at((element + lane) * width).load(width) for lane in range(width)]
            value = reducer.finish(reduce_each(bundles, reducer.combine), k.count(axis.extent))
            result.at(first * channels + element).store(value)


def _accumulate(k: PoolKernel, runs: list[Source], length: Value, repeated: Value) -> list[State]:
    reducer, lanes = k.reducer, k.lanes
    last, done = length - lanes, Variable(k.constant(0))

    def prefetch(vectors: int) -> None:
        ahead = runs[0].at(done.value * TOGETHER).pointer + _PREFETCH_BYTES
        ahead.prefetch(vectors * TOGETHER * lanes * k.source.dtype.itemsize)

    def add(vectors: int) -> None:
        prefetch(vectors)
        for total, run in zip(totals, runs, strict=True):
            at = run.at(done.value)
            total.add(reducer.fold_checked([at.at(i * lanes).load(lanes) for i in range(vectors)]))
        done.value += vectors * lanes

    with reducer.nan_check() as check:
        ends = [check(run.at(last).load(lanes)) for run in runs]
    masked = partial(blend, repeated)
    states = (tuple(map(masked, reducer.identity(), reducer.lift(end))) for end in ends)
    totals = [Running(reducer, state) for state in states]
    with k.repeat_while(lambda: done.value + lanes < last):
        add(2)
    with k.when(done.value < last):
        add(1)
    prefetch(1)
    return [total.state for total in totals]
