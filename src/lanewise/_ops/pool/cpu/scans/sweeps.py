"""The scans along a line that series and images share. Each lane holds one group of windows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from lanewise._codegen.cpu.axes import PooledAxis
from lanewise._codegen.cpu.cells import Cells
from lanewise._core.dtypes import F64, integer
from lanewise._ir import (
    Value,
    Variable,
    add_on_multiplier,
    blend,
    convert,
    copy_bytes,
    maximum,
    minimum,
    pick,
    select,
    subtract_on_multiplier,
    transpose_blocks,
    unordered,
)
from lanewise._ops.pool.cpu.kernel import PoolKernel
from lanewise._ops.pool.cpu.scans.sizing import STEP, Groups, Scans
from lanewise._ops.pool.math.reducers import Reducer, State
from lanewise._ops.pool.math.reducers.variance import AnchoredVariance

# From a cell's distance into the groups, to the states of `STEP` pixels from there.
Reader: TypeAlias = Callable[[Value], list[State]]


class Scanner:
    """Arithmetic on running totals: states, followed by the rounding errors of their first parts.

    Only the total is compensated, once for `STEP` cells, which are added plainly.
    """

    def __init__(self, reducer: Reducer, compensated: int) -> None:
        self.reducer, self.compensated = reducer, compensated
        self.parts = (*reducer.parts, *reducer.parts[:compensated])

    def identity(self) -> State:
        state = self.reducer.identity()
        return *state, *state[: self.compensated]

    def add(self, total: State, state: State) -> State:
        both, errors = self.reducer.combine(total[: len(state)], state), list(total[len(state) :])
        for part, (old, term, new) in enumerate(
            zip(total, state, both[: len(errors)], strict=False)
        ):
            taken = new - old  # Knuth's two-sum.
            lost = map(subtract_on_multiplier, (old, term), (new - taken, taken))
            errors[part] += add_on_multiplier(*lost)
        return *both, *errors

    def rounded(self, total: State) -> State:
        state = list(total[: len(self.reducer.parts)])
        for part, error in enumerate(total[len(state) :]):  # An infinite sum's error is NaN.
            state[part] += select(unordered(error, error), 0, error)
        return tuple(state)

    def scan(self, total: State, states: Sequence[State]) -> tuple[list[State], State]:
        """The total after each of the states, rounded; and the new total."""
        if not self.compensated:
            totals = list(itertools.accumulate(states, self.reducer.combine, initial=total))
            return totals[1:], totals[-1]
        before, sums = self.rounded(total), list(itertools.accumulate(states, self.reducer.combine))
        return [self.reducer.combine(before, each) for each in sums], self.add(total, sums[-1])


class Total:
    """A `Scanner`'s total that runs across the passes of a loop."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner, self._parts = scanner, list(map(Variable, scanner.identity()))

    @property
    def rounded(self) -> State:
        return self._scanner.rounded(self._get())

    def add(self, state: State) -> None:
        self._set(self._scanner.add(self._get(), state))

    def scan(self, states: Sequence[State]) -> list[State]:
        totals, last = self._scanner.scan(self._get(), states)
        self._set(last)
        return totals

    def _get(self) -> State:
        return tuple(part.value for part in self._parts)

    def _set(self, total: State) -> None:
        for part, value in zip(self._parts, total, strict=True):
            part.value = value


class Sweeps:
    def __init__(self, k: PoolKernel, spec: Scans, groups: Groups) -> None:
        self.k, self.groups, self.channels = k, groups, spec.channels
        self.scanner = Scanner(k.reducer, spec.compensated)
        self.anchored = k.reducer if isinstance(k.reducer, AnchoredVariance) else None
        elements = groups.block * spec.channels * k.lanes
        self._prefixes = k.reserve(elements)
        self._spill = Cells((k.take(8 * elements),), k.result.dtypes)

    def totals(self) -> list[Total]:
        """One for each channel."""
        return [Total(self.scanner) for _ in range(self.channels)]

    def forwards(self, read: Reader) -> list[Total]:
        """Store the prefixes of the block that starts at the first window's last cell."""
        totals, channels = self.totals(), self.channels
        with self.k.loop(0, self.groups.block, STEP) as at:
            states = read(at)
            for channel, total in enumerate(totals):
                for pixel, prefix in enumerate(total.scan(states[channel::channels])):
                    self._prefix(at, pixel * channels + channel).store(prefix)
        return totals

    def add_head(self, read: Reader, totals: Sequence[Total]) -> None:
        k, reducer, stop = self.k, self.k.reducer, self.groups.block + self.groups.head
        flags = integer(reducer.parts[0].bits, signed=True)
        with k.loop(self.groups.block, stop, STEP) as at:
            masks = [convert((at + (n - stop) >> 63).opaque(), flags) for n in range(STEP)]
            states = read(at)
            for channel, total in enumerate(totals):
                kept = [
                    tuple(
                        blend(mask.splat(k.lanes), *pair)
                        for pair in zip(state, reducer.identity(), strict=True)
                    )
                    for mask, state in zip(masks, states[channel :: self.channels], strict=True)
                ]
                total.add(reducer.merge(kept))

    def backwards(
        self,
        read: Reader,
        cores: Sequence[Total],
        count_at: Callable[[Value], Value | None],
        result: Cells,
        pitch: Value,
    ) -> None:
        """Extend the cores by each suffix, and store the windows. Lanes lie `pitch` apart."""
        k, channels, block = self.k, self.channels, self.groups.block
        with k.loop(STEP, block + 1, STEP) as done:
            at = block - done
            states, counts = read(at), [count_at(at + pixel) for pixel in range(STEP)]
            suffixes = [core.scan(states[n::channels][::-1])[::-1] for n, core in enumerate(cores)]
            values: list[Value] = []
            for pixel, channel in itertools.product(range(STEP), range(channels)):
                prefix = self._prefix(at, pixel * channels + channel).load(k.lanes)
                window = k.reducer.combine(suffixes[channel][pixel], prefix)
                values += k.reducer.finish(window, counts[pixel])
            _store_transposed(result.at(at * channels).opaque(), pitch, values)

    def store_clipped(
        self,
        result: Cells,
        pitch: Value,
        is_whole: Value,
        wanted: Callable[[Value], tuple[Value, Value]],
        sweep: Callable[[Cells, Value], None],
    ) -> None:
        """Run `sweep(result, pitch)`. Unless `is_whole`, keep only each lane's `wanted` windows."""
        k, channels, block = self.k, self.channels, self.groups.block
        sweep(result.if_else(is_whole, self._spill), select(is_whole, pitch, block * channels))
        with k.when(~is_whole), k.loop(0, k.lanes) as lane:
            start, stop = wanted(lane)
            start, stop = maximum(start, 0) * channels, minimum(stop, block) * channels
            (to,), (dtype,) = result.at(lane * pitch + start)
            (kept,), _ = self._spill.at(lane * block * channels + start)
            copy_bytes(to, kept, (stop - start) * dtype.itemsize)

    def _prefix(self, at: Value, element: int) -> Cells:
        return self._prefixes.at(at * (self.channels * self.k.lanes)).at(element * self.k.lanes)


def counted(axis: PooledAxis, starts: Value) -> Value:
    """What an average counts of windows that start at these float64 cells, or 1 if nothing."""
    low, high, extent = (
        convert(n, F64) for n in (axis.counted_start, axis.counted_stop, axis.extent)
    )
    return maximum(minimum(starts + extent, high) - maximum(starts, low), 1)


def transposed_block(bits: int) -> int:
    """How many neighbours are moved together: 128 bits at most, within which shuffles are cheap."""
    return min(STEP, 128 // bits)


def _store_transposed(result: Cells, pitch: Value, values: Sequence[Value]) -> None:
    block = transposed_block(values[0].dtype.bits)
    for first in range(0, len(values), block):
        turned = transpose_blocks(values[first : first + block])
        for lane in range(values[0].lanes):
            cells = range(lane - lane % block, lane - lane % block + block)
            result.at(lane * pitch).at(first).store([pick([turned[lane % block]], cells)])
