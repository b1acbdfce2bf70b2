"""Short runs that are all as long, such as small whole planes. Four share every loop."""

from __future__ import annotations

from functools import partial
from typing import Any

from lanewise._core.target import Target
from lanewise._cpu.pooling.generators.across_lanes import lane_mask, one_channel
from lanewise._cpu.pooling.generators.cells import Cells, Running, Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.problem import Spec
from lanewise._cpu.pooling.runs import TOGETHER, Runs, equal_run_group
from lanewise._cpu.tasks import tiles
from lanewise._ir import Value, Variable, blend, minimum, reduce_each
from lanewise._math.reducers import State

_PREFETCH_BYTES = 4096


def generate(spec: Spec, target: Target) -> Any:
    assert isinstance(spec.strategy, Runs)
    frame, channels = Frame(spec, target), spec.strategy.channels
    b, reducer, (axis,) = frame.b, frame.reducer, frame.axes
    group, width = equal_run_group(spec.reduction, channels, target)
    size = group * channels * width * reducer.parts[0].itemsize
    partials = Cells(tuple(b.stack(size) for _ in reducer.parts), reducer.parts)
    length, step = axis.extent * channels, (axis.step * channels).opaque()
    # The last vector steps back to end with the run, and drops what the others have seen.
    repeated = lane_mask(b, -length % frame.lanes, reducer.parts[0].bits, frame.lanes)

    with frame.tasks([*frame.batch_totals, tiles(axis.total, group)]) as (*indices, index):
        source, result = frame.plane(indices)
        first = minimum(index * group, axis.total - group)
        with b.loop(0, group, TOGETHER) as run:
            start = source.at(axis.start(first + run) * channels)
            runs = [start.at(step * number).opaque() for number in range(TOGETHER)]
            for number, state in enumerate(_accumulate(frame, runs, length, repeated)):
                for channel in range(channels):
                    slot = partials.at(((run + number) * channels + channel) * width)
                    slot.store(one_channel(reducer, [state], channel, channels, width))
        for element in range(0, group * channels, width):
            bundles = [partials.at((element + lane) * width).load(width) for lane in range(width)]
            value = reducer.finish(reduce_each(bundles, reducer.combine), frame.count(axis.extent))
            result.at(first * channels + element).store(value)
    return frame.finish()


def _accumulate(frame: Frame, runs: list[Source], length: Value, repeated: Value) -> list[State]:
    b, reducer, lanes = frame.b, frame.reducer, frame.lanes
    last, done = length - lanes, Variable(b.constant(0))

    def prefetch(vectors: int) -> None:
        ahead = runs[0].at(done.value * TOGETHER).pointer + _PREFETCH_BYTES
        ahead.prefetch(vectors * TOGETHER * lanes * frame.source.dtype.itemsize)

    def add(vectors: int) -> None:
        prefetch(vectors)
        for total, run in zip(totals, runs, strict=True):
            at = run.at(done.value)
            total.add(reducer.absorb([at.at(i * lanes).load(lanes) for i in range(vectors)]))
        done.value += vectors * lanes

    with reducer.inspection() as inspect:
        ends = [inspect(run.at(last).load(lanes)) for run in runs]
    totals = [
        Running(
            reducer, tuple(map(partial(blend, repeated), reducer.identity(), reducer.lift(end)))
        )
        for end in ends
    ]
    with b.repeat_while(lambda: done.value + lanes < last):
        add(2)
    with b.when(done.value < last):
        add(1)
    prefetch(1)
    return [total.state for total in totals]
