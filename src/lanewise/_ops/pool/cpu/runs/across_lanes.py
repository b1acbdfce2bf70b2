"""Reduces runs of contiguous pixels, many at a time, so that they share the final shuffles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Protocol

from lanewise._codegen.cpu.arrangement import FEW_CHANNELS
from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._core.dtypes import integer
from lanewise._ir import Builder, Value, Variable, maximum, minimum, pick, reduce_each
from lanewise._ops.pool.cpu.kernel import PoolKernel, store_count
from lanewise._ops.pool.cpu.runs.sizing import RUNS_AT_ONCE
from lanewise._ops.pool.cpu.window_table import Bounds
from lanewise._ops.pool.math.reducers import Reducer, Running, State


class Reader(Protocol):
    def whole(self, offsets: Sequence[Value]) -> State:
        """Load and reduce the whole vectors at these offsets."""

    def partial(self, offset: Value, count: Value) -> State:
        """Load one vector, of which only the first `count` lanes belong to the run."""


class RunReducer:
    def __init__(self, k: PoolKernel, channels: int) -> None:
        self.k, self.channels = k, channels
        # After this many elements, each lane holds the same channel again.
        self.period = math.lcm(k.lanes, channels)
        self.width = min(self.period // channels, k.target.lanes(k.reducer.parts[0].bits))
        capacity = RUNS_AT_ONCE * channels + max(k.lanes, FEW_CHANNELS)
        self.partials = k.reserve(capacity * k.lanes)
        self.counts = Source(k.take(8 * capacity), k.reducer.count_type)

    def reduce(
        self, reader: Reader, runs: Value, bounds_of: Callable[[Value], Bounds], result: Cells
    ) -> None:
        k, channels, width = self.k, self.channels, self.width
        with k.loop(0, runs, RUNS_AT_ONCE) as first:
            at_once = minimum(runs - first, RUNS_AT_ONCE)
            with k.loop(0, at_once) as run:
                bounds = bounds_of(first + run)
                start, length = bounds.start * channels, (bounds.stop - bounds.start) * channels
                states = accumulate(k, reader, self.period, start, length)
                for channel in range(channels):
                    slot = self.partials.at((run * channels + channel) * width)
                    slot.store(one_channel(k.reducer, states, channel, channels, width))
                if k.is_counted:
                    store_count(k, self.counts, run, channels, bounds.counted)
            with k.loop(0, at_once * channels, width) as element:
                # Unused lanes repeat the last run: what scratch holds could fail a reducer's check.
                slots = (minimum(element + i, at_once * channels - 1) for i in range(width))
                bundles = [self.partials.at(slot * width).load(width) for slot in slots]
                count = self.counts.at(element).load(width) if k.is_counted else None
                value = k.reducer.finish(reduce_each(bundles, k.reducer.combine), count)
                place = result.at(first * channels + element)
                place.store_first(value, at_once * channels - element)


def accumulate(
    k: PoolKernel, reader: Reader, period: int, start: Value, length: Value
) -> list[State]:
    """Reduce a run to the vectors of one period of its channels."""
    lanes = k.lanes
    phases = range(0, period, lanes)
    # Read the tail first: every run has one, so it can initialise the totals.
    body = (length - 1) // period * period
    end, position, totals = start + body, Variable(start), []
    for phase in phases:
        left = length - body
        kept = maximum(minimum(left - phase, lanes), 0) if period > lanes else left
        totals.append(Running(k.reducer, reader.partial(end + phase, kept)))

    def add(periods: int) -> None:
        for phase, total in zip(phases, totals, strict=True):
            offsets = [position.value + (i * period + phase) for i in range(periods)]
            total.add(reader.whole(offsets))
        position.value += periods * period

    most = 4 if k.reduction.is_cheap else 1
    with k.repeat_while(lambda: position.value <= end - most * period):
        add(most)
    for periods in (2, 1) if most > 1 else ():
        with k.when(position.value <= end - periods * period):
            add(periods)
    return [total.state for total in totals]


def lane_mask(k: Builder, count: Value, bits: int, lanes: int) -> Value:
    """A mask of all ones in the first `count` lanes. `count` must not exceed `lanes`."""
    flags = integer(bits, signed=True)
    return Source(k.table([-1] * lanes + [0] * lanes, flags), flags).at(lanes - count).load(lanes)


def one_channel(
    reducer: Reducer, states: Sequence[State], channel: int, channels: int, width: int
) -> State:
    """Reduces one channel's lanes, of interleaved states laid end to end, to `width` lanes."""
    lanes = range(channel, len(states) * states[0][0].lanes, channels)
    groups = [lanes[start : start + width] for start in range(0, len(lanes), width)]
    parts = list(zip(*states, strict=True))
    return reducer.merge([tuple(pick(part, group) for part in parts) for group in groups])
