"""Generates a median or a mode: small windows in registers, and others by passes over them.

A mode reads the window once for each label, and a median bisects the range of its values.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from lanewise._codegen.cuda.kernel import Kernel
from lanewise._codegen.cuda.windows import edges, taps_before
from lanewise._codegen.trees import pairwise
from lanewise._core.dtypes import integer
from lanewise._ir import Value, Variable, convert, maximum, minimum, select
from lanewise._ops.pool.cuda.order_sizing import GpuOrderParameters, GpuOrderSpec
from lanewise._ops.pool.math.labels import key_of, label_of
from lanewise._ops.pool.math.medians import midpoint
from lanewise._ops.pool.math.statistics import Rules
from lanewise._runtime.grid import THREADS


@Kernel.generator
def generate(k: Kernel, spec: GpuOrderSpec) -> None:
    p: GpuOrderParameters = k.parameters
    with k.phase() as thread, k.when((number := k.block * THREADS + thread) < p.items):
        rules = Rules(spec.statistic, p.gaps)
        windows = k.coordinates(number, [axis.total for axis in p.axes])
        result = p.result + k.dot(windows, (axis.result_stride for axis in p.axes))
        is_whole, starts = k.index(spec.compares).differs(0), []
        for axis, start in zip(p.axes, windows, strict=True):
            if axis.windows:
                start, stop = edges(axis.windows, start)
                is_whole &= (start >= 0) & (stop <= axis.windows.length)
            starts.append(start)
        whole, other = k.branch(is_whole, usually=True)
        with whole:
            if spec.compares:
                result.store(_compared(k, rules, starts))
        with other:
            result.store(_Window(k, rules, windows).result())


def _compared(k: Kernel, rules: Rules, starts: Sequence[Value]) -> Value:
    p: GpuOrderParameters = k.parameters
    corner = p.source + k.dot(starts, (axis.source_stride for axis in p.axes))
    paces = [a.source_stride * a.windows.dilation if a.windows else 0 for a in p.axes]
    taps = itertools.product(*(range(axis.taps) for axis in p.axes))
    cells = [(corner + k.dot(tap, paces)).load(rules.dtype) for tap in taps]
    if rules.omits_nan or rules.has_nodata:
        inside = k.constant(0, integer(rules.dtype.bits, signed=True))
        return rules.partial([cells], [[inside] * len(cells)], [range(1)])[0]
    has_nan = pairwise(list(map(rules.is_nan, cells)), operator.or_)
    return rules.finish(rules.whole([cells], [range(1)])[0], k.index(len(cells)), has_nan)


class _Window:
    """Reads a window several times over, which needs no memory."""

    def __init__(self, k: Kernel, rules: Rules, windows: Sequence[Value]) -> None:
        self.k, self.rules, self.windows = k, rules, windows
        zero = key_of(k.zeros(rules.dtype))
        self.bottom, self.top = map(zero.constant, (zero.dtype.lowest, zero.dtype.highest))

    def result(self) -> Value:
        k, dtype = self.k, self.rules.dtype
        count, low, high = Variable(k.index(0)), Variable(self.top), Variable(self.bottom)
        with self._each_key() as key:
            count.value += 1
            low.value, high.value = minimum(low.value, key), maximum(high.value, key)
        has_nan = high.value.equals(self.top)
        if self.rules.is_median:
            middles = self._middles(count.value, low, high)
            value = midpoint(*(label_of(key, dtype) for key in middles))
        else:
            value = label_of(self._commonest(low.value, count.value), dtype)
        return self.rules.finish(value, count.value, has_nan)

    def _middles(
        self, count: Value, low: Variable[Value], high: Variable[Value]
    ) -> tuple[Value, Value]:
        """Bisects the keys' range. Each bound moves on to a key that the window holds."""
        k = self.k
        # The least key above `high`, and how many cells are not.
        following, up_to_high = Variable(high.value), Variable(count)
        with k.repeat_while(lambda: low.value < high.value):
            pivot = (low.value & high.value) + ((low.value ^ high.value) >> 1)
            under, over, up_to = Variable(self.bottom), Variable(self.top), Variable(k.index(0))
            with self._each_key() as key:
                up_to.value += convert(key <= pivot, count.dtype)
                under.value = maximum(under.value, select(key <= pivot, key, self.bottom))
                over.value = minimum(over.value, select(key <= pivot, self.top, key))
            lower, higher = k.branch(2 * up_to.value >= count)
            with lower:
                high.value, following.value = under.value, over.value
                up_to_high.value = up_to.value
            with higher:
                low.value = over.value
        return high.value, select(2 * up_to_high.value > count, high.value, following.value)

    def _commonest(self, least: Value, cells: Value) -> Value:
        """Counts one label a pass, in ascending order, until too few cells are left to win."""
        k, best, label = self.k, Variable(least), Variable(least)
        most, left = Variable(k.index(0)), Variable(cells)
        with k.repeat_while(lambda: left.value > most.value):
            count, following = Variable(k.index(0)), Variable(self.top)
            with self._each_key() as key:
                count.value += convert(key.equals(label.value), cells.dtype)
                following.value = minimum(following.value, select(key > label.value, key, self.top))
            best.value = select(count.value > most.value, label.value, best.value)
            most.value, left.value = maximum(most.value, count.value), left.value - count.value
            label.value = following.value
        return best.value

    @contextmanager
    def _each_key(self) -> Iterator[Value]:
        k, place = self.k, self.k.parameters.source
        with ExitStack() as loops:
            for axis, at in zip(k.parameters.axes, self.windows, strict=True):
                if g := axis.windows:
                    start, stop = edges(g, at)
                    first = start + taps_before(g, start, 0) * g.dilation
                    at = loops.enter_context(k.loop(first, minimum(stop, g.length), g.dilation))
                place += at * axis.source_stride
            cell = place.load(self.rules.dtype)
            with k.when(~self.rules.is_missing(cell)):
                yield key_of(cell)
