"""Generates `avg_pool_grad` for any windows. A thread adds up the windows of a few cells."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lanewise._codegen.cuda.kernel import Kernel, both
from lanewise._codegen.cuda.windows import counted, edges
from lanewise._ir import (
    Value,
    Variable,
    convert,
    maximum,
    minimum,
    multiply_add,
    pack,
    select,
    split,
)
from lanewise._ops.pool_grad.cuda.sizing import GradAxis, GradParameters, GradSpec
from lanewise._runtime.grid import THREADS


@Kernel.generator
def generate(k: Kernel, spec: GradSpec) -> None:
    p: GradParameters = k.parameters
    with k.phase() as thread, k.when((number := k.block * THREADS + thread) < p.items):
        *outer, inner = k.coordinates(number, [axis.threads for axis in p.axes])
        first, batch = inner * (spec.lanes * spec.run), p.axes[0]
        # A thread's planes are far apart, so that each of a warp's stores is one stretch.
        skips = [n * batch.threads for n in range(1, spec.planes)]
        with _rounds(k, outer, spec.planes * batch.threads) as outer:
            sources = [
                p.dy + minimum(skip, p.planes - 1 - outer[0]) * batch.dy_stride for skip in skips
            ]
            cells = [
                _gradients(k, spec, [p.dy, *sources], [*outer, first + n]) for n in range(spec.run)
            ]
            values, *others = map(pack, zip(*cells, strict=True))
            dx = p.dx + k.dot([*outer, first], (axis.dx_stride for axis in p.axes))
            dx.store(values)
            for skip, values in zip(skips, others, strict=True):
                with k.when(outer[0] + skip < p.planes):
                    (dx + skip * batch.dx_stride).store(values)


@contextmanager
def _rounds(k: Kernel, outer: list[Value], skip: Value) -> Iterator[list[Value]]:
    """Loop over a thread's planes. LLVM hoists the search for a cell's windows out of it."""
    if k.parameters.planes is None:
        yield outer
        return
    with k.loop(outer[0], k.parameters.planes, skip) as plane:
        yield [plane, *outer[1:]]


def _gradients(
    k: Kernel, spec: GradSpec, sources: Sequence[Any], cell: Sequence[Value]
) -> list[Value]:
    """The gradient of one cell in each of several planes, which share the search for windows."""
    p: GradParameters = k.parameters
    wide = spec.accumulator
    total, error = (Variable(k.constant(0, wide, spec.lanes * len(sources))) for _ in range(2))

    def add(offset: Value, count: Value, is_real: Value | None) -> None:
        # With no branch, LLVM can merge the loads that neighbouring cells share.
        loaded = [(dy + offset).load(spec.dtype, spec.lanes) for dy in sources]
        term = convert(pack([lane for vector in loaded for lane in split(vector, 1)]), wide)
        weight = 1.0 / count
        if is_real is not None:
            term, weight = select(is_real, term, 0), select(is_real, weight, 0)
        before = total.value
        if not (spec.divides or spec.is_compensated):
            total.value = multiply_add(term, weight, before)
            return
        term = term if spec.divides else term * weight
        total.value = before + term
        if spec.is_compensated:
            taken = total.value - before  # Knuth's two-sum.
            error.value += (before - (total.value - taken)) + (term - taken)

    def visit(depth: int, offset: Value, count: Value, is_real: Value | None) -> None:
        if depth == len(cell):
            add(offset, count, is_real)
            return
        axis, g = p.axes[depth], p.axes[depth].windows
        if not g:
            visit(depth + 1, offset + cell[depth] * axis.dy_stride, count, is_real)
            return

        def take(window: Value, has_tap: Value) -> None:
            window = minimum(window, g.total - 1)
            share = count * convert(counted(g, window), wide) if spec.is_counted else count
            visit(depth + 1, offset + window * axis.dy_stride, share, both(is_real, has_tap))

        _each_window(k, axis, cell[depth], take)

    divisor = convert(p.divisor, wide)
    visit(0, k.index(0), divisor, None)
    result = total.value
    if spec.is_compensated:
        result = select(abs(result) < math.inf, result + error.value, result)
    return split(convert(result / divisor if spec.divides else result, spec.dtype), spec.lanes)


def _each_window(
    k: Kernel, axis: GradAxis, cell: Value, take: Callable[[Value, Value], None]
) -> None:
    """Call `take` on candidate windows, ascending and never negative, with whether each hits."""
    g = axis.windows
    assert g
    after = (cell + g.bias + 1) * g.scale - g.offset
    first = (maximum(after - g.extent, 0) + (g.step - 1)) // g.step

    def attempt(number: Value) -> None:
        if axis.by_taps:
            distance = cell - g.offset - (axis.tries - 1 - number) * g.dilation
            window = maximum(distance, 0) // g.step
            has_tap = distance.equals(window * g.step)
        else:
            window = first + number
            distance = cell - edges(g, window)[0]
            has_tap = (distance >= 0) & distance.equals(distance // g.dilation * g.dilation)
        take(window, has_tap & (window < g.total))

    if isinstance(axis.tries, int):
        for number in range(axis.tries):
            attempt(k.index(number))
    else:
        with k.loop(0, axis.tries) as counter:
            attempt(counter)
