"""Applies a small stride along a line, with shuffles that mostly stay inside 128-bit blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from lanewise._cpu.pooling.small_windows import Unrolled
from lanewise._ir import pick
from lanewise._math.reducers import Reducer, State


class Strider:
    def __init__(self, reducer: Reducer, window: Unrolled) -> None:
        self.reducer, self.window, self.lanes = reducer, window, reducer.lanes
        self.block = min(128 // reducer.parts[0].bits, self.lanes)
        # Which output each lane holds. Stride 2 crosses blocks only once, at the very end.
        self.order, half = list(range(self.lanes)), self.block // 2
        if window.stride == 2 and half % window.channels == 0 and self.lanes > self.block:
            starts, sides = range(0, self.lanes // 2, half), (0, self.lanes // 2)
            self.order = [at + side + i for at in starts for side in sides for i in range(half)]

    def merge_taps(self, line: Callable[[int], list[State]]) -> list[State]:
        """The windows of one group. `line(element)` is a group's worth of input from there on."""
        window, channels = self.window, self.window.channels
        # Pixels of three channels straddle blocks, so each block gets a stretch of its own.
        stretches = self.lanes // self.block if channels == 3 else 1
        dealt = functools.cache(lambda base: self._deal(line(base), stretches))

        def tap(pixel: int) -> list[State]:
            states = dealt(pixel // window.stride * window.stride * channels)
            outputs = len(states) // window.stride * self.lanes
            places = _inverse(self._dealing(len(states) * self.lanes, stretches))
            wanted = self._dealing(outputs, stretches) if stretches > 1 else self._ordered(outputs)
            cells = (
                (e // channels * window.stride + pixel % window.stride) * channels + e % channels
                for e in wanted
            )
            return self._picked(states, [places[cell] for cell in cells])

        taps = map(tap, range(0, window.span, window.dilation))
        merged = [self.reducer.merge(states) for states in zip(*taps, strict=True)]
        if stretches == 1:
            return merged
        fenced = [tuple(part.fenced() for part in state) for state in merged]
        return self._picked(fenced, _inverse(self._dealing(len(merged) * self.lanes, stretches)))

    def in_order(self, values: State) -> State:
        if self.order == sorted(self.order):
            return values
        return tuple(pick([value.fenced()], _inverse(self.order)) for value in values)

    def _ordered(self, elements: int) -> list[int]:
        return [start + lane for start in range(0, elements, self.lanes) for lane in self.order]

    def _dealing(self, elements: int, stretches: int) -> list[int]:
        """For each lane of some vectors, its element, if block `i` of each is from stretch `i`."""
        length, size = elements // stretches, self.lanes // stretches
        starts = range(0, length, size)
        return [
            i * length + at + lane
            for at in starts
            for i in range(stretches)
            for lane in range(size)
        ]

    def _deal(self, states: list[State], stretches: int) -> list[State]:
        if stretches == 1:
            return states
        fenced = [tuple(part.fenced() for part in state) for state in states]
        return self._picked(fenced, self._dealing(len(states) * self.lanes, stretches))

    def _picked(self, states: Sequence[State], lanes: Sequence[int]) -> list[State]:
        parts = list(zip(*states, strict=True))
        vectors = (lanes[start : start + self.lanes] for start in range(0, len(lanes), self.lanes))
        return [tuple(pick(part, vector).fenced() for part in parts) for vector in vectors]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
