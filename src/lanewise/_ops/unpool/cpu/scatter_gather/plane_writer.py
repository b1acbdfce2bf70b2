"""Fills a scatter's planes, and rounds their accumulators, by vectors.

The fill runs just ahead of the stores, so that both make one pass over memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from lanewise._core.dtypes import U8, integer
from lanewise._ir import Builder, Pointer, Value, convert, copy_short, select, store_first
from lanewise._ops.unpool.cpu.scatter_gather.sizing import FillAxis, IndexSpec

_Emit = Callable[[Pointer, Pointer, FillAxis], None]


class PlaneWriter:
    """A cell of a plane is `width` contiguous elements."""

    def __init__(self, k: Builder, spec: IndexSpec) -> None:
        self.k, self.spec, self.dtype = k, spec, spec.accumulator or spec.values
        self._fill: Callable[..., object] = self._emit_fill
        if not k.target.polls:  # A polling build inlines it: only its own loops poll.
            # Emit a separate function, to keep its registers out of the scatter's loop.
            function = Builder(k.target, "fill", pointers=1, integers=4, module=k.module)
            self._emit_fill(function.pointers[0], *function.integers)
            function.finish(0)
            self._fill = functools.partial(k.call, function)

    def fill(self, plane: Pointer, axes: Sequence[FillAxis], width: Value, bits: Value) -> None:
        def emit(_: Pointer, start: Pointer, last: FillAxis) -> None:
            self._fill(start, last.length, last.plane_step, width * self.dtype.itemsize, bits)

        self._each_line(plane, plane, axes, emit)

    def narrow(
        self, result: Pointer, plane: Pointer, axes: Sequence[FillAxis], width: Value
    ) -> None:
        """Rounds the accumulators into the result. Their scratch memory has a vector to spare."""
        k, narrow, lanes = self.k, self.spec.values, self.k.target.lanes(32)

        def emit(target: Pointer, source: Pointer, last: FillAxis) -> None:
            is_one_run = last.result_step.equals(width * narrow.itemsize)
            is_one_run &= last.plane_step.equals(width * self.dtype.itemsize)
            count = select(is_one_run, last.length * width, width)
            with (
                k.loop(0, select(is_one_run, 1, last.length)) as cell,
                k.loop(0, count, lanes) as element,
            ):
                sums = source + cell * last.plane_step + element * self.dtype.itemsize
                loaded = sums.load(self.dtype, lanes)
                place = target + cell * last.result_step + element * narrow.itemsize
                store_first(place, convert(loaded, narrow), count - element)

        self._each_line(result, plane, axes, emit)

    def _each_line(
        self, result: Pointer, plane: Pointer, axes: Sequence[FillAxis], emit: _Emit
    ) -> None:
        axis, *inner = axes
        if not inner:
            emit(result, plane, axis)
            return
        with self.k.loop(0, axis.length) as cell:
            self._each_line(
                result + cell * axis.result_step, plane + cell * axis.plane_step, inner, emit
            )

    def _emit_fill(
        self, start: Pointer, cells: Value, step: Value, size: Value, bits: Value
    ) -> None:
        k = start.builder
        width, itemsize = k.target.lanes(8), self.dtype.itemsize
        word = convert(bits, integer(self.dtype.bits, signed=False))
        pattern = word.splat(width // itemsize).view(U8)
        spill = k.stack(width)
        spill.store(pattern)
        is_one_run = step.equals(size)
        size = select(is_one_run, size * cells, size)
        with k.when(size > 0), k.loop(0, select(is_one_run, 1, cells)) as cell:
            run = start + cell * step
            long_enough, shorter = k.branch(size >= 2 * width)
            with long_enough, k.overlapping_loop(0, size, 2 * width, size - 2 * width) as offset:
                (run + offset).store(pattern)
                (run + offset + width).store(pattern)
            with shorter:
                medium, short = k.branch(size >= width)
                with medium:
                    run.store(pattern)
                    (run + (size - width)).store(pattern)
                with short:
                    copy_short(run, spill, size, width // 2, itemsize)
