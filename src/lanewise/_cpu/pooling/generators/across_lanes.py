"""Reduces runs of contiguous pixels, many at a time, so that they share the final shuffles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Protocol

from lanewise._core.dtypes import integer
from lanewise._cpu.pooling.generators.cells import Cells, Running, Source
from lanewise._cpu.pooling.generators.counts import store_count
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.table import Bounds
from lanewise._cpu.pooling.problem import FEW_CHANNELS
from lanewise._cpu.pooling.runs import RUNS_AT_ONCE
from lanewise._ir import Builder, Value, Variable, maximum, minimum, pick, reduce_each
from lanewise._math.reducers import Reducer, State


class Reader(Protocol):
    def whole(self, offsets: Sequence[Value]) -> State:
        """Reduces the vectors at these elements."""

    def partial(self, offset: Value, count: Value) -> State:
        """One vector, of which only the first `count` lanes belong to the run."""


class RunReducer:
    def __init__(self, frame: Frame, channels: int) -> None:
        self.frame, self.channels = frame, channels
        # Elements until lanes meet the same channels.
        self.period = math.lcm(frame.lanes, channels)
        self.width = min(self.period // channels, frame.b.target.lanes(frame.reducer.parts[0].bits))
        capacity = RUNS_AT_ONCE * channels + max(frame.lanes, FEW_CHANNELS)
        self.partials = frame.reserve(capacity * frame.lanes)
        self.counts = Source(frame.take(8 * capacity), frame.reducer.count_type)

    def reduce(
        self, reader: Reader, runs: Value, bounds_of: Callable[[Value], Bounds], result: Cells
    ) -> None:
        frame, b, channels, width = self.frame, self.frame.b, self.channels, self.width
        with b.loop(0, runs, RUNS_AT_ONCE) as first:
            at_once = minimum(runs - first, RUNS_AT_ONCE)
            with b.loop(0, at_once) as run:
                bounds = bounds_of(first + run)
                states = self._accumulate(
                    reader, bounds.start * channels, (bounds.stop - bounds.start) * channels
                )
                for channel in range(channels):
                    slot = self.partials.at((run * channels + channel) * width)
                    slot.store(one_channel(frame.reducer, states, channel, channels, width))
                if frame.is_counted:
                    store_count(frame, self.counts, run, channels, bounds.counted)
            with b.loop(0, at_once * channels, width) as element:
                bundles = [
                    self.partials.at((element + i) * width).load(width) for i in range(width)
                ]
                count = self.counts.at(element).load(width) if frame.is_counted else None
                value = frame.reducer.finish(reduce_each(bundles, frame.reducer.combine), count)
                result.at(first * channels + element).store_first(
                    value, at_once * channels - element
                )

    def _accumulate(self, reader: Reader, start: Value, length: Value) -> list[State]:
        b, lanes, period = self.frame.b, self.frame.lanes, self.period
        phases = range(0, period, lanes)
        # The ragged end goes first: it is always there, so it can start the totals.
        body = (length - 1) // period * period
        end, position, totals = start + body, Variable(start), []
        for phase in phases:
            kept = (
                maximum(minimum(length - body - phase, lanes), 0)
                if period > lanes
                else length - body
            )
            totals.append(Running(self.frame.reducer, reader.partial(end + phase, kept)))

        def add(periods: int) -> None:
            for phase, total in zip(phases, totals, strict=True):
                offsets = [position.value + (i * period + phase) for i in range(periods)]
                total.add(reader.whole(offsets))
            position.value += periods * period

        most = 4 if self.frame.reduction.is_light else 1
        with b.repeat_while(lambda: position.value <= end - most * period):
            add(most)
        for periods in (2, 1) if most > 1 else ():
            with b.when(position.value <= end - periods * period):
                add(periods)
        return [total.state for total in totals]


def lane_mask(b: Builder, count: Value, bits: int, lanes: int) -> Value:
    """All ones in the first `count` lanes, which is at most all of them."""
    flags = integer(bits, signed=True)
    return Source(b.table([-1] * lanes + [0] * lanes, flags), flags).at(lanes - count).load(lanes)


def one_channel(
    reducer: Reducer, states: Sequence[State], channel: int, channels: int, width: int
) -> State:
    """Reduces one channel's lanes, of interleaved states laid end to end, to `width` lanes."""
    lanes = range(channel, len(states) * states[0][0].lanes, channels)
    groups = [lanes[start : start + width] for start in range(0, len(lanes), width)]
    parts = list(zip(*states, strict=True))
    return reducer.merge([tuple(pick(part, group) for part in parts) for group in groups])
