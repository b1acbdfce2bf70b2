"""Generates the mode. Small whole windows are compared in registers; others, a label at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from lanewise._core.dtypes import DType
from lanewise._core.target import Target
from lanewise._cuda.generators.geometry import edges, taps_before
from lanewise._cuda.generators.kernel import Kernel
from lanewise._cuda.mode import Parameters, Spec
from lanewise._ir import Value, Variable, minimum, select
from lanewise._math.labels import commonest, key_of, label_of
from lanewise._runtime.grid import THREADS, Outline


def generate(outline: Outline, target: Target) -> Any:
    k, spec = Kernel(__name__, outline, target), outline.spec
    assert isinstance(spec, Spec)
    p: Parameters = k.parameters
    with k.phase() as thread, k.when((number := k.block * THREADS + thread) < p.items):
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
                result.store(_compared(k, spec.dtype, starts))
        with other:
            result.store(_counted(k, spec.dtype, windows))
    return k.close()


def _compared(k: Kernel, dtype: DType, starts: Sequence[Value]) -> Value:
    p: Parameters = k.parameters
    corner = p.source + k.dot(starts, (axis.source_stride for axis in p.axes))
    paces = [a.source_stride * a.windows.dilation if a.windows else 0 for a in p.axes]
    taps = itertools.product(*(range(axis.taps) for axis in p.axes))
    return commonest([(corner + k.dot(tap, paces)).load(dtype) for tap in taps])


def _counted(k: Kernel, dtype: DType, windows: Sequence[Value]) -> Value:
    """Each pass counts the least label above the last, so none needs memory. No cell gives zero."""
    zero = key_of(k.zeros(dtype))
    best, last = Variable(zero), Variable(zero)
    most, count = Variable(k.index(0)), Variable(k.index(1))
    with k.repeat_while(lambda: count.value > 0):
        least, count.value = Variable(zero), k.index(0)
        with _each_key(k, dtype, windows) as key:
            is_new = (key > last.value) | most.value.equals(0)
            leads = is_new & ((key < least.value) | count.value.equals(0))
            again = count.value + select(is_new & key.equals(least.value), k.index(1), 0)
            least.value, count.value = select(leads, key, least.value), select(leads, 1, again)
        with k.when(count.value > 0):
            last.value = least.value
        with k.when(count.value > most.value):
            best.value, most.value = least.value, count.value
    return label_of(best.value, last.value, dtype)


@contextmanager
def _each_key(k: Kernel, dtype: DType, windows: Sequence[Value]) -> Iterator[Value]:
    cell = k.parameters.source
    with ExitStack() as loops:
        for axis, at in zip(k.parameters.axes, windows, strict=True):
            if g := axis.windows:
                start, stop = edges(g, at)
                first = start + taps_before(g, start, 0) * g.dilation
                at = loops.enter_context(k.loop(first, minimum(stop, g.length), g.dilation))
            cell += at * axis.source_stride
        yield key_of(cell.load(dtype))
