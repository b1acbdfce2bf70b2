"""Reduces runs of contiguous pixels, many at a time, so that they share the final shuffles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Protocol

from lanewise._core.dtypes import integer
from lanewise._cpu.pooling.generators.cells import Cells, Running, Source
from lanewise._cpu.pooling.generators.frame import Frame
from lanewise._cpu.pooling.generators.table import Bounds
from lanewise._cpu.pooling.runs import RUNS_AT_ONCE
from lanewise._ir import Value, Variable, maximum, minimum, pick, reduce_each
from lanewise._math.reducers import State


class Reader(Protocol):
    def whole(self, offsets: Sequence[Value]) -> State:
        """Reduces the vectors at these elements."""

    def partial(self, offset: Value, mask: Callable[[int], Value]) -> State:
        """One vector, of which only the lanes count that `mask(lane bits)` selects."""


class RunReducer:
    def __init__(self, frame: Frame, channels: int) -> None:
        self.frame, self.channels = frame, channels
        self.period = math.lcm(
            frame.lanes, channels
        )  # Elements until lanes meet the same channels.
        self.width = min(self.period // channels, frame.b.target.lanes(frame.reducer.parts[0].bits))
        capacity = RUNS_AT_ONCE * channels + max(frame.lanes, 4)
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
                states = self._accumulate(reader, bounds.start * channels, bounds.stop * channels)
                for channel in range(channels):
                    self.partials.at((run * channels + channel) * width).store(
                        self._channel(states, channel)
                    )
                if (count := frame.count(bounds.counted)) is not None:
                    # The copies past the last run keep an unused lane from dividing by zero.
                    self.counts.at(run * channels).pointer.store(count.splat(max(frame.lanes, 4)))
            with b.loop(0, at_once * channels, width) as element:
                bundles = [
                    self.partials.at((element + i) * width).load(width) for i in range(width)
                ]
                count = self.counts.at(element).load(width) if frame.is_counted else None
                value = frame.reducer.finish(reduce_each(bundles, frame.reducer.combine), count)
                result.at(first * channels + element).store_first(
                    value, at_once * channels - element
                )

    def _accumulate(self, reader: Reader, start: Value, stop: Value) -> list[State]:
        b, lanes, period = self.frame.b, self.frame.lanes, self.period
        phases = range(0, period, lanes)
        # The ragged end goes first: it is always there, so it can start the totals.
        body_stop = stop - 1 - (stop - start - 1) % period
        totals = [
            Running(
                self.frame.reducer,
                reader.partial(body_stop + phase, self._first(stop - body_stop - phase)),
            )
            for phase in phases
        ]
        position = Variable(start)

        def add(periods: int) -> None:
            for phase, total in zip(phases, totals, strict=True):
                total.add(
                    reader.whole([position.value + (i * period + phase) for i in range(periods)])
                )
            position.value += periods * period

        most = 4 if self.frame.reduction.is_light else 1
        with b.repeat_while(lambda: position.value + most * period <= body_stop):
            add(most)
        for periods in (2, 1) if most > 1 else ():
            with b.when(position.value + periods * period <= body_stop):
                add(periods)
        return [total.state for total in totals]

    def _first(self, count: Value) -> Callable[[int], Value]:
        b, lanes = self.frame.b, self.frame.lanes
        count = minimum(count, lanes) if self.period > lanes else count
        count = maximum(count, 0) if self.period > lanes else count

        def mask(bits: int) -> Value:
            flags = integer(bits, signed=True)
            return (
                Source(b.table([-1] * lanes + [0] * lanes, flags), flags)
                .at(lanes - count)
                .load(lanes)
                < 0
            )

        return mask

    def _channel(self, states: Sequence[State], channel: int) -> State:
        """One channel's lanes, halved until they fit a register."""
        lanes = range(channel, self.period, self.channels)
        groups = [lanes[start : start + self.width] for start in range(0, len(lanes), self.width)]
        parts = list(zip(*states, strict=True))
        return self.frame.reducer.merge(
            [tuple(pick(part, group) for part in parts) for group in groups]
        )
