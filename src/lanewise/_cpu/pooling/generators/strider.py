"""Applies a small stride along a line, by loads that deal cells out or by the cheapest shuffles."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from lanewise._cpu.pooling.generators.cells import Cells, Source
from lanewise._cpu.pooling.small_windows import Unrolled
from lanewise._ir import Value, pick
from lanewise._ir.interleaved import (
    dealt_order,
    has_interleaved_access,
    load_dealt,
    store_collected,
)
from lanewise._ir.shuffle import inverse, pack_order
from lanewise._math.reducers import Reducer, State


class Strider:
    def __init__(self, reducer: Reducer, window: Unrolled) -> None:
        self.reducer, self.window, self.lanes = reducer, window, reducer.lanes
        target, channels = reducer.builder.target, window.channels
        self.block = min(target.shuffle_block(reducer.parts[0].bits), self.lanes)
        # One load deals whole pixels to the taps. Those of three channels are no size of lane, so
        # it deals out their channels instead, and the store collects them again.
        deals = has_interleaved_access(target) and window.stride > 1
        self.is_planar = deals and channels == 3
        self.ways, self.together = (3, 1) if self.is_planar else (1, 1)
        if deals and channels != 3 and channels < self.lanes:
            self.ways, self.together = window.stride, channels
        # Which output each lane holds. Stride 2 crosses blocks only once, at the very end.
        self.order = list(range(self.lanes))
        if window.stride == 2 and self.block // 2 % channels == 0 and not deals:
            self.order = pack_order(self.lanes, self.block)

    def load(self, line: Source, offset: int) -> Value:
        """The vector that stands for the elements from `offset`, a multiple of the lanes."""
        way = offset // self.lanes % self.ways
        start = line.at(offset - way * self.lanes).pointer
        return load_dealt(start, line.dtype, self.lanes, self.ways, self.together)[way]

    def loaded(self, offset: int) -> list[int]:
        """The element in each lane of what `load` gives."""
        within = offset % (self.ways * self.lanes)
        order = dealt_order(self.lanes, self.ways, self.together)[within : within + self.lanes]
        return [offset - within + element for element in order]

    def outputs(self, offset: int) -> list[int]:
        """The element of the result in each lane of a vector of windows."""
        return self.loaded(offset) if self.is_planar else [offset + lane for lane in self.order]

    def store_planar(self, result: Cells, channels: Sequence[State]) -> None:
        for pointer, vectors in zip(result.pointers, zip(*channels, strict=True), strict=True):
            store_collected(pointer, vectors)

    def merge_taps(self, line: Callable[[int], list[State]]) -> list[State]:
        """The windows of one group. `line(element)` is a group's worth of input from there on."""
        window, channels = self.window, self.window.channels
        # Pixels of three channels straddle blocks, so each block gets a stretch of its own.
        stretches = self.lanes // self.block if channels == 3 and not self.is_planar else 1
        dealt = functools.cache(lambda base: self._deal(line(base), stretches))

        def tap(pixel: int) -> list[State]:
            states = dealt(pixel // window.stride * window.stride * channels)
            outputs = len(states) // window.stride * self.lanes
            if stretches > 1:
                places = inverse(self._dealing(len(states) * self.lanes, stretches))
                wanted = self._dealing(outputs, stretches)
            else:
                places = inverse(self._all(self.loaded, len(states) * self.lanes))
                wanted = self._all(self.outputs, outputs)
            cells = (
                (e // channels * window.stride + pixel % window.stride) * channels + e % channels
                for e in wanted
            )
            return self.picked(states, [places[cell] for cell in cells])

        taps = map(tap, range(0, window.span, window.dilation))
        merged = [self.reducer.merge(states) for states in zip(*taps, strict=True)]
        if stretches == 1:
            return merged
        fenced = [tuple(part.fenced() for part in state) for state in merged]
        return self.picked(fenced, inverse(self._dealing(len(merged) * self.lanes, stretches)))

    def merge_carried(self, before: State, columns: list[State]) -> tuple[State, State]:
        """Windows of 3 by 2, from their last two taps and the last tap of the group `before`.

        Also returns this group's last tap.
        """
        places, lane_of = inverse(self._all(self.loaded, 2 * self.lanes)), inverse(self.order)
        (second,), (third,) = (
            self.picked(columns, [places[2 * output + phase] for output in self.order])
            for phase in (0, 1)
        )
        earlier = [lane_of[output - 1] + self.lanes * (output > 0) for output in self.order]
        (first,) = self.picked([before, third], earlier)
        return self.reducer.merge([first, second, third]), third

    def in_order(self, values: State) -> State:
        if self.order == sorted(self.order):
            return values
        return tuple(pick([value.fenced()], inverse(self.order)) for value in values)

    def _all(self, lanes_at: Callable[[int], list[int]], elements: int) -> list[int]:
        return [element for at in range(0, elements, self.lanes) for element in lanes_at(at)]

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
        return self.picked(fenced, self._dealing(len(states) * self.lanes, stretches))

    def picked(self, states: Sequence[State], lanes: Sequence[int]) -> list[State]:
        parts = list(zip(*states, strict=True))
        vectors = (lanes[start : start + self.lanes] for start in range(0, len(lanes), self.lanes))
        return [tuple(pick(part, vector).fenced() for part in parts) for vector in vectors]
