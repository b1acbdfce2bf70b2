"""Generates the gradient of an average. A thread adds up the windows of a few cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise._core.target import Target
from lanewise._cuda.generators.geometry import counted, edges
from lanewise._cuda.generators.kernel import Kernel, both
from lanewise._cuda.spreading import Parameters, Spec, SpreadAxis
from lanewise._ir import Value, Variable, convert, maximum, minimum, select
from lanewise._ir.grid import pack
from lanewise._runtime.grid import THREADS, Outline


def generate(outline: Outline, target: Target) -> Any:
    k, spec = Kernel(__name__, outline, target), outline.spec
    assert isinstance(spec, Spec)
    p: Parameters = k.parameters
    wide = spec.accumulator

    def gradient(cells: Sequence[Value]) -> Value:
        total = Variable(k.constant(0, wide, spec.lanes))

        def visit(depth: int, offset: Value, count: Value, is_real: Value | None) -> None:
            if depth == len(cells):
                # With no branch, LLVM can merge the loads that neighbouring cells share.
                term = convert((p.dy + offset).load(spec.dtype, spec.lanes), wide)
                term = _divided(term, count, spec) if spec.is_counted else term
                total.value += term if is_real is None else select(is_real, term, 0)
                return
            axis, g = p.axes[depth], p.axes[depth].windows
            if not g:
                visit(depth + 1, offset + cells[depth] * axis.dy_stride, count, is_real)
                return

            def take(window: Value, has_tap: Value) -> None:
                window = minimum(window, g.total - 1)
                share = count * convert(counted(g, window), wide) if spec.is_counted else count
                visit(depth + 1, offset + window * axis.dy_stride, share, both(is_real, has_tap))

            _each_window(k, axis, cells[depth], take)

        visit(0, k.index(0), k.constant(1, wide), None)
        mean = total.value if spec.is_counted else _divided(total.value, p.divisor, spec)
        return convert(mean, spec.dtype)

    with k.phase() as thread, k.when((number := k.block * THREADS + thread) < p.items):
        *outer, inner = k.coordinates(number, [axis.threads for axis in p.axes])
        first = inner * (spec.lanes * spec.run)
        values = pack([gradient([*outer, first + n]) for n in range(spec.run)])
        (p.dx + k.dot([*outer, first], (axis.dx_stride for axis in p.axes))).store(values)
    return k.close()


def _divided(value: Value, divisor: Value, spec: Spec) -> Value:
    """By a reciprocal where narrowing hides its rounding, as averages do."""
    divisor = convert(divisor, spec.accumulator)
    return value * (1.0 / divisor) if spec.dtype.bits < value.dtype.bits else value / divisor


def _each_window(
    k: Kernel, axis: SpreadAxis, cell: Value, take: Callable[[Value, Value], None]
) -> None:
    """Offers windows in ascending order, none negative, with whether each has a tap on the cell."""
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
