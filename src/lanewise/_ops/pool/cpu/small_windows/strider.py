"""Applies a small stride along a line, by deinterleaving loads or by the cheapest shuffles."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from lanewise._codegen.cpu.cells import Cells, Source
from lanewise._ir import Value, interleaved, pick
from lanewise._ir.shuffle import inverse, pack_order
from lanewise._ops.pool.cpu.small_windows.sizing import Unrolled
from lanewise._ops.pool.math.reducers import Reducer, State


class StrideShuffler:
    def __init__(self, reducer: Reducer, window: Unrolled) -> None:
        self.reducer, self.window, self.lanes = reducer, window, reducer.lanes
        target, channels = reducer.builder.target, window.channels
        self.block = min(target.shuffle_block(reducer.parts[0].bits), self.lanes)
        # An interleaved load separates whole pixels by tap. Three channels are no lane width, so
        # there it separates the channels instead, and the store interleaves them again.
        deinterleaves = interleaved.has_interleaved_access(target) and window.stride > 1
        self.is_planar = deinterleaves and channels == 3
        self.ways, self.together = (3, 1) if self.is_planar else (1, 1)
        if deinterleaves and channels != 3 and channels < self.lanes:
            self.ways, self.together = window.stride, channels
        # The output in each lane. With stride 2, lanes stay in their blocks until the store.
        self.order = list(range(self.lanes))
        if window.stride == 2 and self.block // 2 % channels == 0 and not deinterleaves:
            self.order = pack_order(self.lanes, self.block)

    def load(self, line: Source, offset: int) -> Value:
        """Load the vector at `offset`, a multiple of the lanes, in the order of `loaded`."""
        way = offset // self.lanes % self.ways
        start = line.at(offset - way * self.lanes).pointer
        return interleaved.load_deinterleaved(
            start, line.dtype, self.lanes, self.ways, self.together
        )[way]

    def loaded(self, offset: int) -> list[int]:
        """The element in each lane of what `load` gives."""
        within = offset % (self.ways * self.lanes)
        order = interleaved.deinterleaved_order(self.lanes, self.ways, self.together)[within:][
            : self.lanes
        ]
        return [offset - within + element for element in order]

    def outputs(self, offset: int) -> list[int]:
        """The element of the result in each lane of a vector of windows."""
        return self.loaded(offset) if self.is_planar else [offset + lane for lane in self.order]

    def store_planar(self, result: Cells, channels: Sequence[State]) -> None:
        for pointer, vectors in zip(result.pointers, zip(*channels, strict=True), strict=True):
            interleaved.store_interleaved(pointer, vectors)

    def merge_taps(self, line: Callable[[int], list[State]]) -> list[State]:
        """Reduce one group's windows. `line(element)` gives a group's input from that element."""
        window, channels = self.window, self.window.channels
        # Three-channel pixels straddle blocks, so each block gets its own contiguous stretch.
        stretches = self.lanes // self.block if channels == 3 and not self.is_planar else 1
        regrouped = functools.cache(lambda base: self._regroup(line(base), stretches))

        def tap(pixel: int) -> list[State]:
            states = regrouped(pixel // window.stride * window.stride * channels)
            outputs = len(states) // window.stride * self.lanes
            if stretches > 1:
                places = inverse(self._regrouped_order(len(states) * self.lanes, stretches))
                wanted = self._regrouped_order(outputs, stretches)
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
        return self.picked(
            fenced, inverse(self._regrouped_order(len(merged) * self.lanes, stretches))
        )

    def merge_carried(self, before: State, columns: list[State]) -> tuple[State, State]:
        """Reduce windows of size 3 and stride 2, whose first tap is the previous window's last.

        `before` is the previous group's last tap. Also return this group's.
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

    def _regrouped_order(self, elements: int, stretches: int) -> list[int]:
        """The element in each lane, when block `i` of every vector comes from stretch `i`."""
        length, size = elements // stretches, self.lanes // stretches
        starts = range(0, length, size)
        return [i * length + at + n for at in starts for i in range(stretches) for n in range(size)]

    def _regroup(self, states: list[State], stretches: int) -> list[State]:
        if stretches == 1:
            return states
        fenced = [tuple(part.fenced() for part in state) for state in states]
        return self.picked(fenced, self._regrouped_order(len(states) * self.lanes, stretches))

    def picked(self, states: Sequence[State], lanes: Sequence[int]) -> list[State]:
        parts = list(zip(*states, strict=True))
        vectors = (lanes[start : start + self.lanes] for start in range(0, len(lanes), self.lanes))
        return [tuple(pick(part, vector).fenced() for part in parts) for vector in vectors]
