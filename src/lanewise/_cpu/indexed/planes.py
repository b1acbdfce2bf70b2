"""Writes whole stretches of a scatter's planes, by vectors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise._core.dtypes import U8, integer
from lanewise._cpu.indexed.sizing import Spec
from lanewise._ir import Builder, Pointer, Value, convert, select


class FillAxis(NamedTuple):
    length: Value
    result_step: Value
    plane_step: Value


class PlaneWriter:
    """A cell of a plane is `width` contiguous elements."""

    def __init__(self, b: Builder, spec: Spec) -> None:
        self.b, self.spec, self.dtype = b, spec, spec.accumulator or spec.values
        self._fill: Callable[..., object] = self._emit_fill
        if not b.target.polls:  # Only the kernel's own loops can poll.
            # A function of its own keeps its registers out of the scatter's loop.
            function = Builder(b.target, "fill", pointers=1, integers=4, module=b.module)
            self._emit_fill(function.pointers[0], *function.integers)
            function.finish(0)
            self._fill = functools.partial(b.call, function)

    def fill(self, plane: Pointer, axes: Sequence[FillAxis], width: Value, bits: Value) -> None:
        def emit(_: Pointer, start: Pointer, last: FillAxis) -> None:
            self._fill(start, last.length, last.plane_step, width * self.dtype.itemsize, bits)

        self._each_line(plane, plane, axes, emit)

    def narrow(
        self, result: Pointer, plane: Pointer, axes: Sequence[FillAxis], width: Value
    ) -> None:
        """Rounds the accumulators into the result. Their scratch memory has a vector to spare."""
        b, narrow, lanes = self.b, self.spec.values, self.b.target.lanes(32)

        def emit(target: Pointer, source: Pointer, last: FillAxis) -> None:
            is_one_run = last.result_step.equals(width * narrow.itemsize) & last.plane_step.equals(
                width * self.dtype.itemsize
            )
            count = select(is_one_run, last.length * width, width)
            with (
                b.loop(0, select(is_one_run, 1, last.length)) as cell,
                b.loop(0, count, lanes) as element,
            ):
                sums = (source + cell * last.plane_step + element * self.dtype.itemsize).load(
                    self.dtype, lanes
                )
                place = target + cell * last.result_step + element * narrow.itemsize
                place.store_first(convert(sums, narrow), count - element)

        self._each_line(result, plane, axes, emit)

    def _each_line(
        self,
        result: Pointer,
        plane: Pointer,
        axes: Sequence[FillAxis],
        emit: Callable[[Pointer, Pointer, FillAxis], None],
    ) -> None:
        axis, *inner = axes
        if not inner:
            emit(result, plane, axis)
            return
        with self.b.loop(0, axis.length) as cell:
            self._each_line(
                result + cell * axis.result_step, plane + cell * axis.plane_step, inner, emit
            )

    def _emit_fill(
        self, start: Pointer, cells: Value, step: Value, size: Value, bits: Value
    ) -> None:
        b = start.builder
        width, itemsize = b.target.lanes(8), self.dtype.itemsize
        pattern = (
            convert(bits, integer(self.dtype.bits, signed=False)).splat(width // itemsize).view(U8)
        )
        spill = b.stack(width)
        spill.store(pattern)
        is_one_run = step.equals(size)
        size = select(is_one_run, size * cells, size)
        with b.when(size > 0), b.loop(0, select(is_one_run, 1, cells)) as cell:
            run = start + cell * step
            long_enough, shorter = b.branch(size >= 2 * width)
            with long_enough, b.overlapping_loop(0, size, 2 * width, size - 2 * width) as offset:
                (run + offset).store(pattern)
                (run + offset + width).store(pattern)
            with shorter:
                medium, short = b.branch(size >= width)
                with medium:
                    run.store(pattern)
                    (run + (size - width)).store(pattern)
                with short:
                    run.copy_short(spill, size, width // 2, itemsize)
